"""The shape of config.json, format version 1."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pepe.sandbox.command import Backend
from pepe.supervisor.config.channel_schema import ChannelEntry
from pepe.supervisor.config.entry import Entry
from pepe.supervisor.config.plugin_schema import McpEntry, PluginEntry, PluginTerms, WorkersEntry
from pepe.supervisor.config.server_schema import DashboardEntry, RetentionEntry, SchedulesEntry, ServerEntry, TokenEntry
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
    checked_fetch_host,
    checked_network,
    checked_pack,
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
    """Where the API is. It may be a reference, and may end in `/` or `/chat/completions`."""
    model: Text
    """The provider's name for the model."""
    api_key: str | None = None
    """Sent as a bearer token. It may be a [reference](configuration.md#secrets)."""
    api: Literal["openai-completions"] = "openai-completions"
    """The protocol that the server speaks."""
    headers: Annotated[dict[str, str], NullsDropped] = Field(default_factory=dict)
    """More headers for each request. A value may be a reference."""
    fallbacks: list[str] = Field(default_factory=list)
    """Connections to try next. Their own fallbacks are not followed."""
    context_window: Count = 128_000
    """The tokens that the model can read, which decides when a conversation is compacted."""
    max_tokens: Count | None = None
    """The longest reply, in tokens. Default: not sent."""
    temperature: Temperature | None = None
    """How freely the model samples. An agent's own wins. Default: not sent."""
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """The name under which `max_tokens` is sent. Default: learnt from the server."""
    stream_usage: bool = True
    """Ask for token counts. Missing counts are estimated."""
    idle_timeout_ms: Milliseconds = 120_000
    """The longest wait for data. Keep-alive comments do not count."""
    timeout_ms: Milliseconds = 600_000
    """The longest that one request may take."""
    overflow_phrases: list[Text] = Field(default_factory=list)
    """More wording by which this server says that the prompt is too long."""
    input_price: Money | None = None
    """The [price](usage.md#prices) of a million input tokens."""
    output_price: Money | None = None
    """The price of a million output tokens."""
    cached_input_price: Money | None = None
    """The price of a million input tokens that the provider had in its cache. Default: `input_price`."""
    require_redaction: bool = False
    """Refuse to be called for an agent that has no redaction hook."""


class SandboxEntry(Entry):
    backend: Annotated[Backend, Field(strict=False)] | None = None
    """Where commands run. Default: `auto`."""
    image: Text | None = None
    """The Docker image, which is pulled on first use. Default: `python:3.12`."""
    network: Annotated[bool | str, BeforeValidator(checked_network)] | None = None
    """Whether commands have a network, or for `docker` the name of one. Default: `false`."""
    wrapper: Text | None = None
    """For the `wrapper` backend: the whole path of an executable, or a name on `PATH`."""
    memory_mb: Annotated[Whole, Field(ge=16, le=2**31)] | None = None
    """Memory for each container, or for each process under `confined`. Default: 2048."""
    cpus: Annotated[float, Field(ge=0.01)] | None = None
    """Cores for each container. Default: 2."""
    pids: Annotated[Whole, Field(ge=16, le=2**22)] | None = None
    """Processes in each container. Default: 512."""
    host_paths: dict[str, str] | None = None
    """When Pepe is itself in a container, its folders as the engine sees them."""


SandboxChoice = Annotated[SandboxEntry, BeforeValidator(checked_wrapper_path)]


class SlotChoices(Entry):
    slots: Pins = Field(default_factory=dict)
    """By [slot](slots.md): a plugin's name, or `builtin`."""
    slot_timeouts_ms: Timeouts = Field(default_factory=dict)
    """By slot: how long its occupant may take."""
    slot_on_failure: Policies = Field(default_factory=dict)
    """By slot: whether the builtin answers when its occupant fails."""
    tool_timeouts_ms: Timeouts = Field(default_factory=dict)
    """By tool: how long it may take. Plugin tools have 60000, and builtins only their own limits."""


