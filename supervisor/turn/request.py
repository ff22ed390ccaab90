"""What a surface gives to start a turn, and what it gets back."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from pepe.protocol.errors import PepeError, UsageError
from pepe.protocol.events import Emit, ignore
from pepe.protocol.messages import Message
from pepe.supervisor.permissions.person import Person
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.sessions.keeping import Keeper
from pepe.supervisor.sessions.relay import Relay
from pepe.supervisor.sessions.said import Said
from pepe.supervisor.sessions.state import SessionState


class EmptyPrompt(UsageError):
    def __init__(self) -> None:
        super().__init__("The prompt is empty.")


class TurnTimeout(PepeError):
    """The builtin loop has passed the harness slot's time limit."""


class Stop(StrEnum):
    ANSWERED = "answered"
    MAX_ITERATIONS = "max_iterations"
    REPEATING = "repeating"
    GOAL_BLOCKED = "goal_blocked"


@dataclass(frozen=True)
class TurnRequest:
    prompt: str
    agent: str | None = None
    project: str | None = None
    history: Sequence[Message] = ()
    """Earlier messages, without a system prompt."""
    foreign_history: bool = False
    """A client wrote the history, so no hook has seen it."""
    instructions: str = ""
    """A client's own, for this turn alone. They follow the agent's prompt."""
    temperature: float | None = None
    """In place of the agent's."""
    max_tokens: int | None = None
    """For each of the model's replies. The connection's own limit still holds."""
    model: str | None = None
    """Exactly this connection: no fallbacks, and model_select is not asked."""
    folder: Path | None = None
    """The working folder, if it is fit to be one; otherwise the agent's workspace."""
    context_files: bool = True
    """Whether the `AGENTS.md` files of that folder and those above it join the prompt."""
    network: bool = False
    allow: Collection[str] = ()
    only_tools: Collection[str] | None = None
    """The turn has none of the agent's tools but these."""
    builtin_loop: bool = False
    """A pinned harness is passed over, since nothing can hold one to `only_tools`."""
    before_acting: Callable[[str], Awaitable[None]] | None = None
    """Awaited with the name of a tool or harness that may change something, once the gate has let it through."""
    person: Person | None = None
    chooser: Person | None = None
    """Whom `ask_user` asks, where that is not the person who approves."""
    hand_over: Callable[[str, bytes, str], Awaitable[None]] | None = None
    """Takes the name, the content and the caption from `send_file`, where the user cannot open a path."""
    source: str = "cli"
    session_key: str | None = None
    session: SessionState = field(default_factory=SessionState)
    sender: str | None = None
    chat: str | None = None
    """The delivery target of the chat that the turn comes from, on a channel."""
    from_customer: bool = False
    """It counts toward the project's `message_limit`."""
    outside: Collection[Outside] = ()
    """Outside content that the prompt carries."""
    relay: Relay = field(default_factory=Relay)
    peer_usage: Emit = ignore
    """Is given the `usage` events of the agents that this turn messages, and of theirs."""
    images: Sequence[str] = ()
    """URLs, `data:` ones too, that go with the prompt."""
    typed: str | None = None
    receipt: str | None = None
    keeper: Keeper = field(default_factory=Keeper)
    again: bool = False
    """The prompt is in the history already, and the turn goes on from the history's end."""

    @property
    def said(self) -> Said:
        outside = tuple(outside.source for outside in self.outside)
        return Said(self.prompt, tuple(self.images), self.typed, outside, self.receipt)

    def saying(self, said: Said) -> "TurnRequest":
        outside = {*self.outside, *map(Outside, said.outside)}
        return replace(
            self, prompt=said.text, images=said.images, typed=said.typed, outside=outside, receipt=said.receipt
        )


@dataclass(frozen=True)
class TurnResult:
    """`messages` is the history and all that the turn added, whatever compaction left out of the requests."""

    run_id: str
    content: str
    stop: Stop
    messages: list[Message]
    outside: frozenset[Outside]
    truncated: bool = False
    """The model's last reply ended at a limit on its tokens."""
