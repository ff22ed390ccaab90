"""Handing each accepted message to its conversation. Of a home's servers, one has the lead and does this."""

import asyncio
import json
import logging
import sys
import time
from collections import Counter
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pepe.protocol.errors import PepeError
from pepe.supervisor.channels import commands
from pepe.supervisor.channels.desk import Desk
from pepe.supervisor.channels.heartbeat import Heartbeat, Pulse
from pepe.supervisor.channels.host import Arrival, Office
from pepe.supervisor.channels.polling import Pollers
from pepe.supervisor.channels.prompts import Prompts
from pepe.supervisor.config.view import Channel, Config
from pepe.supervisor.delivery.courier import Courier
from pepe.supervisor.delivery.results import LEAD
from pepe.supervisor.platforms.messages import Incoming
from pepe.supervisor.store.database import StoreError
from pepe.supervisor.store.leases import Leases
from pepe.supervisor.store.outbox import Outbox
from pepe.workers.background import Background
from pepe.workers.waiting import rest

LOOK_SECONDS = 0.25
REMEMBERED_SECONDS = 8 * 86_400
"""How long a repeat is known for one. WhatsApp repeats for seven days."""
AFTER_A_FAULT_SECONDS = 5
_TIDY_SECONDS = 3600
_FIRST_TIDY_SECONDS = 60
"""Schedules, watches and graphs first note what was sent for them while no server ran."""
_LAST_POST_SECONDS = 3
_BATCH = 200

log = logging.getLogger("pepe.server")


@dataclass
class _Line:
    """`held` keeps a conversation's commands in order, and what follows them behind them."""

    desk: Desk
    held: asyncio.Lock = field(default_factory=asyncio.Lock)
    pending: set[int] = field(default_factory=set)
    running: bool = False


