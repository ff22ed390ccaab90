"""A chat without an editor: a line in, and its answer out."""

import os
import sys
from collections.abc import Iterable, Sequence

from pepe.cli import terminal
from pepe.cli.asking import TerminalPerson
from pepe.cli.console.chat import Chat
from pepe.cli.console.seat import Seat
from pepe.cli.reading import lines, typed_message
from pepe.cli.watching import Watcher
from pepe.protocol.errors import PepeError
from pepe.protocol.events import Event
from pepe.protocol.text import one_line
from pepe.supervisor.sessions.tree import Shown
from pepe.supervisor.turn.conversation import AgentRemoved


class LineScreen:
    """Only the agent's answers go to stdout."""

    live = False

    def __init__(self) -> None:
        self.person = TerminalPerson.find()
        self._watcher = Watcher()

    def event(self, event: Event) -> None:
        self._watcher(event)

    def said(self, text: str) -> None:
        """Whoever gave it has it."""

    def note(self, text: str) -> None:
        terminal.say(text)

    def error(self, text: str) -> None:
        terminal.say(f"error: {text}")

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        terminal.say(terminal.columns(header, rows))

    def output(self, command: str, text: str, *, failed: bool, kept: bool) -> None:
        terminal.say(_quoted(text))

    def replay(self, branch: Sequence[Shown]) -> None:
        """`pepe session show` prints it."""

    def offer(self, text: str) -> None:
        terminal.say(f"Yours to send again:\n{_quoted(text)}")

    async def pick(self, heading: str, labels: Sequence[str], current: int | None = None) -> int | None:
        """The next line is a message, so the choice has to come as the command's argument."""
        listed = (f"{'>' if at == current else ' '} {one_line(label, 400)}" for at, label in enumerate(labels))
        terminal.say("\n".join([f"{heading}:", *listed]))
        return None

    def changed(self) -> None:
        """Nothing stays on the screen."""


def _quoted(text: str) -> str:
    return "  | " + text.rstrip("\n").replace("\n", "\n  | ")


async def run(seat: Seat) -> None:
    chat = Chat(seat, LineScreen())
    await chat.start()
    await (_with_person if os.isatty(0) else _with_script)(chat)


async def _with_person(chat: Chat) -> None:
    """A person reads an error and goes on."""
    while not chat.ended.is_set():
        _show("you> ")
        try:
            if (message := await typed_message(0)) is None:
                _show("\n")
                return
            await chat.take(message)
        except AgentRemoved:
            raise
        except PepeError as error:
            chat.screen.error(str(error))


async def _with_script(chat: Chat) -> None:
    """Later lines count on the earlier, so an error is the end."""
    async for line in lines(0):
        await chat.take(line)
        if chat.ended.is_set():
            return


def _show(text: str) -> None:
    if sys.stderr:
        terminal.write(sys.stderr, text)
