"""The shape of config.json, format version 1."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pepe.protocol import limits
from pepe.sandbox.command import Backend
from pepe.supervisor.config.channel_schema import ChannelEntry
from pepe.supervisor.config.entry import Entry
from pepe.supervisor.config.plugin_schema import McpEntry, PluginEntry, PluginTerms, WorkersEntry
from pepe.supervisor.config.values import (
    Count,
    Handle,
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
    checked_fetch_host,
    checked_network,
    checked_origin,
    checked_pack,
    checked_password_hash,
    checked_pattern,
    checked_pattern_name,
    checked_server_name,
    checked_timezone,
    checked_trust,
    checked_wrapper_path,
)

VERSION = 1
DEFAULT_PROJECT = "default"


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


class DashboardEntry(Entry):
    enabled: bool = True
    url: Annotated[str, AfterValidator(checked_base_url)] | None = None
    password_hash: Annotated[str, AfterValidator(checked_password_hash)] | None = None
    print_link: bool = True


class RetentionEntry(Entry):
    traces_days: Count | None = None
    traces_mb: Count = 10_240
    logs_days: Count | None = None
    logs_mb: Count = 256
    results_days: Count | None = None
    sessions_days: Count | None = None
    graph_runs_days: Count = 90


class SchedulesEntry(Entry):
    grace_ms: Annotated[Whole, Field(ge=60_000, le=7 * 86_400_000)] = 3_600_000
    max_per_project: Count = 1000
    max_running_per_project: Count = 8


class Document(SlotChoices):
    version: Count = VERSION
    default_model: str | None = None
    default_agent: str | None = None
    retired_ids: list[Name] = Field(default_factory=list)
    models: Annotated[dict[Handle, ModelEntry], NullsDropped] = Field(default_factory=dict)
    agents: Annotated[dict[Handle, AgentEntry], NullsDropped] = Field(default_factory=dict)
    projects: Annotated[dict[Name, ProjectEntry], NullsDropped] = Field(default_factory=dict)
    channels: Annotated[dict[Handle, ChannelEntry], NullsDropped] = Field(default_factory=dict)
    # Checked in channel_sections.py, where a fault is only a warning.
    telegram: Any = None
    telegrams: Any = None
    webhooks: Any = None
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
    dashboard: DashboardEntry = Field(default_factory=DashboardEntry.model_construct)
    retention: RetentionEntry = Field(default_factory=RetentionEntry.model_construct)
    schedules: SchedulesEntry = Field(default_factory=SchedulesEntry.model_construct)
    server: ServerEntry = Field(default_factory=ServerEntry.model_construct)
    workers: WorkersEntry = Field(default_factory=WorkersEntry.model_construct)
