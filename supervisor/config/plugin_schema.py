"""The shape of what config.json says of plugins and MCP servers."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, model_validator

from pepe.supervisor.config.entry import Entry
from pepe.supervisor.config.values import (
    Count,
    Host,
    Milliseconds,
    Name,
    NullsDropped,
    Text,
    Whole,
    checked_endpoint,
)


class SecretGrant(Entry):
    """Where a secret may be sent: to these hosts, in this header or query parameter."""

    hosts: list[Host] = Field(default_factory=list)
    """The hosts to which the secret may be sent."""
    header: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")] | None = None
    """The header in which it may be sent."""
    query: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]+$")] | None = None
    """The query parameter in which it may be sent."""


class Grants(Entry):
    """What a plugin asks for in its manifest, or has been given."""

    hosts: list[Host] = Field(default_factory=list)
    """The hosts that [`ctx.http`](http.md) may reach, such as `*.example.com` or `example.com:8443`."""
    private_hosts: list[Host] = Field(default_factory=list)
    """Hosts that may have a private or loopback address."""
    plain_http_hosts: list[Host] = Field(default_factory=list)
    """Hosts that may be sent secrets without https."""
    secrets: dict[Name, SecretGrant] = Field(default_factory=dict)
    """The secrets that it may use."""
    workspace: Literal["read", "write"] | None = None
    """Its access to the calling agent's folder."""
    read_paths: list[Text] = Field(default_factory=list)
    """Folders that it may read. None can hold Pepe's home, or lie in it."""
    model: bool = False
    """It may call the agent's model."""
    sockets: bool = False
    """It may open TCP and UDP sockets, to this machine too, and gets its secrets' real values."""
    exec: bool = False
    """It may start programs, under the same confinement."""
    memory_mb: Annotated[Whole, Field(ge=128, le=2**31)] | None = None
    """Memory for each worker. Default: `workers.memory_mb`."""
    disk_mb: Count | None = None
    """Room in its `data_dir`. Default: `workers.disk_mb`."""
    timeout_ms: Milliseconds | None = None
    """Time for a call. A timeout that is set for the slot or tool wins."""
    startup_ms: Milliseconds | None = None
    """Time for import and `setup`. Default: `workers.startup_ms`."""
    max_workers: Count | None = None
    """Workers at once in a project. Default: `workers.max_per_plugin`."""
    keep_warm: bool = False
    """It has a worker that is not ended for being idle."""


class InstallRecord(Entry):
    source: Text
    """Where the plugin was fetched from."""
    sha256: Text
    """The hash of the code as installed."""
    ref: str | None = None
    """The git branch, tag or commit that was asked for."""
    commit: str | None = None
    """The git commit that was fetched."""
    dependencies: dict[str, str] = Field(default_factory=dict)
    """By package: the version that was installed."""
    environment: Name | None = None
    """The name of the folder that holds its dependencies."""


class PreviousVersion(Entry):
    installed: InstallRecord | None = None
    """The record of the version that `pepe plugin rollback` brings back."""
    grants: Grants | None = None
    """What that version was granted."""


class PluginTerms(Entry):
    """What can differ by project."""

    grants: Grants | None = None
    """What it [may reach](grants.md)."""
    settings: dict[str, Any] = Field(default_factory=dict)
    """Given to the plugin as `ctx.settings`. Secret references in it are not resolved."""
    secrets: Annotated[dict[Name, Text], NullsDropped] = Field(default_factory=dict)
    """A [reference](configuration.md#secrets) for each secret that it is granted."""
    trusted_output: bool = False
    """Its text does not taint a run."""


class PluginEntry(PluginTerms):
    installed: InstallRecord | None = None
    """Written by Pepe: the [install record](installing.md), to which grants are bound."""
    previous: PreviousVersion | None = None
    """Written by Pepe: the version before the last update."""
    removed: Text | None = None
    """Written by Pepe: the source of a removed plugin that is still pinned or enabled."""
    allow_unconfined: bool = False
    """It may run with your rights where the kernel cannot confine it."""


_LIMITS = frozenset(("memory_mb", "disk_mb", "timeout_ms", "startup_ms", "max_workers", "keep_warm"))
_STDIO_GRANTS = _LIMITS | {"workspace", "read_paths", "sockets", "exec"}


class McpEntry(Entry):
    """An MCP server: a `command` or a `url`."""

    command: Text | None = None
    """A stdio server: a program's name or whole path. Give this or `url`."""
    args: list[str] = Field(default_factory=list)
    """The command's arguments."""
    env: Annotated[dict[Name, str], NullsDropped] = Field(default_factory=dict)
    """The command's variables. A reference, or a value under a name such as `API_KEY`, is a secret."""
    program_paths: list[Text] | None = None
    """What the command must read in order to run. Default: worked out at each start."""
    url: Annotated[str, AfterValidator(checked_endpoint)] | None = None
    """A streamable HTTP server. It may hold references."""
    headers: Annotated[dict[Name, Text], NullsDropped] = Field(default_factory=dict)
    """Sent to the `url`. A value may be a reference."""
    transport: Literal["auto", "streamable"] = "auto"
    """How the `url` is spoken to. Both mean the same."""
    public_only: bool = False
    """The `url` may lead to no private address. Set on a server that was added by chat."""
    grants: Grants = Field(default_factory=Grants.model_construct)
    """Its limits, and for a command also `workspace`, `read_paths`, `sockets` and `exec`."""
    trusted_output: bool = False
    """Its results do not taint a run."""
    allow_unconfined: bool = False
    """It may run with your rights where the kernel cannot confine it."""

    @model_validator(mode="after")
    def _of_one_kind(self) -> "McpEntry":
        if bool(self.command) == bool(self.url):
            raise ValueError("give it either a command or a url")
        kind, foreign = ("url", ("args", "env", "program_paths")) if self.url else ("command", ("headers",))
        if stray := [key for key in foreign if getattr(self, key)]:
            raise ValueError(f"a server with a {kind} takes no {stray[0]}")
        usable = _LIMITS if self.url else _STDIO_GRANTS
        if stray := [key for key in Grants.model_fields if key not in usable and getattr(self.grants, key)]:
            raise ValueError(
                f"a server with a {kind} cannot use the grant {stray[0]}, only {', '.join(sorted(usable))}"
            )
        return self


class WorkersEntry(Entry):
    max_per_plugin: Count = 4
    """Workers for one plugin in one project."""
    max_total: Count = 64
    """Workers in one process."""
    memory_mb: Annotated[Whole, Field(ge=128, le=2**31)] = 512
    """Memory for each worker, unless granted otherwise."""
    disk_mb: Count = 1024
    """Room in each plugin's `data_dir`, unless granted otherwise."""
    startup_ms: Milliseconds = 60_000
    """Time for import and `setup`, unless granted otherwise."""
    idle_ms: Milliseconds = 300_000
    """After this long an idle worker is ended."""
