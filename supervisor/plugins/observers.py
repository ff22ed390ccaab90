"""Handing events to the plugins that observe them. A turn only queues; it never waits for one."""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from pepe.protocol.events import Emit, Event
from pepe.protocol.failures import PluginFailure, Reason
from pepe.supervisor.plugins.calls import Plugins, Request
from pepe.supervisor.plugins.catalog import Catalog
from pepe.supervisor.plugins.requests import Caller

TIMEOUT_MS = 5_000
QUEUED_EVENTS = 1000
FAREWELL_SECONDS = 2


@dataclass
class _Backlog:
    """One plugin's events in one project. `task` delivers them in order, and lasts while there are any."""

    events: deque[tuple[Event, str, Caller]] = field(default_factory=deque)
    task: asyncio.Task[None] | None = None
    dropped: int = 0


class Observers:
    def __init__(self, plugins: Plugins, catalog: Catalog) -> None:
        self._plugins = plugins
        self._catalog = catalog
        self._backlogs: dict[tuple[str, str], _Backlog] = {}

    def sink(self, plugins: Sequence[str], run_id: str, caller: Caller) -> Emit:
        """Where one run's events go. `caller.emit` gets those of the observers' own model calls."""
        keys = [(plugin, caller.agent.project.id) for plugin in dict.fromkeys(plugins)]

        def observe(event: Event) -> None:
            for key in keys:
                backlog = self._backlogs.setdefault(key, _Backlog())
                if len(backlog.events) >= QUEUED_EVENTS:
                    backlog.dropped += 1
                    continue
                backlog.events.append((event, run_id, caller))
                if backlog.task is None or backlog.task.done():
                    backlog.task = self._plugins.background.start(self._deliver(key, backlog))

        return observe

    async def drain(self, seconds: float | None) -> None:
        """Wait for what is queued to be delivered."""
        if tasks := [backlog.task for backlog in self._backlogs.values() if backlog.task]:
            await asyncio.wait(tasks, timeout=seconds)

    async def close(self) -> None:
        await self.drain(FAREWELL_SECONDS)
        for key, backlog in self._backlogs.items():
            backlog.dropped += len(backlog.events)
            backlog.events.clear()
            self._record_dropped(key, backlog)

    async def _deliver(self, key: tuple[str, str], backlog: _Backlog) -> None:
        plugin = key[0]
        while backlog.events:
            listing = await self._catalog.listing(plugin, backlog.events[0][2].config, recheck=False)
            # With no description to go by, the call is made so that the reason goes on record.
            wanted = set(listing.offers.events or ["*"])
            for _ in range(len(backlog.events)):
                if backlog.events and not wanted.isdisjoint((backlog.events[0][0].type, "*")):
                    await self._send(plugin, *backlog.events[0])
                if backlog.events:
                    backlog.events.popleft()
            self._record_dropped(key, backlog)

    async def _send(self, plugin: str, event: Event, run_id: str, caller: Caller) -> None:
        arguments, timeout_ms = ({**event.to_json(), "run_id": run_id},), caller.timeout_ms(plugin, TIMEOUT_MS)
        with suppress(PluginFailure):
            await self._plugins.call(Request(plugin, "event", event.type, arguments, timeout_ms, bool), caller)
        await asyncio.sleep(0)  # a call that is refused at once gives the loop no turn

    def _record_dropped(self, key: tuple[str, str], backlog: _Backlog) -> None:
        if backlog.dropped:
            failure = PluginFailure(Reason.BUSY, f"it fell behind, and missed up to {backlog.dropped} events")
            self._plugins.health.remember((key[0], "events", key[1]), failure)
            backlog.dropped = 0
