"""Fetching the messages of channels that have no webhook."""

import asyncio
import logging

from pepe.protocol.errors import PepeError
from pepe.protocol.text import one_line
from pepe.supervisor.channels import commands, intake
from pepe.supervisor.channels.host import Office, named
from pepe.supervisor.config.view import Channel, Config
from pepe.supervisor.platforms.errors import TryAgain, Unauthorized
from pepe.supervisor.platforms.providers import adapter_type
from pepe.supervisor.store.database import StoreError
from pepe.supervisor.store.inbox import Poll
from pepe.workers.background import Background
from pepe.workers.waiting import backoff

FIRST_WAIT_SECONDS = 1.0
LONGEST_WAIT_SECONDS = 30
REFUSED_WAIT_SECONDS = 300

log = logging.getLogger("pepe.server")


class Pollers:
    """A poll never waits for a turn: it stores what it gets, and asks again."""

    def __init__(self, office: Office) -> None:
        self._office = office
        self._tasks = Background()
        self._running: dict[str, tuple[object, asyncio.Task[None]]] = {}

    def follow(self, config: Config) -> None:
        polled = (one for one in config.channels if one.entry.enabled and adapter_type(one.provider).polls)
        wanted = {one.id: (one.provider, one.entry.config, one.entry.commands) for one in polled}
        for channel_id, (terms, task) in list(self._running.items()):
            if wanted.get(channel_id) != terms:
                task.cancel()
                del self._running[channel_id]
        for channel_id in wanted.keys() - self._running.keys():
            self._running[channel_id] = wanted[channel_id], self._tasks.start(self._keep_polling(channel_id))

    async def close(self) -> None:
        await self._tasks.close()

    async def _keep_polling(self, channel_id: str) -> None:
        failures = 0
        if channel := self._office.config.channel_by_id(channel_id):
            self._office.try_to(self._office.adapters.of(channel).list_commands(commands.menu(channel)))
        while channel := self._office.config.channel_by_id(channel_id):
            try:
                await self._poll(channel)
                failures = 0
            except Exception as error:
                await self._report(channel, error, first=not failures)
                wait = backoff(failures, FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS)
                asked = error.after if isinstance(error, TryAgain) else None
                failures += 1
                await asyncio.sleep(REFUSED_WAIT_SECONDS if isinstance(error, Unauthorized) else asked or wait)

    async def _poll(self, channel: Channel) -> None:
        office = self._office
        before = office.inbox.poll(channel.id)
        messages, cursor = await office.adapters.of(channel).poll(before.cursor)
        # Who is allowed may have changed while the poll was open.
        if (now := office.config.channel_by_id(channel.id)) and (messages or Poll(cursor) != before):
            await intake.accept(office, now, messages, Poll(cursor))

    async def _report(self, channel: Channel, error: Exception, *, first: bool) -> None:
        office, foreseen = self._office, isinstance(error, PepeError)
        trouble = one_line(office.services.secrets.mask(str(error)), 500) if foreseen else "Internal error."
        if first:
            log.warning(
                "polling failed", extra={**named(channel), "detail": trouble}, exc_info=None if foreseen else error
            )
        try:
            if (before := office.inbox.poll(channel.id)).trouble != trouble:
                await intake.accept(office, channel, [], Poll(before.cursor, trouble))
        except StoreError:
            return  # the next poll meets it too
