"""What a supervisor that stays up does unasked: it follows the config and the plugins, and times its own loop.

A turn needs none of this, since it looks at the files itself.
"""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import islice

from pepe.protocol.errors import ConfigError, PepeError
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.view import Agent, Config, Scope
from pepe.supervisor.plugins.monitor import OK
from pepe.supervisor.server.monitoring import logs
from pepe.supervisor.server.monitoring.reports import Monitoring
from pepe.supervisor.slots.choice import choose
from pepe.supervisor.slots.occupancy import slots_used_with
from pepe.supervisor.slots.services import Services
from pepe.supervisor.tools.registry import listed_by
from pepe.workers.background import Background

LOOK_SECONDS = 1.0
_TICK_SECONDS = 0.1

log = logging.getLogger("pepe.server")


class Upkeep:
    """It starts when made, and becomes the supervisor's monitor."""

    def __init__(self, services: Services) -> None:
        self.monitoring = services.plugins.health.monitor = Monitoring(services)
        self._background = Background()
        keeper = _Keeper(services, self.monitoring)
        self._background.start(_time_the_loop(self.monitoring))
        # Apart, since a look at a plugin can wait for a secret's command.
        self._background.start(_repeat(keeper.follow_config))
        self._background.start(_repeat(keeper.follow_plugins))

    async def close(self) -> None:
        await self._background.close()
        self.monitoring.scraper.shutdown(wait=False)


async def _repeat(look: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await look()
        except Exception:
            log.exception("internal error")
        await asyncio.sleep(LOOK_SECONDS)


async def _time_the_loop(monitoring: Monitoring) -> None:
    loop = asyncio.get_running_loop()
    while True:
        due = loop.time() + _TICK_SECONDS
        await asyncio.sleep(_TICK_SECONDS)
        monitoring.instruments.lag_seconds.observe(max(loop.time() - due, 0))


class _Keeper:
    def __init__(self, services: Services, monitoring: Monitoring) -> None:
        self._services = services
        self._monitoring = monitoring
        self._stamp = self._read_stamp()
        self._first = services.file.current().document.server
        self._pinned_in: Config | None = None
        self._pins: dict[tuple[str, str], Agent] = {}
        self._warmed: dict[tuple[str, str], str] = {}
        logs.adjust(self._first.log_level, services.secrets.mask)
        monitoring.instruments.config_valid.set(1)
        for outcome in (OK, "error"):
            monitoring.instruments.reloads.labels(outcome)

    async def follow_config(self) -> None:
        if (stamp := self._read_stamp()) == self._stamp:
            return
        self._stamp, services, instruments = stamp, self._services, self._monitoring.instruments
        fault = await asyncio.to_thread(self._fault) if stamp else f"{services.file.home.config} is gone."
        config = services.file.current()
        services.secrets.learn_from(config)
        logs.adjust((server := config.document.server).log_level, services.secrets.mask)
        self._monitoring.forget_removed(config)
        instruments.reloads.labels("error" if fault else OK).inc()
        instruments.config_valid.set(not fault)
        if fault:
            log.error("config is broken", extra={"detail": fault})
            return
        log.info("config reloaded")
        if (server.host, server.port) != (self._first.host, self._first.port):
            log.warning("restart needed", extra={"detail": "server.host and server.port are read only at the start."})

    async def follow_plugins(self) -> None:
        plugins, config = self._services.plugins, self._services.file.current()
        outdated = await plugins.retire_outdated()
        if config is not self._pinned_in:
            self._pinned_in, self._pins = config, await asyncio.to_thread(_pins, config)
        # Half of the places stay free for the tenants who do call.
        most = config.document.workers.max_total // 2
        before, self._warmed = self._warmed, {}
        for key, agent in islice(self._pins.items(), most):
            self._warmed[key] = await plugins.specs.revision_now(*key)
            if (self._warmed[key] != before.get(key) or key in outdated) and len(plugins.workers) < most:
                with suppress(PepeError):  # the first call meets it again, and reports it
                    await plugins.warm(key[0], agent)

    def _fault(self) -> str | None:
        try:
            ConfigFile(self._services.file.home).written()
        except ConfigError as error:
            return str(error)
        return None

    def _read_stamp(self) -> tuple[int, ...]:
        try:
            status = os.stat(self._services.file.home.config)
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _pins(config: Config) -> dict[tuple[str, str], Agent]:
    """For each occupant and project id, the first agent that can use it."""
    pins: dict[tuple[str, str], Agent] = {}
    for agent in config.answering:
        for slot in slots_used_with(listed_by(agent)):
            if plugin := choose(config, Scope.of(agent), slot).plugin:
                pins.setdefault((plugin, agent.project.id), agent)
    return pins
