"""The shape of config.json, format version 1."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from pepe.protocol import limits
from pepe.sandbox.command import Backend
from pepe.supervisor.config.values import (
    Count,
    Handle,
    Host,
    Milliseconds,
    Money,
    Name,
    NullsDropped,
    Pins,
    Policies,
    Temperature,
    Text,
    Timeouts,
    Whole,
    checked_base_url,
    checked_digest,
    checked_endpoint,
    checked_fetch_host,
    checked_network,
    checked_origin,
    checked_pack,
    checked_pattern,
    checked_pattern_name,
    checked_server_name,
    checked_timezone,
    checked_trust,
    checked_wrapper_path,
    without_nulls,
)

VERSION = 1
DEFAULT_PROJECT = "default"


class Entry(BaseModel):
    """An object in the file. `null` means unset, and unknown keys are kept."""

    model_config = ConfigDict(extra="allow", frozen=True, strict=True, defer_build=True, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _unset_nulls(cls, value: Any) -> Any:
        return without_nulls(value)


class ModelEntry(Entry):
    base_url: Annotated[str, AfterValidator(checked_base_url)]
    model: Text
    api_key: str | None = None
    api: Literal["openai-completions"] = "openai-completions"
    headers: Annotated[dict[str, str], NullsDropped] = Field(default_factory=dict)
    fallbacks: list[str] = Field(default_factory=list)
    context_window: Count = 128_000
    max_tokens: Count | None = None
    temperature: Temperature | None = None
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    stream_usage: bool = True
    idle_timeout_ms: Milliseconds = 120_000
    timeout_ms: Milliseconds = 600_000
    overflow_phrases: list[Text] = Field(default_factory=list)
    input_price: Money | None = None
    output_price: Money | None = None
    cached_input_price: Money | None = None
    require_redaction: bool = False


class SandboxEntry(Entry):
    backend: Annotated[Backend, Field(strict=False)] | None = None
    image: Text | None = None
    network: Annotated[bool | str, BeforeValidator(checked_network)] | None = None
    wrapper: Text | None = None
    memory_mb: Annotated[Whole, Field(ge=16, le=2**31)] | None = None
    cpus: Annotated[float, Field(ge=0.01)] | None = None
    pids: Annotated[Whole, Field(ge=16, le=2**22)] | None = None
    host_paths: dict[str, str] | None = None


SandboxChoice = Annotated[SandboxEntry, BeforeValidator(checked_wrapper_path)]


class SlotChoices(Entry):
    slots: Pins = Field(default_factory=dict)
    slot_timeouts_ms: Timeouts = Field(default_factory=dict)
    slot_on_failure: Policies = Field(default_factory=dict)
    tool_timeouts_ms: Timeouts = Field(default_factory=dict)


class AgentEntry(SlotChoices):
    id: Name | None = None
    description: str = ""
    model: str | None = None
    fallbacks: list[str] | None = None
    system_prompt: str = ""
    tools: list[str] | None = None
    auto_approve: list[str] = Field(default_factory=list)
    trust_untrusted_content: Annotated[bool | list[str], BeforeValidator(checked_trust)] = False
    fetch_hosts: list[Annotated[str, AfterValidator(checked_fetch_host)]] | None = None
    can_message: list[str] = Field(default_factory=list)
    can_manage: list[str] | None = None
    hooks: list[Name] | None = None
    observers: list[Name] | None = None
    max_iterations: Count | None = None
    temperature: Temperature | None = None
    sandbox: SandboxChoice | None = None
    triage_model: str | None = None
    simple_model: str | None = None
    langfuse_prompt: str | None = None
    micro_compaction: bool = False
    capability_nudge: bool = False
    skill_learning: bool = False
    exempt_message_limit: bool = False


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


class PatternEntry(Entry):
    """With `replace`, what matches becomes that text for good, and not a token."""

    name: Annotated[str, AfterValidator(checked_pattern_name)]
    pattern: Annotated[Text, AfterValidator(checked_pattern)]
    replace: str | None = None

    @property
    def label(self) -> str:
        return self.name.upper().replace("-", "_")


class RedactionEntry(Entry):
    packs: list[Annotated[str, AfterValidator(checked_pack)]] | None = None
    custom: list[PatternEntry] = Field(default_factory=list)
    reversible: bool | None = None
    restore_in: list[Text] | None = None

    @model_validator(mode="after")
    def _named_once(self) -> "RedactionEntry":
        if len({pattern.label for pattern in self.custom}) < len(self.custom):
            raise ValueError("give each custom pattern a name of its own")
        return self


class HooksEntry(Entry):
    pii_redact: RedactionEntry | None = None


class ProjectEntry(Entry):
    id: Name | None = None
    description: str = ""
    default_model: str | None = None
    default_agent: str | None = None
    default_hooks: list[Name] = Field(default_factory=list)
    hooks: HooksEntry | None = None
    default_observers: list[Name] = Field(default_factory=list)
    plugins: Annotated[dict[Name, PluginTerms], NullsDropped] = Field(default_factory=dict)
    default_slots: Pins = Field(default_factory=dict)
    default_slot_timeouts_ms: Timeouts = Field(default_factory=dict)
    default_slot_on_failure: Policies = Field(default_factory=dict)
    default_tool_timeouts_ms: Timeouts = Field(default_factory=dict)
    global_models: bool = True
    budget: Money | None = None
    budget_alert_at: Annotated[float, Field(gt=0, le=1)] = 0.8
    message_limit: Annotated[Whole, Field(ge=0, le=2**31)] | None = None
    markup: Annotated[float, Field(gt=0, le=1000)] = 1.0
    sandbox: SandboxChoice | None = None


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


class SecretsEntry(Entry):
    expose_env: list[Text] = Field(default_factory=list)


class TokenEntry(Entry):
    """`project` and `agent` are ids."""

    hash: Annotated[str, AfterValidator(checked_digest)]
    prefix: str = ""
    project: Name | None = None
    agent: Name | None = None
    label: str = ""
    created: str | None = None


class ServerEntry(Entry):
    host: Text = "127.0.0.1"
    port: Annotated[Whole, Field(ge=0, le=65_535)] = 4000
    require_token: bool = False
    hosts: list[Annotated[str, AfterValidator(checked_fetch_host)]] = Field(default_factory=list)
    origins: list[Annotated[str, AfterValidator(checked_origin)]] = Field(default_factory=list)
    max_turns: Count = 2000
    max_turns_per_project: Count = 1000
    max_connections: Count = 10_000
    max_body_mb: Annotated[Whole, Field(ge=1, le=1024)] = limits.HTTP_BODY_BYTES // limits.MIB
    client_timeout_ms: Milliseconds = 30_000
    socket_idle_ms: Milliseconds = 300_000
    drain_ms: Milliseconds = 30_000
    log_level: Literal["debug", "info", "warning", "error"] = "info"


class RetentionEntry(Entry):
    traces_days: Count | None = None
    traces_mb: Count = 10_240
    logs_days: Count | None = None
    logs_mb: Count = 256
    results_days: Count | None = None
    sessions_days: Count | None = None


class Document(SlotChoices):
    version: Count = VERSION
    default_model: str | None = None
    default_agent: str | None = None
    retired_ids: list[Name] = Field(default_factory=list)
    models: Annotated[dict[Handle, ModelEntry], NullsDropped] = Field(default_factory=dict)
    agents: Annotated[dict[Handle, AgentEntry], NullsDropped] = Field(default_factory=dict)
    projects: Annotated[dict[Name, ProjectEntry], NullsDropped] = Field(default_factory=dict)
    plugins: Annotated[dict[Name, PluginEntry], NullsDropped] = Field(default_factory=dict)
    mcp: Annotated[dict[Annotated[str, AfterValidator(checked_server_name)], McpEntry], NullsDropped] = Field(
        default_factory=dict
    )
    sandbox: SandboxChoice | None = None
    hooks: HooksEntry | None = None
    timezone: Annotated[str, AfterValidator(checked_timezone)] | None = None
    currency: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,12}$")] = "USD"
    instant_answer_url: Annotated[str, AfterValidator(checked_base_url)] | None = None
    secrets: SecretsEntry = Field(default_factory=SecretsEntry.model_construct)
    api_tokens: Annotated[dict[Name, TokenEntry], NullsDropped] = Field(default_factory=dict)
    retention: RetentionEntry = Field(default_factory=RetentionEntry.model_construct)
    server: ServerEntry = Field(default_factory=ServerEntry.model_construct)
    workers: WorkersEntry = Field(default_factory=WorkersEntry.model_construct)
