"""The console at a terminal: an editor that stays live below a conversation that goes to the scrollback."""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import typer
from prompt_toolkit.application import Application
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.styles import Style

from pepe.cli import asking, terminal
from pepe.cli.console import strays
from pepe.cli.console.chat import Chat
from pepe.cli.console.completion import Completions
from pepe.cli.console.display import Display
from pepe.cli.console.drawing.ink import FAINT, paint, styled
from pepe.cli.console.drawing.transcript import Transcript
from pepe.cli.console.editor import Editor
from pepe.cli.console.history import KeptHistory
from pepe.cli.console.keyboard import ESCAPE_SECONDS, Keyboard
from pepe.cli.console.keys import bindings
from pepe.cli.console.menu import REST_SECONDS, Menu, Prompt
from pepe.cli.console.region import Region
from pepe.cli.console.screen import Screen
from pepe.protocol.events import Event
from pepe.protocol.text import one_line, printable
from pepe.supervisor.config.home import Home
from pepe.supervisor.permissions.person import Answer, Person, Question
from pepe.supervisor.sessions.tree import Shown

_FRAME_SECONDS = 1 / 40
_SPIN_SECONDS = 0.1


async def run(make_chat: Callable[[Screen], Chat], home: Home) -> None:
    """Until the user leaves. However it ends, the terminal is restored before anything is waited for."""
    terminal.reserve_stdout()
    console = LiveConsole(home)
    console.chat = make_chat(console)
    try:
        with strays.caught(console.stray):
            try:
                status = await console.attend()
            finally:
                console.display.release()
                await console.chat.close()
                await console.history.close()
    finally:
        console.display.release()
    if status:
        raise typer.Exit(status)