class Switchboard:
    def __init__(self, office: Office) -> None:
        self._office = office
        self._prompts = Prompts()
        self._courier = Courier(office.services, office.adapters, office.host.sent)
        self._pollers = Pollers(office)
        self._tasks = Background()
        self._lines: dict[tuple[str, str], _Line] = {}
        self._users: Counter[tuple[str, str]] = Counter()
        self._commands: set[str] = set()
        self._followed: Config | None = None
        self._leads = False
        self._seen = 0
        self._again_at: float | None = None

    async def run(self) -> None:
        """Until it is cancelled. Turns are the host's, which has ended them by then."""
        try:
            while True:
                self._office.stirred.clear()
                seconds = await self._guarded_look()
                await rest(self._office.stirred, seconds)
        finally:
            for part in (self._pollers, self._tasks, self._courier):
                await part.close()
            if self._leads:
                with suppress(StoreError):
                    await Leases(self._office.services.database).release(LEAD, self._office.services.presence.id)

    async def last_post(self) -> None:
        """Give the last replies a moment to go out. What is left goes after the next start."""
        with suppress(TimeoutError, StoreError):
            async with asyncio.timeout(_LAST_POST_SECONDS):
                while self._leads and self._courier.look():
                    pass
                await self._courier.at_rest()

    async def _guarded_look(self) -> float:
        try:
            return 0 if await self._look() else LOOK_SECONDS
        except Exception as error:
            _report(error)
            return AFTER_A_FAULT_SECONDS

    async def _look(self) -> bool:
        """True if there may be more."""
        office, config = self._office, self._office.config
        if not (self._leads or await self._take_the_lead()):
            return False
        if config is not self._followed:
            self._followed = config
            office.services.secrets.learn_from(config)
            self._pollers.follow(config)
            self._courier.settings_changed()
            await office.adapters.sweep(config)
        if self._again_at and self._again_at <= time.monotonic():
            self._seen, self._again_at = 0, None
        # What a restart has cut off comes in one go, since a conversation has to see all of its own.
        rows = office.inbox.waiting_after(self._seen, _BATCH if self._seen else sys.maxsize)
        for row in rows:
            self._seen, message = row.number, Incoming.from_json(json.loads(row.message))
            self._put_through(Arrival(row.number, row.id, row.channel_id, message, row.attempts, row.attempts > 0))
        return self._courier.look() or len(rows) == _BATCH

    async def _take_the_lead(self) -> bool:
        services = self._office.services
        if not (self._office.config.channels or self._office.inbox.waiting_after(0, 1)):
            return False
        leases, presence = Leases(services.database), services.presence
        holder = leases.holder(LEAD)
        if holder is None or not await asyncio.to_thread(presence.is_here, holder):
            self._leads = await leases.take(LEAD, presence.id, seen=holder)
        if self._leads:
            self._tasks.start(self._keep_tidy())
            self._tasks.start(Heartbeat(self._office, self._offer).run())
        return self._leads

    def _put_through(self, arrival: Arrival) -> None:
        """Commands and clicks pass the queue, or a click would wait behind the turn that waits for it."""
        if arrival.id in self._commands:
            return None
        office, message = self._office, arrival.message
        key, channel = (arrival.channel_id, message.conversation), office.config.channel_by_id(arrival.channel_id)
        line = self._lines.get(key) or self._lines.setdefault(key, _Line(Desk(office, self._prompts, *key)))
        if line.desk.knows(arrival):
            return None
        if channel and channel.entry.enabled and channel.lets_in(message.sender, message.address.chat):
            if (found := commands.read(channel, message)) and not found.command.waits:
                call = commands.Call(office, self._prompts, channel, arrival, line.desk, found.words)
                line.pending.add(arrival.number)
                return self._start(key, self._command(line, call, found.command), arrival)
            if not found and self._prompts.hear(channel, message):
                return self._start(key, _awaited(office.answer(channel, [arrival])), arrival)
        line.desk.add(arrival)
        if not line.running:
            line.running = True
            self._start(key, self._converse(key, line))
        return None

    def _offer(self, channel: Channel, conversation: str, pulse: Pulse) -> None:
        key, host = (channel.id, conversation), self._office.host
        if key not in self._lines and host.has_room(channel.project):
            line = self._lines[key] = _Line(Desk(self._office, self._prompts, *key), running=True)
            line.desk.give_way_to(host.start(channel.project, pulse()))
            self._start(key, self._converse(key, line))

    async def _command(self, line: _Line, call: commands.Call, command: commands.Command) -> None:
        async with line.held:
            line.pending.discard(call.arrival.number)
            await commands.carry_out(call, command)

    async def _converse(self, key: tuple[str, str], line: _Line) -> None:
        try:
            await line.desk.run(line.held, line.pending)
        except Exception:
            line.desk = Desk(self._office, self._prompts, *key)
            raise
        finally:
            line.running = False

    def _start(self, key: tuple[str, str], work: Coroutine[Any, Any, None], command: Arrival | None = None) -> None:
        async def guarded() -> None:
            try:
                await work
            except Exception as error:
                _report(error)
                self._again_at = time.monotonic() + AFTER_A_FAULT_SECONDS  # what it left is in the inbox still

        def ended(task: object) -> None:
            work.close()
            self._commands.discard(command.id if command else "")
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key], self._lines[key]

        self._commands.update([command.id] if command else [])
        self._users[key] += 1
        self._tasks.start(guarded()).add_done_callback(ended)

    async def _keep_tidy(self) -> None:
        inbox, outbox = self._office.inbox, Outbox(self._office.services.database)
        await asyncio.sleep(_FIRST_TIDY_SECONDS)
        while True:
            for forget in (inbox.forget_answered, outbox.forget_settled):
                with suppress(StoreError):
                    while await forget(time.time() - REMEMBERED_SECONDS, _BATCH):
                        pass
            await asyncio.sleep(_TIDY_SECONDS)


async def _awaited(stored: "asyncio.Future[None]") -> None:
    await stored


def _report(error: Exception) -> None:
    if isinstance(error, PepeError):
        log.error("channels are held up", extra={"detail": str(error)})
    else:
        log.error("internal error", exc_info=error)
