"""The shape of what config.json says of `pepe serve`, and of the work that it does by the clock."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from pepe.protocol import limits
from pepe.supervisor.config.entry import Entry
from pepe.supervisor.config.values import (
    Count,
    Milliseconds,
    Name,
    Text,
    Whole,
    checked_base_url,
    checked_digest,
    checked_fetch_host,
    checked_origin,
    checked_password_hash,
)


class TokenEntry(Entry):
    hash: Annotated[str, AfterValidator(checked_digest)]
    """The token's SHA-256, in hex."""
    prefix: str = ""
    """Its first characters, by which to tell it in a list."""
    project: Name | None = None
    """The id of the project that it is confined to."""
    agent: Name | None = None
    """The id of the agent that it is confined to."""
    label: str = ""
    """Who or what it is for."""
    created: str | None = None
    """When it was made."""


class ServerEntry(Entry):
    host: Text = "127.0.0.1"
    """The address on which `pepe serve` listens."""
    port: Annotated[Whole, Field(ge=0, le=65_535)] = 4000
    """The port on which it listens; 0 takes a free one."""
    require_token: bool = False
    """No [open access](access.md#settings), even while there is no token."""
    hosts: list[Annotated[str, AfterValidator(checked_fetch_host)]] = Field(default_factory=list)
    """The only values of `Host` with which a token works, besides loopback; `[]` for any."""
    origins: list[Annotated[str, AfterValidator(checked_origin)]] = Field(default_factory=list)
    """The web pages that may call the server, each as scheme, host and port."""
    max_turns: Count = 2000
    """Turns at once, with those that wait for their session. See [Limits](serve.md#limits)."""
    max_turns_per_project: Count = 1000
    """Turns at once in one project."""
    max_connections: Count = 10_000
    """Open connections, but no more than a third of the limit on open files."""
    max_body_mb: Annotated[Whole, Field(ge=1, le=1024)] = limits.HTTP_BODY_BYTES // limits.MIB
    """The largest body of a request."""
    client_timeout_ms: Milliseconds = 30_000
    """The longest wait for a request's headers, or for a client that reads nothing."""
    socket_idle_ms: Milliseconds = 300_000
    """How long a [WebSocket](websocket.md#limits) may be silent while no turn runs."""
    drain_ms: Milliseconds = 30_000
    """How long running turns have when the server is [stopped](serve.md#stopping)."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least level in its [log](monitoring.md#the-log)."""


class DashboardEntry(Entry):
    enabled: bool = True
    """With `false`, every page is a 404."""
    url: Annotated[str, AfterValidator(checked_base_url)] | None = None
    """The start of the links that log in. Default: where the server listens."""
    password_hash: Annotated[str, AfterValidator(checked_password_hash)] | None = None
    """Written by `pepe dashboard password`."""
    print_link: bool = True
    """Whether `pepe serve` prints a link that logs in."""


class RetentionEntry(Entry):
    traces_days: Count | None = None
    """Traces that began longer ago are deleted. Default: no limit."""
    traces_mb: Count = 10_240
    """The oldest traces are deleted until the rest fit."""
    logs_days: Count | None = None
    """Plugin logs that were last written longer ago are deleted. Default: no limit."""
    logs_mb: Count = 256
    """The oldest plugin logs are deleted until the rest fit."""
    results_days: Count | None = None
    """Older tool results in a workspace's `results/` are deleted. Default: no limit."""
    sessions_days: Count | None = None
    """Sessions that nobody has written to for so long are deleted. Default: no limit."""
    graph_runs_days: Count = 90
    """Graph runs that ended longer ago are deleted."""


class SchedulesEntry(Entry):
    grace_ms: Annotated[Whole, Field(ge=60_000, le=7 * 86_400_000)] = 3_600_000
    """How late a run may start."""
    max_per_project: Count = 1000
    """Schedules in one project."""
    max_running_per_project: Count = 8
    """A project's runs at once, in each server. Further ones wait."""
