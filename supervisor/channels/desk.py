"""One conversation: its messages in order, one turn at a time, and going on after a restart."""

import asyncio
import logging
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace

from pepe.protocol.errors import PepeError
from pepe.protocol.events import Done, Event
from pepe.protocol.text import reminder
from pepe.supervisor.channels import commands, hearing
from pepe.supervisor.channels.host import Arrival, Office, agent_of, named
from pepe.supervisor.channels.prompts import Prompts
from pepe.supervisor.config.view import Channel, Project
from pepe.supervisor.models.errors import ContextOverflow, InputRejected
from pepe.supervisor.platforms.errors import PlatformError
from pepe.supervisor.platforms.messages import Incoming, Outgoing
from pepe.supervisor.sessions.aborting import Aborted
from pepe.supervisor.sessions.audience import Entered, News
from pepe.supervisor.sessions.marks import RECEIPT
from pepe.supervisor.sessions.queue import Delivery
from pepe.supervisor.sessions.said import Said
from pepe.supervisor.store.database import StoreError
from pepe.supervisor.turn.conversation import Conversation, open_session
from pepe.supervisor.turn.request import TurnRequest
from pepe.supervisor.usage.terms import CapReached

MOST_ATTEMPTS = 3
"""A message that was being answered when this many processes died is not tried again."""
FAILED = "Sorry, I could not answer that. Please try again."
CAPPED = "Sorry, I cannot answer any more messages for now."
_APOLOGIES = (
    (CapReached, CAPPED),
    (InputRejected, "Sorry, I cannot take that in. If it was a picture, please describe it."),
    (ContextOverflow, "Sorry, that is too long for me. Please shorten it, or start anew with /new."),
)
_UNDELIVERED = reminder("Your last reply did not reach the user. Give it again in full, and do not mention this.")

log = logging.getLogger("pepe.server")


@dataclass
class _Turn:
    """`handed` are the messages that the session has been given, and `entered` those that the next reply is for."""

    channel: Channel
    talk: Conversation
    sender: str
    handed: list[Arrival]
    entered: list[Arrival]
    task: "asyncio.Task[None]"
    steerable: bool
    writes: "list[asyncio.Future[None]]" = field(default_factory=list)


