"""What happens during a turn, in order. Public: later releases add events and fields, and remove none."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar


@dataclass(frozen=True)
class Event:
    type: ClassVar[str]

    def to_json(self) -> dict[str, Any]:
        return {"type": self.type, **{name.rstrip("_"): value for name, value in vars(self).items()}}


Emit = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The sink for callers that want no events."""


@dataclass(frozen=True)
class RunStarted(Event):
    type = "run_started"
    run_id: str
    agent: str
    prompt: str


@dataclass(frozen=True)
class Steered(Event):
    """A message that was queued to steer the turn has entered the conversation."""

    type = "steered"
    prompt: str


@dataclass(frozen=True)
class AssistantDelta(Event):
    """A piece of the answer as it streams. Not stored: `assistant` repeats the whole."""

    type = "assistant_delta"
    text: str


@dataclass(frozen=True)
class Assistant(Event):
    type = "assistant"
    text: str


@dataclass(frozen=True)
class ToolCall(Event):
    """`arguments` is the JSON text that the model wrote."""

    type = "tool_call"
    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class ToolDenied(Event):
    type = "tool_denied"
    id: str
    name: str
    reason: str


@dataclass(frozen=True)
class ToolResult(Event):
    """Follows every `tool_call`, a denied or cancelled one too."""

    type = "tool_result"
    id: str
    name: str
    output: str
    error: bool
    ms: float


@dataclass(frozen=True)
class SlotAnswered(Event):
    """A slot with a pinned plugin has its answer. `by` is the plugin's name, or `builtin`."""

    type = "slot_answered"
    slot: str
    by: str
    ms: float


@dataclass(frozen=True)
class Fallback(Event):
    """A slot's occupant failed, and the call goes to the builtin."""

    type = "fallback"
    slot: str
    plugin: str
    reason: str
    detail: str
    ms: float


@dataclass(frozen=True)
class PluginFailed(Event):
    """A plugin failed and nothing answers in its place. `target` is a slot, or `tool:NAME`."""

    type = "plugin_failed"
    target: str
    plugin: str
    reason: str
    detail: str
    ms: float


@dataclass(frozen=True)
class Failover(Event):
    """The next connection in the chain takes the call. Deltas since the last `assistant` are void."""

    type = "failover"
    from_: str
    to: str
    reason: str


@dataclass(frozen=True)
class Retry(Event):
    """The same connection is asked again. Deltas since the last `assistant` are void."""

    type = "retry"
    model: str
    reason: str
    wait_ms: int


@dataclass(frozen=True)
class Usage(Event):
    """One model call's tokens. `estimated` means that the provider reported none."""

    type = "usage"
    model: str
    input_tokens: int
    output_tokens: int
    cached_tokens: int = 0
    estimated: bool = False


@dataclass(frozen=True)
class Compaction(Event):
    type = "compaction"
    by: str
    tokens_before: int
    tokens_after: int


@dataclass(frozen=True)
class Triage(Event):
    """`verdict` is `simple`, `complex` or `failed`. `chosen_model` is None when the agent keeps its own."""

    type = "triage"
    verdict: str
    triage_model: str
    chosen_model: str | None
    detail: str
    ms: float


@dataclass(frozen=True)
class Hop(Event):
    """A message went to another agent, or a task to a worker, whose turn is the run `run_id`."""

    type = "hop"
    to: str
    run_id: str


@dataclass(frozen=True)
class Judged(Event):
    """The verdict on an attempt at a goal, whose `status` is now `active`, `complete` or `blocked`."""

    type = "judged"
    attempt: int
    max_attempts: int
    met: bool
    feedback: str
    status: str


@dataclass(frozen=True)
class FileSent(Event):
    """The agent hands the user a file. `path` is absolute, and `size` is in bytes."""

    type = "file"
    path: str
    size: int
    caption: str


@dataclass(frozen=True)
class FileChanged(Event):
    """The running call has written a file. `diff` is unified, and may be `truncated`. The counts of lines are whole."""

    type = "file_changed"
    path: str
    diff: str
    added: int
    removed: int
    truncated: bool


@dataclass(frozen=True)
class Hooked(Event):
    """A hook has seen a text, or with the stage `context` the messages of a model call."""

    type = "hook"
    plugin: str
    stage: str
    changed: bool
    ms: float


@dataclass(frozen=True)
class Tainted(Event):
    """Outside content entered the run."""

    type = "tainted"
    source: str


@dataclass(frozen=True)
class Notice(Event):
    """Something that the operator should know, and that does not stop the turn."""

    type = "notice"
    text: str


@dataclass(frozen=True)
class Done(Event):
    """Ends a turn that has an answer. `stop` is `answered`, `max_iterations`, `repeating` or `goal_blocked`."""

    type = "done"
    content: str
    stop: str


@dataclass(frozen=True)
class Error(Event):
    """Ends a turn that has none."""

    type = "error"
    reason: str
    cancelled: bool = False


OBSERVABLE = tuple(kind.type for kind in Event.__subclasses__() if kind is not AssistantDelta)