class LiveConsole:
    """A `Screen`, and the `Person` who sits at it."""

    live = True
    chat: Chat

    def __init__(self, home: Home) -> None:
        self._colour = colour = not os.environ.get("NO_COLOR")
        self.display = Display(terminal.answers())
        self.transcript = Transcript(lambda: self.display.get_size().columns, self._print, colour)
        self.history = KeptHistory(home, terminal.warn)
        self.editor = Editor(self.history)
        self.completions = Completions(
            self.editor.buffer, lambda text: self.chat.completions(text), lambda: self.chat.folder, self.changed
        )
        self.menu: Menu | None = None
        # Whether the last key was a digit that answered a menu, and whether this key comes hard upon such a one.
        self.digit_answered = self.after_digit = False
        self._last_key = 0.0
        self._one_menu = asyncio.Lock()
        self._tick: asyncio.TimerHandle | None = None
        self._region = Region(self)
        self._app: Application[int] = Application(
            self._region.layout,
            Style([("selected", "reverse"), ("incsearch", "noinherit underline"), ("incsearch.current", "reverse")]),
            include_default_pygments_style=False,
            key_bindings=bindings(self),
            color_depth=None if colour else ColorDepth.DEPTH_1_BIT,
            erase_when_done=True,
            min_redraw_interval=_FRAME_SECONDS,
            terminal_size_polling_interval=None,
            before_render=self._before_frame,
            after_render=self._after_frame,
            input=Keyboard(sys.stdin),
            output=self.display,
        )
        self._app.ttimeoutlen = ESCAPE_SECONDS
        self._app.key_processor.before_key_press += self._before_key
        self.editor.buffer.on_text_changed += lambda _: self.completions.close()
        self.editor.buffer.on_cursor_position_changed += lambda _: self.completions.close()

    @property
    def person(self) -> Person:
        return self

    @property
    def choosing(self) -> bool:
        """Whether keys go to a menu."""
        return bool(self.menu and self.menu.ready and not self.menu.answer.done())

    async def attend(self) -> int:
        """Gives the exit status."""
        await self.history.open()
        await self.chat.start()
        loop = asyncio.get_running_loop()
        earlier = loop.get_exception_handler()
        loop.set_exception_handler(self._failed)
        try:
            return await self._app.run_async(self._started, set_exception_handler=False, handle_sigint=False)
        except EOFError:
            return 128 + signal.SIGHUP
        finally:
            loop.set_exception_handler(earlier)

    def leave(self, status: int = 0) -> None:
        if not self._app.is_done:
            self._app.exit(result=status)

    def event(self, event: Event) -> None:
        self.transcript.event(event)
        self.changed()

    def said(self, text: str) -> None:
        self.transcript.said(text)

    def note(self, text: str) -> None:
        self.transcript.note(text)

    def error(self, text: str) -> None:
        self.transcript.error(text)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        self.transcript.table(header, rows)

    def output(self, command: str, text: str, *, failed: bool, kept: bool) -> None:
        self.transcript.output(command, text, failed=failed, kept=kept)

    def replay(self, branch: Sequence[Shown]) -> None:
        self.transcript.replay(branch)

    def stray(self, lines: str) -> None:
        self._print(printable(lines.removesuffix("\r")))

    def offer(self, text: str) -> None:
        self.editor.offer(text)
        self.changed()

    def changed(self) -> None:
        self._app.invalidate()

    async def pick(self, heading: str, labels: Sequence[str], current: int | None = None) -> int | None:
        async with self._one_menu:
            return await self._show(Menu(heading, labels, current or 0, "cancel")) if labels else None

    async def approve(self, question: Question) -> Answer:
        labels = asking.labels(question)
        async with self._one_menu:
            self.transcript.question(question)
            picked = await self._ask(f"Allow {question.tool}?", labels, "deny")
        answer = Answer.DENY if picked is None else question.answers[picked]
        if picked is not None and answer is not Answer.DENY:  # a denial has a line of its own
            self._print(paint(styled(f"  ✓ {labels[picked]}", FAINT), self._colour))
        return answer

    async def choose(self, question: str, choices: Sequence[str]) -> str | None:
        async with self._one_menu:
            self.transcript.asking(question)
            picked = await self._ask("Your answer", [one_line(choice, 500) for choice in choices], "skip")
        return None if picked is None else choices[picked]

    async def _ask(self, heading: str, labels: Sequence[str], escape: str) -> int | None:
        return await self._show(Prompt(heading, labels, escape, lambda: bool(self.editor.buffer.text), self._rested))

    async def _show(self, menu: Menu) -> int | None:
        self.menu = menu
        self.changed()
        try:
            return await menu.answer
        finally:
            self.menu = None
            self.changed()

    def _rested(self) -> None:
        self.completions.close()
        self.changed()

    def _print(self, lines: str) -> None:
        self.display.add(lines)
        self.changed()

    def _before_key(self, _: object) -> None:
        now = time.monotonic()
        pause, self._last_key = now - self._last_key, now
        self.after_digit, self.digit_answered = self.digit_answered and pause < REST_SECONDS, False
        if self.menu:
            self.menu.typing(pause)
            self.changed()

    def _before_frame(self, app: Application[int]) -> None:
        self.display.begin_frame(app, self._region.arrange)

    def _after_frame(self, app: Application[int]) -> None:
        self.display.end_frame()
        loop = asyncio.get_running_loop()
        if self._tick:
            self._tick.cancel()
        # The Enter that ends a search of the history is no answer, so a prompt waits for it.
        if self.menu and not app.layout.is_searching:
            self.menu.drawn()
        elif self.chat.busy:
            self._tick = loop.call_later(_SPIN_SECONDS, self.changed)

    def _started(self) -> None:
        async def watch() -> None:
            # This replaces prompt-toolkit's handler, which erases the region as if no line had been wrapped anew.
            asyncio.get_running_loop().add_signal_handler(signal.SIGWINCH, self.changed)
            await self.chat.ended.wait()
            self.leave()

        self._app.create_background_task(watch())

    def _failed(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """An error is logged to the screen, unless it is the screen that cannot be drawn."""
        if self.display.drawing and "exception" in context and not self._app.is_done:
            self._app.exit(exception=context["exception"])
        else:
            loop.default_exception_handler(context)
