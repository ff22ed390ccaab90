"""What a chat needs from whatever shows it: the live console, or plain lines."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from pepe.protocol.events import Event
from pepe.supervisor.permissions.person import Person
from pepe.supervisor.sessions.tree import Shown


@dataclass(frozen=True)
class Status:
    """`tokens` is how much of the model's `window` the conversation takes. `cost` is the session's, with its unit."""

    agent: str
    session: str
    model: str
    tokens: int
    window: int
    cost: str
    sandbox: str


class Screen(Protocol):
    """No text that it is given is trusted to be free of control characters."""

    @property
    def live(self) -> bool:
        """Whether a person sits at an editor, and can type while the agent works."""

    @property
    def person(self) -> Person | None: ...

    def event(self, event: Event) -> None: ...

    def said(self, text: str) -> None:
        """The user's message, as typed, as it enters the conversation."""

    def note(self, text: str) -> None: ...

    def error(self, text: str) -> None: ...

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None: ...

    def output(self, command: str, text: str, *, failed: bool, kept: bool) -> None:
        """That of a `!` command. `kept` is whether the model will see it."""

    def replay(self, branch: Sequence[Shown]) -> None:
        """A conversation that has just become the active one."""

    def offer(self, text: str) -> None:
        """Give text back to the user: into the editor, ahead of the draft."""

    async def pick(self, heading: str, labels: Sequence[str], current: int | None = None) -> int | None:
        """A numbered menu. None if the user declines, or if nobody can choose."""

    def changed(self) -> None:
        """The status, the queue or whether the agent works is no longer as it was."""