class AgentEntry(SlotChoices):
    id: Name | None = None
    """What its traces and plugin data are bound to. Default: made from its name."""
    description: str = ""
    """What the agent is for."""
    model: str | None = None
    """A connection's name. Default: the project's."""
    fallbacks: list[str] | None = None
    """Connections to fail over to; `[]` for none. Default: the connection's own."""
    system_prompt: str = ""
    """Its [persona](prompt.md)."""
    tools: list[str] | None = None
    """The [tools](tools.md) that it may call. Default: every builtin."""
    auto_approve: list[str] = Field(default_factory=list)
    """Tools that run without asking; `"*"` for all."""
    trust_untrusted_content: Annotated[bool | list[str], BeforeValidator(checked_trust)] = False
    """`true`, or the tools that stay pre-approved after [outside content](tools.md#outside-content)."""
    fetch_hosts: list[Annotated[str, AfterValidator(checked_fetch_host)]] | None = None
    """The only hosts for `fetch_url`, each without scheme, port or path. Default: any public host."""
    can_message: list[str] = Field(default_factory=list)
    """The agents that it [may message](agents.md#routes)."""
    can_manage: list[str] | None = None
    """The agents that it may manage; `[]` for none, `["*"]` for all of its project. Default: itself."""
    hooks: list[Name] | None = None
    """[Plugins](hooks.md) that rewrite its text, in order. Default: the project's."""
    observers: list[Name] | None = None
    """Plugins that are sent its events. Default: the project's."""
    max_iterations: Count | None = None
    """The most model calls in one turn. Default: 250."""
    temperature: Temperature | None = None
    """How freely the model samples. Default: the connection's."""
    sandbox: SandboxChoice | None = None
    """Where its commands run. A text is the path of a wrapper."""
    triage_model: str | None = None
    """The connection that judges whether a session is simple. It needs `simple_model`."""
    simple_model: str | None = None
    """The connection that serves a session which `triage_model` finds simple."""
    langfuse_prompt: str | None = None
    """The Langfuse prompt that holds its [persona](prompt.md)."""
    micro_compaction: bool = False
    """A full window is summarised one exchange a turn, and not all at once."""
    capability_nudge: bool = False
    """After helping, it may mention one more thing that it can do."""
    skill_learning: bool = False
    """After hard work, it may [offer to save or correct a skill](skills.md#learning)."""
    exempt_message_limit: bool = False
    """Its project's `message_limit` does not apply to it."""


class PatternEntry(Entry):
    name: Annotated[str, AfterValidator(checked_pattern_name)]
    """What its tokens are called."""
    pattern: Annotated[Text, AfterValidator(checked_pattern)]
    """What to mask, in the syntax of Python's `regex` package."""
    replace: str | None = None
    """A fixed text that a match becomes for good, in place of a token."""

    @property
    def label(self) -> str:
        return self.name.upper().replace("-", "_")


class RedactionEntry(Entry):
    packs: list[Annotated[str, AfterValidator(checked_pack)]] | None = None
    """The [kinds of value](privacy.md#settings) to look for. Default: `["intl", "br", "us"]`."""
    custom: list[PatternEntry] = Field(default_factory=list)
    """Your own patterns, each with a name of its own."""
    reversible: bool | None = None
    """With `false`, replies keep their tokens. Default: `true`."""
    restore_in: list[Text] | None = None
    """The tools that are given real values, whatever `reversible` says. Default: `[]`."""

    @model_validator(mode="after")
    def _named_once(self) -> "RedactionEntry":
        if len({pattern.label for pattern in self.custom}) < len(self.custom):
            raise ValueError("give each custom pattern a name of its own")
        return self


class HooksEntry(Entry):
    pii_redact: RedactionEntry | None = None
    """How [personal data](privacy.md) is kept from models."""


class ProjectEntry(Entry):
    id: Name | None = None
    """What its traces and plugin data are bound to. Default: made from its name."""
    description: str = ""
    """What the project is for."""
    default_model: str | None = None
    """The connection for its agents that name no `model`. Default: the top level's."""
    default_agent: str | None = None
    """The agent that answers when none is named; `""` for none. Default: its first agent."""
    default_hooks: list[Name] = Field(default_factory=list)
    """Hooks for its agents that list none."""
    hooks: HooksEntry | None = None
    """Its own settings for the builtin hooks."""
    default_observers: list[Name] = Field(default_factory=list)
    """Observers for its agents that list none."""
    plugins: Annotated[dict[Name, PluginTerms], NullsDropped] = Field(default_factory=dict)
    """By plugin: what differs in this project."""
    default_slots: Pins = Field(default_factory=dict)
    """By slot, for its agents: a plugin's name, or `builtin`."""
    default_slot_timeouts_ms: Timeouts = Field(default_factory=dict)
    """By slot, for its agents: how long its occupant may take."""
    default_slot_on_failure: Policies = Field(default_factory=dict)
    """By slot, for its agents: whether the builtin answers when its occupant fails."""
    default_tool_timeouts_ms: Timeouts = Field(default_factory=dict)
    """By tool, for its agents: how long it may take."""
    global_models: bool = True
    """Whether it may use the `default` project's connections."""
    budget: Money | None = None
    """The most that it may [spend](usage.md) in a month, in `currency`, after `markup`. Default: no cap."""
    budget_alert_at: Annotated[float, Field(gt=0, le=1)] = 0.8
    """The share of the budget at which the tier becomes `low_compute`."""
    message_limit: Annotated[Whole, Field(ge=0, le=2**31)] | None = None
    """The most customer messages in a month. Default: no cap."""
    markup: Annotated[float, Field(gt=0, le=1000)] = 1.0
    """What its costs are multiplied by."""
    sandbox: SandboxChoice | None = None
    """Where its agents' commands run. A text is the path of a wrapper."""


