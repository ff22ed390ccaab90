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
    header: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")] | None = None
    query: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]+$")] | None = None


class Grants(Entry):
    """What a plugin asks for in its manifest, or has been given."""

    hosts: list[Host] = Field(default_factory=list)
    private_hosts: list[Host] = Field(default_factory=list)
    plain_http_hosts: list[Host] = Field(default_factory=list)
    secrets: dict[Name, SecretGrant] = Field(default_factory=dict)
    workspace: Literal["read", "write"] | None = None
    read_paths: list[Text] = Field(default_factory=list)
    model: bool = False
    sockets: bool = False
    exec: bool = False
    memory_mb: Annotated[Whole, Field(ge=128, le=2**31)] | None = None
    disk_mb: Count | None = None
    timeout_ms: Milliseconds | None = None
    startup_ms: Milliseconds | None = None
    max_workers: Count | None = None
    keep_warm: bool = False


class InstallRecord(Entry):
    """`sha256` is that of the code as installed. `environment` names the folder that holds its `dependencies`."""

    source: Text
    sha256: Text
    ref: str | None = None
    commit: str | None = None
    dependencies: dict[str, str] = Field(default_factory=dict)
    environment: Name | None = None


class PreviousVersion(Entry):
    installed: InstallRecord | None = None
    grants: Grants | None = None


class PluginTerms(Entry):
    """What can differ by project. `secrets` binds the plugin's names for secrets to references."""

    grants: Grants | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    secrets: Annotated[dict[Name, Text], NullsDropped] = Field(default_factory=dict)
    trusted_output: bool = False


class PluginEntry(PluginTerms):
    installed: InstallRecord | None = None
    previous: PreviousVersion | None = None
    removed: Text | None = None
    allow_unconfined: bool = False


_LIMITS = frozenset(("memory_mb", "disk_mb", "timeout_ms", "startup_ms", "max_workers", "keep_warm"))
_STDIO_GRANTS = _LIMITS | {"workspace", "read_paths", "sockets", "exec"}


class McpEntry(Entry):
    """An MCP server: a `command` or a `url`. `program_paths` are what the command must read in order to run."""

    command: Text | None = None
    args: list[str] = Field(default_factory=list)
    env: Annotated[dict[Name, str], NullsDropped] = Field(default_factory=dict)
    program_paths: list[Text] | None = None
    url: Annotated[str, AfterValidator(checked_endpoint)] | None = None
    headers: Annotated[dict[Name, Text], NullsDropped] = Field(default_factory=dict)
    transport: Literal["auto", "streamable"] = "auto"
    public_only: bool = False
    grants: Grants = Field(default_factory=Grants.model_construct)
    trusted_output: bool = False
    allow_unconfined: bool = False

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
    max_total: Count = 64
    memory_mb: Annotated[Whole, Field(ge=128, le=2**31)] = 512
    disk_mb: Count = 1024
    startup_ms: Milliseconds = 60_000
    idle_ms: Milliseconds = 300_000
