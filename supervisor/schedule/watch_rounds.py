"""Starting the checks that are due, for the scheduler's loop."""

import asyncio
import time
from collections import Counter
from typing import TYPE_CHECKING

from pepe.supervisor.schedule.watch_firing import UNOBSERVED, Clock, Observer, attend, due
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.watches import Watch

if TYPE_CHECKING:
    from pepe.supervisor.schedule.scheduler import Host

MOST_AT_ONCE = 4
"""For each project, so that slow probes leave its containers and turns to conversations."""


class WatchRounds:
    def __init__(
        self, services: Services, host: "Host", clock: Clock = time.time, observer: Observer = UNOBSERVED
    ) -> None:
        self._services = services
        self._host = host
        self._clock = clock
        self._observer = observer
        self._running: dict[str, str] = {}

    async def look(self) -> None:
        """As far as there is room. The rest stays due, the longest overdue first."""
        watches = await asyncio.to_thread(due, self._services, self._clock())
        config, running = self._services.file.current(), Counter(self._running.values())
        for watch in watches:
            project = config.find_project(watch.project_id) or config.project()
            has_room = running[watch.project_id] < MOST_AT_ONCE and self._host.has_room(project)
            if has_room and watch.id not in self._running:
                running[watch.project_id] += 1
                self._own(watch, self._host.start(project, attend(self._services, watch, self._clock, self._observer)))

    def _own(self, watch: Watch, task: "asyncio.Task[None]") -> None:
        self._running[watch.id] = watch.project_id
        task.add_done_callback(lambda _: self._running.pop(watch.id))
