"""A chat: what becomes of each thing that the user enters, whatever shows it."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from pepe.cli.console import commands
from pepe.cli.console.prompts import Prompts
from pepe.cli.console.screen import Screen, Status
from pepe.cli.console.seat import Seat
from pepe.cli.console.status import Readings
from pepe.protocol.errors import PepeError, UsageError, suggest
from pepe.protocol.events import Event, ToolCall, ToolResult
from pepe.protocol.text import one_line
from pepe.supervisor.sessions.audience import Entered, News
from pepe.supervisor.sessions.queue import Delivery, Queued
from pepe.supervisor.sessions.said import Said
from pepe.supervisor.turn.conversation import Aborted, Conversation
from pepe.supervisor.turn.request import TurnRequest

T = TypeVar("T")
Step = Callable[[], Awaitable[object]]

_NAMED = re.compile(r"/([^\s/]+)(?:\s+|$)")
_WORD = re.compile(r"[A-Za-z][\w:-]*")
_PIPED_WORD = re.compile(r"[a-z]+")  # scripts count on any other line being sent
_AS_MESSAGE = "To send it to the agent, start the line with a space."


class Chat:
    def __init__(self, seat: Seat, screen: Screen) -> None:
        self.seat = seat
        self.services = seat.services
        self.folder = seat.folder
        self.screen = screen
        self.ended = asyncio.Event()
        self.readings = Readings(seat.services, screen.changed)
        self.prompts: dict[str, str] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._in_order = asyncio.Lock()
        self._turn: asyncio.Task[None] | None = None
        self._shells: set[asyncio.Task[None]] = set()
        self._unstored: Said | None = None
        self._aborting = False
        self._unsubscribe: Callable[[], None] = lambda: None
        # What waits for a `!` command, which takes nothing from the session's queue.
        self._held: list[tuple[Queued, Step]] = []

    @property
    def talk(self) -> Conversation:
        return self.seat.talk

    @property
    def request(self) -> TurnRequest:
        return replace(self.seat.request, person=self.screen.person)

    @property
    def busy(self) -> bool:
        return bool(self._turn or self._shells)

    @property
    def status(self) -> Status:
        return self.readings.status

    def queued(self) -> list[Queued]:
        return [*(self.talk.queued() if self._turn else ()), *(item for item, _ in self._held)]

    def completions(self, text: str) -> list[tuple[str, str]]:
        """Each word takes the place of the last one in the text."""
        return commands.completions(self, text)

    async def start(self) -> None:
        hint = "/help lists the commands; /exit or Ctrl-D leaves."
        await self.arrive(self.talk, hint + await asyncio.to_thread(self.seat.context_line))
        if self.screen.live:
            self._own(self.readings.follow(lambda: (self.talk, self.request)))

    def enter(self, text: str, follow_up: bool = False) -> None:
        self._next(partial(self.take, text, follow_up), text)

    def abort(self) -> None:
        self._next(self._abort)

    def dequeue(self) -> None:
        self._next(self.give_back)

    async def close(self) -> None:
        """Queued messages stay with the session, and come back when it is resumed."""
        self.ended.set()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def take(self, text: str, follow_up: bool = False) -> None:
        """Raises what refuses the text. Unless the screen is live, it also waits for the work, and raises its error."""
        if (named := _NAMED.match(text)) and (command := commands.find(named[1])):
            argument = text[named.end() :].strip()
            if argument and not command.argument:
                raise UsageError(f"/{named[1]} takes nothing after it. {_AS_MESSAGE}")
            if self.busy and not command.any_time:
                raise UsageError(f"/{named[1]} cannot run while the agent works. Wait, or stop it with Escape.")
            await command.run(self, argument)
        elif text.startswith("!"):
            await self._run_shell(text)
        elif text.strip():
            await self.send(text, Delivery.FOLLOW_UP if follow_up else Delivery.STEER)

    async def send(self, text: str, delivery: Delivery) -> None:
        # A message that waits for a command reads its files afterwards, since the command may write them.
        said = None if self._must_wait else await self._message(text)
        if said is None or self._must_wait:
            self._held.append((Queued("", delivery, Said(text)), partial(self.send, text, delivery)))
        elif self._turn:
            await self.talk.queue(said, delivery)
        else:
            self._unstored = said
            await self.work(partial(self.talk.send, self.request.saying(said), self.emit), "/retry tries again.")

    @property
    def _must_wait(self) -> bool:
        return not self.talk.running if self._turn else bool(self._shells or self._held)

    async def work(self, run: Step, remedy: str = "") -> None:
        """Set the agent going. At a live screen this returns at once."""
        if not self.screen.live:
            await run()
            return
        self._turn = self._own(self._see_through(run, remedy))
        await asyncio.sleep(0)  # so that it is under way before the next thing entered is looked at

    def emit(self, event: Event) -> None:
        self.screen.event(event)
        self.readings.event(event)

    async def arrive(self, talk: Conversation, remark: str = "", *, fork_of: str = "") -> None:
        """Make this session the one that is talked in."""
        self.seat.move(talk)
        self._unsubscribe()
        self._unsubscribe = talk.subscribe(self._hear)
        earlier = f", resumed after {len(talk.messages)} messages" if talk.messages else ""
        origin = f", forked from {fork_of}" if fork_of else earlier
        self.screen.note(f"{talk.agent.handle}, session {talk.session.key}{origin}. {remark}".rstrip())
        if talk.messages:
            await self.replay()
        if left := await talk.dequeue():
            self.screen.note("Some messages were still queued, and have not been sent.")
            self._offer(left)
        if self.screen.live:
            self.readings.forget()
            await self.readings.read(talk, self.request)
            await self.find_prompts()

    async def replay(self) -> None:
        self.readings.forget()
        if self.screen.live:
            self.screen.replay(await asyncio.to_thread((await self.talk.tree()).branch))

    async def give_back(self) -> bool:
        return self._offer(await self.talk.dequeue())

    async def find_prompts(self) -> dict[str, str]:
        found = await self._with_prompts(Prompts.described)
        self.prompts = {name: description for name, description in found.items() if not commands.find(name)}
        return self.prompts

    async def _message(self, text: str) -> Said:
        if (named := _NAMED.match(text)) and not commands.find(named[1]):
            if said := await self._with_prompts(lambda prompts: prompts.called(text)):
                return said
            if (_WORD if self.screen.live else _PIPED_WORD).fullmatch(named[1]):
                known = [f"/{name}" for name in (*commands.COMMANDS, *await self.find_prompts())]
                near = suggest(f"/{named[1]}", known) or " See /help."
                raise UsageError(f"/{named[1][:80]} is not a command.{near} {_AS_MESSAGE}")
        return await self._with_prompts(lambda prompts: prompts.attached(text))

    async def _with_prompts(self, use: Callable[[Prompts], T]) -> T:
        prompts = Prompts(
            self.services.file.home, self.talk.agent.project, self.seat.flags.folder, not self.screen.live
        )
        found = await asyncio.to_thread(use, prompts)
        for note in prompts.notes:
            self.screen.note(note)
        return found

    async def _run_shell(self, text: str) -> None:
        keep = not text.startswith("!!")
        if not (command := text[1 if keep else 2 :].strip()):
            raise UsageError(f"Write a command after the !, as in `!git status`. {_AS_MESSAGE}")

        def show(event: Event) -> None:
            # Not from what `shell` returns, which waits for a running turn.
            if isinstance(event, ToolResult) and self._aborting:
                self.screen.note(f"Stopped !{one_line(command, 60)}. The agent is not told.")
            elif isinstance(event, ToolResult):
                output = event.output.removeprefix("Error: ") if event.error else event.output
                self.screen.output(command, output, failed=event.error, kept=keep)
            elif not isinstance(event, ToolCall):
                self.screen.event(event)

        run = partial(self.talk.shell, self.request, command, show, keep=keep)
        if not self.screen.live:
            await run()
        elif self._must_wait:
            self._held.append((Queued("", Delivery.FOLLOW_UP, Said(text)), partial(self._run_shell, text)))
        else:
            self._shells.add(self._own(self._see_through(run)))
            await asyncio.sleep(0)

    async def _see_through(self, run: Step, remedy: str = "") -> None:
        task = asyncio.current_task()
        is_turn = task is self._turn
        try:
            await run()
        except Aborted:
            pass  # the screen has had the event, and `_abort` gives the text back
        except Exception as error:
            self._complain(error)
            unstored = [self._unstored] if self._unstored else []
            if remedy and not unstored:
                self.screen.note(remedy)
            self._next(partial(self._recover, unstored) if is_turn else self._return_held)
        finally:
            self._next(self._release)
            if is_turn:
                self._turn = self._unstored = None
            self._shells -= {task}
            self.readings.refresh()
            self.screen.changed()

    async def _recover(self, unstored: list[Said]) -> None:
        self._offer([*unstored, *await self.talk.dequeue()])

    async def _return_held(self) -> None:
        self._offer(())

    async def _release(self) -> None:
        held, self._held = self._held, []
        for item, step in held:
            await self._guarded(step, item.said.text)

    async def _abort(self) -> None:
        if not self.busy:
            return
        had_turn, self._aborting = bool(self._turn), True
        try:
            back = await self.talk.abort()
        finally:
            self._aborting = False
        if not had_turn:
            for waiting in self._shells:  # to store its output, for a turn in another process
                waiting.cancel()
        self._offer(back)

    def _offer(self, back: Iterable[Said]) -> bool:
        texts = [said.shown for said in (*back, *(item.said for item, _ in self._held))]
        self._held.clear()
        if texts:
            self.screen.offer("\n\n".join(texts))
        return bool(texts)

    def _hear(self, news: News) -> None:
        if isinstance(news, Entered):
            self._unstored = None
            self.screen.said(news.said.shown)
            self.screen.changed()

    def _next(self, step: Step, text: str = "") -> None:
        async def in_order() -> None:
            async with self._in_order:
                if not self.ended.is_set():
                    await self._guarded(step, text)

        if not self.ended.is_set():
            self._own(in_order())

    async def _guarded(self, step: Step, text: str) -> None:
        try:
            await step()
        except Exception as error:
            self._complain(error)
            if text:
                self.screen.offer(text)
        self.screen.changed()

    def _complain(self, error: Exception) -> None:
        known = isinstance(error, PepeError | OSError)
        self.screen.error(self.services.secrets.mask(str(error) if known else f"Internal error: {error!r}"))

    def _own(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
