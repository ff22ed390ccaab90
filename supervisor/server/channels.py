"""Channels under `pepe serve`: their turns are the server's, and so are their metrics."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pepe.supervisor.channels.host import Office
from pepe.supervisor.channels.switchboard import Switchboard
from pepe.supervisor.config.view import Channel
from pepe.supervisor.platforms.providers import Adapters
from pepe.supervisor.server.hosting import Hosting
from pepe.supervisor.server.monitoring.reports import Monitoring
from pepe.supervisor.server.site import Site
from pepe.workers.background import Background


@asynccontextmanager
async def keeping_channels(site: Site, monitoring: Monitoring) -> AsyncIterator[Office]:
    """They work on while the server drains: a turn may wait for a click, and its reply has to go out."""
    office, tasks = Office(site.services, _Host(site, monitoring), Adapters(site.services)), Background()
    switchboard = Switchboard(office)
    tasks.start(switchboard.run())
    try:
        yield office
    finally:
        try:
            await switchboard.last_post()
        finally:
            for part in (tasks, office.errands, office.adapters):
                await part.close()


class _Host(Hosting):
    def __init__(self, site: Site, monitoring: Monitoring) -> None:
        super().__init__(site)
        self._monitoring = monitoring

    def received(self, channel: Channel, outcome: str) -> None:
        self._monitoring.instruments.channel_received.labels(*self._labels(channel), outcome).inc()

    def sent(self, channel: Channel, outcome: str) -> None:
        self._monitoring.instruments.channel_sent.labels(*self._labels(channel), outcome).inc()

    def _labels(self, channel: Channel) -> tuple[str, str, str]:
        return self._monitoring.tenant(channel.project.id), channel.provider, channel.name