class SecretsEntry(Entry):
    expose_env: list[Text] = Field(default_factory=list)
    """The environment variables that commands are given."""


class Document(SlotChoices):
    version: Count = VERSION
    """The format's version."""
    default_model: str | None = None
    """The `default` project's connection, and that of projects without their own. Default: the first."""
    default_agent: str | None = None
    """The agent that [answers](agents.md#defaults) in the `default` project. Default: the first."""
    retired_ids: list[Name] = Field(default_factory=list)
    """Written by Pepe: the ids of renamed or removed entries, which are not made again."""
    models: Annotated[dict[Handle, ModelEntry], NullsDropped] = Field(default_factory=dict)
    """[Connections](models.md) to models."""
    agents: Annotated[dict[Handle, AgentEntry], NullsDropped] = Field(default_factory=dict)
    """The [agents](agents.md)."""
    projects: Annotated[dict[Name, ProjectEntry], NullsDropped] = Field(default_factory=dict)
    """The [tenants](projects.md), besides `default`."""
    channels: Annotated[dict[Handle, ChannelEntry], NullsDropped] = Field(default_factory=dict)
    """The [chats](channels.md) in which agents answer."""
    # Checked in channel_sections.py, where a fault is only a warning.
    telegram: Any = None
    """One Telegram bot, [read as a channel](managing-channels.md#other-sections-of-the-config)."""
    telegrams: Any = None
    """Telegram bots by name, read as channels."""
    webhooks: Any = None
    """Other platforms by name, read as channels."""
    plugins: Annotated[dict[Name, PluginEntry], NullsDropped] = Field(default_factory=dict)
    """Each [plugin's](plugins.md) settings, grants and install record."""
    mcp: Annotated[dict[Annotated[str, AfterValidator(checked_server_name)], McpEntry], NullsDropped] = Field(
        default_factory=dict
    )
    """The [MCP servers](mcp.md)."""
    sandbox: SandboxChoice | None = None
    """[Where commands run](sandbox.md#settings). A text is the path of a wrapper."""
    hooks: HooksEntry | None = None
    """The settings of the builtin hooks."""
    timezone: Annotated[str, AfterValidator(checked_timezone)] | None = None
    """A zone such as `Europe/Lisbon`, for the time that agents are told and a month's start. Default: `UTC`."""
    currency: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,12}$")] = "USD"
    """The label for prices and budgets. Nothing is converted."""
    instant_answer_url: Annotated[str, AfterValidator(checked_base_url)] | None = None
    """Where the builtin web search asks, for installs behind a relay. Default: DuckDuckGo's."""
    secrets: SecretsEntry = Field(default_factory=SecretsEntry.model_construct)
    """What commands may know of the environment."""
    api_tokens: Annotated[dict[Name, TokenEntry], NullsDropped] = Field(default_factory=dict)
    """By id: the server's [tokens](access.md#what-is-stored), as `pepe token add` writes them."""
    dashboard: DashboardEntry = Field(default_factory=DashboardEntry.model_construct)
    """[The dashboard](dashboard.md#settings) of `pepe serve`."""
    retention: RetentionEntry = Field(default_factory=RetentionEntry.model_construct)
    """[How long records are kept](deployment.md#retention)."""
    schedules: SchedulesEntry = Field(default_factory=SchedulesEntry.model_construct)
    """The limits of [schedules](schedules.md#limits)."""
    server: ServerEntry = Field(default_factory=ServerEntry.model_construct)
    """Where [`pepe serve`](serve.md) listens, whom it lets in, and its limits."""
    workers: WorkersEntry = Field(default_factory=WorkersEntry.model_construct)
    """The limits of the processes in which plugins run."""
