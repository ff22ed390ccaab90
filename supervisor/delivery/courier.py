"""Sending what is in the outbox: in order for each chat, piece by piece, and with the only retries that there are."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pepe.protocol.errors import PepeError
from pepe.protocol.text import one_line
from pepe.sandbox.tasks import to_the_end
from pepe.supervisor.config.view import Channel
from pepe.supervisor.delivery import letters
from pepe.supervisor.platforms.adapter import Adapter
from pepe.supervisor.platforms.errors import TryAgain, Unauthorized
from pepe.supervisor.platforms.messages import Address
from pepe.supervisor.platforms.providers import Adapters
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.database import StoreError
from pepe.supervisor.store.outbox import Outbox, Posted, State
from pepe.workers.background import Background
from pepe.workers.waiting import backoff, rest

FIRST_WAIT_SECONDS = 1.0
LONGEST_WAIT_SECONDS = 300
LOOK_SECONDS = 0.25
MOST_UNSURE = 3
"""A piece that may have arrived is sent this often at most."""
_NOT_AGAIN = "It may have arrived, so it is not sent again."
_AFTER_A_FAULT_SECONDS = 5
_REST_SECONDS = 0.01
_BATCH = 500

Count = Callable[[Channel, str], None]
log = logging.getLogger("pepe.server")


def uncounted(channel: Channel, outcome: str) -> None:
    pass


class Courier:
    """Any process may have one. A message is claimed in the store for as long as it is being sent."""

    def __init__(self, services: Services, adapters: Adapters, count: Count = uncounted) -> None:
        self._services = services
        self._adapters = adapters
        self._count = count
        self._outbox = Outbox(services.database)
        self._tasks = Background()
        self._lanes: dict[tuple[str, str], asyncio.Event] = {}
        self._resting: set[tuple[str, str]] = set()
        self._free_at: dict[str, float] = {}
        self._refused: dict[tuple[str, str], dict[str, str]] = {}
        """By chat: the settings under which the channel's credentials were last refused."""
        self._seen = 0

    def look(self) -> bool:
        """Take up what has been queued since the last look. True if there may be more."""
        found = self._outbox.queued_after(self._seen, _BATCH)
        for number, channel_id, chat in found:
            self._seen = number
            self.take_up(channel_id, chat)
        return len(found) == _BATCH

    def take_up(self, channel_id: str, chat: str) -> None:
        if (channel_id, chat) not in self._lanes:
            self._lanes[channel_id, chat] = asyncio.Event()
            self._tasks.start(self._work(channel_id, chat))

    def settings_changed(self) -> None:
        for stirred in self._lanes.values():
            stirred.set()

    async def at_rest(self) -> None:
        """Returns once every chat is done, or waits for a later attempt."""
        while self._lanes.keys() - self._resting:  # noqa: ASYNC110
            await asyncio.sleep(_REST_SECONDS)

    async def close(self) -> None:
        await self._tasks.close()

    async def _work(self, channel_id: str, chat: str) -> None:
        stirred = self._lanes[channel_id, chat]
        try:
            while True:
                stirred.clear()
                try:
                    if (head := self._outbox.head(channel_id, chat)) is None:
                        return
                    seconds = await self._alone(head)
                except StoreError as error:
                    log.error("channels are held up", extra={"detail": str(error)})
                    seconds = _AFTER_A_FAULT_SECONDS
                if seconds:
                    self._resting.add((channel_id, chat))
                    await rest(stirred, seconds)
                    self._resting.discard((channel_id, chat))
        finally:
            del self._lanes[channel_id, chat]
            self._refused.pop((channel_id, chat), None)

    async def _alone(self, row: Posted) -> float:
        """The store tells processes apart, and this the couriers of one process."""
        if row.id in (claims := self._services.claims):
            return LOOK_SECONDS
        claims.add(row.id)
        try:
            return await self._attempt(row)
        finally:
            claims.discard(row.id)

    async def _attempt(self, row: Posted) -> float:
        """Returns the seconds until the chat is looked at again."""
        presence, now = self._services.presence, time.time()
        if row.owner not in (None, presence.id) and await asyncio.to_thread(presence.is_here, row.owner or ""):
            return LOOK_SECONDS
        channel = self._services.file.current().channel_by_id(row.channel_id)
        if channel is None or now >= row.expires_at:
            cause = "Its channel was removed." if channel is None else f"It was given up. {row.error or ''}"
            await self._settle(channel, row, replace(row, state=State.FAILED, error=cause.strip()))
            return 0
        mended = self._refused.get((row.channel_id, row.chat), channel.entry.config) != channel.entry.config
        if not channel.entry.enabled or (row.next_at > now and not mended):
            return min(row.expires_at, row.next_at if channel.entry.enabled else row.expires_at) - now
        self._refused.pop((row.channel_id, row.chat), None)
        # An owner that has died may have sent the piece.
        if (unsure := row.unsure + (row.owner is not None)) >= MOST_UNSURE:
            cause = f"It was cut off. {_NOT_AGAIN}"
            await self._settle(channel, row, replace(row, state=State.FAILED, unsure=unsure, error=cause))
            return 0
        return await self._send(channel, row, replace(row, owner=presence.id, unsure=unsure))

    async def _send(self, channel: Channel, seen: Posted, row: Posted) -> float:
        pause, in_flight = 0.0, False
        try:
            if not await to_the_end(self._outbox.update(seen, row)):
                return 0
            adapter = self._adapters.of(channel)
            address, pieces = await asyncio.to_thread(self._pieces, adapter, row)
            for at in range(row.pieces_sent, len(pieces)):
                await asyncio.sleep(pause)
                await self._wait_for_a_turn(channel, adapter)
                in_flight = True
                await adapter.send(address, pieces[at], letters.id_of(row.id, at))
                in_flight, pause = False, adapter.pause(address)
                if at + 1 < len(pieces):
                    seen, row = row, replace(row, pieces_sent=at + 1, attempts=0, unsure=0, error=None)
                    await to_the_end(self._outbox.update(seen, row))
        except StoreError:
            raise
        except asyncio.CancelledError:
            with suppress(StoreError):
                await to_the_end(self._outbox.update(row, replace(row, owner=None, unsure=row.unsure + in_flight)))
            raise
        except Exception as error:
            if isinstance(error, Unauthorized):
                self._refused[row.channel_id, row.chat] = channel.entry.config
            await self._settle(channel, row, self._after(row, error))
        else:
            await self._settle(channel, row, replace(row, state=State.SENT, pieces_sent=len(pieces), error=None))
        await asyncio.sleep(pause)
        return 0

    def _pieces(self, adapter: Adapter, row: Posted) -> tuple[Address, Sequence[Any]]:
        content = self._outbox.content(row.id)
        assert content
        address, message = letters.read(row.chat, *content)
        return address, adapter.pieces(address, message)

    async def _wait_for_a_turn(self, channel: Channel, adapter: Adapter) -> None:
        if adapter.sends_a_second:
            now = time.monotonic()
            turn = max(now, self._free_at.get(channel.id, 0))
            self._free_at[channel.id] = turn + 1 / adapter.sends_a_second
            await asyncio.sleep(turn - now)

    def _after(self, row: Posted, error: Exception) -> Posted:
        if not isinstance(error, PepeError):
            log.error("internal error", exc_info=error)
        cause = str(error) if isinstance(error, PepeError) else f"Internal error ({type(error).__name__})."
        row = replace(row, attempts=row.attempts + 1, error=one_line(self._services.secrets.mask(cause), 500))
        if not isinstance(error, TryAgain):
            return replace(row, state=State.FAILED)
        if error.unsure and row.unsure + 1 >= MOST_UNSURE:
            return replace(row, state=State.FAILED, error=f"{row.error} {_NOT_AGAIN}")
        longest = backoff(row.attempts - 1, FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS)
        wait = max(error.after or 0, longest * random.uniform(0.8, 1))
        return replace(row, unsure=row.unsure + error.unsure, next_at=time.time() + wait)

    async def _settle(self, channel: Channel | None, seen: Posted, now: Posted) -> None:
        if await to_the_end(self._outbox.update(seen, replace(now, owner=None))) and channel:
            self._count(channel, "retried" if now.state == State.QUEUED else now.state)
            if now.state == State.FAILED or (now.state == State.QUEUED and now.attempts == 1):
                said = {"project": channel.project.name, "channel": channel.name, "detail": now.error}
                log.warning("message not sent", extra={**said, "outcome": now.state})