class Desk:
    def __init__(self, office: Office, prompts: Prompts, channel_id: str, conversation: str) -> None:
        self._office = office
        self._prompts = prompts
        self._channel_id = channel_id
        self._conversation = conversation
        self._waiting: list[Arrival] = []
        self._turn: _Turn | None = None
        self._pulse: asyncio.Task[None] | None = None
        self._busy = asyncio.Lock()
        self._stirred = asyncio.Event()
        self._known: set[str] = set()

    @property
    def idle(self) -> bool:
        return not (self._waiting or self._turn or self._pulse)

    def knows(self, arrival: Arrival) -> bool:
        return arrival.id in self._known

    def add(self, arrival: Arrival) -> None:
        self._known.add(arrival.id)
        self._waiting.append(arrival)
        self._stirred.set()

    def give_way_to(self, pulse: "asyncio.Task[None]") -> None:
        """Messages wait for it. Were they to steer it, their answer could be thrown away with it."""
        self._pulse = pulse
        pulse.add_done_callback(lambda _: self._stirred.set())

    async def session(self, channel: Channel) -> Conversation:
        agent, key = agent_of(self._office.config, channel), hearing.session_key(channel, self._conversation)
        return await open_session(self._office.services, agent, key)

    async def stop(self, by: Arrival, *, anyones: bool) -> bool:
        """Ends the turn, and drops what came before `by` and waits. Whether there was any of either."""

        def theirs(arrival: Arrival) -> bool:
            return arrival.number < by.number and (anyones or arrival.message.sender == by.message.sender)

        async with self._busy:
            if self._pulse and anyones and self._pulse.cancel():
                await asyncio.wait([self._pulse])
            if stopped := bool(self._turn and any(map(theirs, self._turn.handed))):
                assert self._turn
                await self._turn.talk.abort()
                await self._wrap_up()
            dropped = list(filter(theirs, self._waiting))
            self._waiting = [arrival for arrival in self._waiting if not theirs(arrival)]
            await self._office.answer(self._office.config.channel_by_id(self._channel_id), dropped)
            self._stirred.set()
        return stopped or bool(dropped)

    async def run(self, held: "asyncio.Lock", pending: Collection[int]) -> None:
        """Until it is idle. A command at work locks `held`. What came after one of the `pending` waits for it."""
        try:
            while not self.idle:
                self._stirred.clear()
                async with held, self._busy:
                    then = await self._step(min(pending, default=None))
                if isinstance(then, Project):
                    await self._office.room_in(then)
                else:
                    await (asyncio.sleep(0) if then else self._stirred.wait())
        except Exception:
            # The next desk goes on from the inbox, and must not find the turn running.
            if task := self._turn.task if self._turn else self._pulse:
                task.cancel()
                await asyncio.wait([task])
            raise

    async def _step(self, command: int | None) -> bool | Project:
        """Whether there may be more to do without news, or the project that has no room for a turn."""
        turn, channel = self._turn, self._office.config.channel_by_id(self._channel_id)
        if self._pulse and not self._pulse.done():
            return False
        self._pulse = None
        ready = [arrival for arrival in self._waiting if command is None or arrival.number < command]
        if turn and turn.task.done():
            await self._wrap_up()
        elif not ready:
            return not turn or bool(self._waiting)
        elif turn:
            # Another sender's message gets a turn of its own: plugins are told whose turn it is.
            own = next((arrival for arrival in ready if arrival.message.sender == turn.sender), None)
            if own is None or not turn.steerable or commands.read(turn.channel, own.message):
                return len(ready) < len(self._waiting)
            await self._take(channel, own)
        elif channel is None or self._office.host.has_room(channel.project):
            # A turn that was cut off goes on first: the session ends with it.
            await self._take(channel, next((arrival for arrival in ready if arrival.attempts), ready[0]))
        else:
            return channel.project
        return True

    async def _take(self, channel: Channel | None, arrival: Arrival) -> None:
        message = arrival.message
        self._waiting.remove(arrival)
        try:
            if not (channel and channel.entry.enabled and channel.lets_in(message.sender, message.address.chat)):
                await self._office.answer(None, [arrival])
            elif found := commands.read(channel, message):
                call = commands.Call(self._office, self._prompts, channel, arrival, self, found.words)
                await commands.carry_out(call, found.command)
            elif self._turn:
                await self._steer(self._turn, channel, arrival)
            else:
                await self._begin(channel, arrival)
        except StoreError:
            raise
        except Exception as error:
            assert channel
            unforeseen = None if isinstance(error, PepeError) else error
            said = {**named(channel), "error": type(error).__name__}
            log.error("message not answered", extra=said, exc_info=unforeseen)
            await self._office.answer(channel, [arrival], _apology(channel, message, error))

    async def _begin(self, channel: Channel, arrival: Arrival) -> None:
        # The task is there before the first wait, or every conversation would see the same room.
        prepared: asyncio.Future[tuple[_Turn, TurnRequest] | None] = asyncio.Future()
        task, found = self._office.host.start(channel.project, self._work(prepared)), None
        task.add_done_callback(lambda _: self._stirred.set())
        try:
            found = await self._prepare(channel, arrival, task)
        finally:
            if not prepared.cancelled():
                prepared.set_result(found)
        self._turn = found[0] if found else None
        await asyncio.sleep(0)  # now the session knows that it runs

    async def _prepare(
        self, channel: Channel, arrival: Arrival, task: "asyncio.Task[None]"
    ) -> tuple[_Turn, TurnRequest] | None:
        talk = await self.session(channel)
        if any(queued.said.receipt for queued in talk.queued()):
            for said in await talk.dequeue():
                if said.receipt is None:  # ours are in the inbox still, or were stopped
                    await talk.queue(said, Delivery.FOLLOW_UP)
        request = hearing.request_for(self._office, self._prompts, channel, arrival.message)
        cut_off = self._cut_off(talk, arrival) if arrival.attempts else []
        if arrival.attempts >= MOST_ATTEMPTS:
            log.error("message not answered", extra={**named(channel), "error": "KeepsDying"})
            await self._office.answer(channel, cut_off or [arrival], Outgoing(FAILED))
            return None
        await self._office.inbox.begin(arrival.id, arrival.attempts + 1)
        if not cut_off:
            if self._is_stale(channel, talk):
                await talk.start_afresh()
            request = request.saying(await hearing.heard(self._office, channel, talk.agent, arrival))
        elif talk.messages[-1]["role"] == "assistant" and not talk.messages[-1].get("tool_calls"):
            request = replace(request.saying(Said(_UNDELIVERED)), only_tools=())
        if cut_off or arrival.counted:
            request = replace(request, from_customer=False)
        handed, has_tools = cut_off or [arrival], request.only_tools != ()
        return _Turn(channel, talk, arrival.message.sender, handed, list(cut_off), task, steerable=has_tools), request

    def _cut_off(self, talk: Conversation, first: Arrival) -> list[Arrival]:
        """Those that were in the conversation, unanswered, when their process ended."""
        begun = [first, *(arrival for arrival in self._waiting if arrival.attempts)]
        receipts = {message.get(RECEIPT) for message in talk.messages}
        # Compaction may have taken the earlier ones, but never the last.
        while begun and begun[-1].id not in receipts:
            begun.pop()
        self._waiting = [arrival for arrival in self._waiting if arrival not in begun]
        return begun

    def _is_stale(self, channel: Channel, talk: Conversation) -> bool:
        if not (context := talk.journal.context):
            return False
        minutes = channel.entry.session_ttl_min
        return channel.entry.ephemeral or bool(minutes and time.time() - context[-1].at > minutes * 60)

    async def _steer(self, turn: _Turn, channel: Channel, arrival: Arrival) -> None:
        office = self._office
        await office.inbox.begin(arrival.id, 1)
        said = await hearing.heard(office, channel, turn.talk.agent, arrival)
        if not (arrival.counted or channel.is_approver(turn.sender)):
            await office.services.accounts.admit(office.config, turn.talk.agent, from_customer=True, run_id=arrival.id)
            arrival.counted = True
        if turn.talk.running:
            turn.handed.append(arrival)
            await turn.talk.queue(said, Delivery.STEER)
        else:
            self._waiting.insert(0, arrival)
            await self._wrap_up()

    async def _work(self, prepared: "asyncio.Future[tuple[_Turn, TurnRequest] | None]") -> None:
        if (found := await prepared) is None:
            return
        turn, request = found

        def hear(news: News) -> None:
            if isinstance(news, Entered):
                turn.entered += [arrival for arrival in turn.handed if arrival.id == news.said.receipt]

        def follow(event: Event) -> None:
            if isinstance(event, Done):
                self._answer(turn, turn.entered, Outgoing(event.content, markdown=True))

        unsubscribe = turn.talk.subscribe(hear)
        typing = self._office.errands.start(self._keep_typing(turn.channel, turn.handed[-1].message))
        try:
            await (turn.talk.send if request.prompt or request.images else turn.talk.retry)(request, follow)
        finally:
            typing.cancel()
            unsubscribe()

    def _answer(self, turn: _Turn, arrivals: list[Arrival], reply: Outgoing | None) -> None:
        turn.writes.append(self._office.answer(turn.channel, arrivals, reply))
        turn.handed, turn.entered = [arrival for arrival in turn.handed if arrival not in arrivals], []

    async def _wrap_up(self) -> None:
        turn = self._turn
        assert turn
        await asyncio.wait([turn.task])
        if turn.task.cancelled():  # the server is stopping, and the next one goes on from the inbox
            raise asyncio.CancelledError
        error = turn.task.exception()
        if isinstance(error, StoreError):
            raise error
        if turn.handed:
            await turn.talk.dequeue()
            lost = turn.handed if isinstance(error, Aborted) else turn.entered or turn.handed[:1]
            told = error and not isinstance(error, Aborted)
            channel = self._office.config.channel_by_id(self._channel_id) or turn.channel
            self._answer(turn, lost, _apology(channel, lost[-1].message, error) if error and told else None)
        self._waiting[:0], self._turn = turn.handed, None
        await asyncio.gather(*turn.writes)

    async def _keep_typing(self, channel: Channel, message: Incoming) -> None:
        adapter = self._office.adapters.of(channel)
        while adapter.typing_seconds:
            with suppress(PlatformError):
                await adapter.typing(message)
            await asyncio.sleep(adapter.typing_seconds)


def _apology(channel: Channel, message: Incoming, error: BaseException) -> Outgoing:
    """The error's own words name paths, providers and amounts, so only an approver gets them, and in private."""
    if isinstance(error, PepeError) and message.direct and channel.is_approver(message.sender):
        return Outgoing(f"The turn failed. {error}")
    return Outgoing(next((text for kind, text in _APOLOGIES if isinstance(error, kind)), FAILED))
