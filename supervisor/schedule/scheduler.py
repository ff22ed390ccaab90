"""Firing what is due. Any number of supervisors can do so at once."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any, Protocol

from pepe.protocol.errors import UsageError
from pepe.supervisor.config.view import Project
from pepe.supervisor.schedule import history, jobs
from pepe.supervisor.schedule.firing import Observer, Run
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.schedules import Delivery, Firing, Job, Report, Schedules, Status
from pepe.workers.waiting import rest

LOOK_SECONDS = 1.0


class Host(Protocol):
    """The owner of the runs' tasks."""

    def has_room(self, project: Project) -> bool: ...

    def start(self, project: Project, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """Never refuses, since the work is claimed by then."""


class Scheduler:
    def __init__(
        self, services: Services, host: Host, observer: Observer, clock: Callable[[], float] = time.time
    ) -> None:
        self._services = services
        self._host = host
        self._observer = observer
        self._clock = clock
        self._store = Schedules(services.database)
        self._running: Counter[str] = Counter()
        self._dropped: list[Firing] = []
        self._room_made = asyncio.Event()
        self._settled_at = self._looked_at = 0.0

    async def look(self) -> None:
        """Start what is due, as far as there is room. The rest stays due."""
        self._room_made.clear()
        if abs(self._clock() - self._settled_at) >= LOOK_SECONDS / 2:
            await self._settle()
            self._settled_at = self._clock()
        now = self._looked_at = self._clock()
        for project_id in await asyncio.to_thread(self._store.projects_due, now):
            await self._fire(project_id, now)

    async def rest(self) -> None:
        """Until the next due time or the end of a run, and a second at most: another process may add a schedule."""
        due = await asyncio.to_thread(self._store.first_due, self._looked_at)
        seconds = LOOK_SECONDS if due is None else min(due - self._clock(), LOOK_SECONDS)
        await rest(self._room_made, max(seconds, 0))

    async def _settle(self) -> None:
        """Take over what a process that died, or a write that failed, has left."""
        while self._dropped:
            await self._store.release(self._dropped[-1], self._services.presence.id)
            self._dropped.pop()
        for item in await asyncio.to_thread(history.left, self._services):
            if run := await history.take_over(self._services, item, self._observer):
                self._start(run)

    async def _fire(self, project_id: str, now: float) -> None:
        config = self._services.file.current()
        project = config.find_project(project_id) or config.project()
        room = config.document.schedules.max_running_per_project - self._running[project_id]
        for job in await asyncio.to_thread(self._store.due, project_id, now, room) if room > 0 else ():
            if not self._host.has_room(project):
                return
            if jobs.agent_of(config, job) is None:
                await self._stop(job, now, "Its agent has been removed")
                continue
            try:
                last, next_at, rows = await asyncio.to_thread(self._plan, job, now, config.document.schedules.grace_ms)
            except UsageError:  # it must not hold up the others
                await self._stop(job, now, f"This machine does not know the time zone {job.timezone}")
                continue
            for row in await self._store.claim(job, last, next_at, rows):
                if row.status is not Status.RUNNING:
                    self._observer.ended(job, row)
                if row.owner:
                    self._start(Run(self._services, job, row, self._observer))
            self._room_made.set()  # more may be due than were read

    def _plan(self, job: Job, now: float, grace_ms: int) -> tuple[int, int | None, list[Firing]]:
        """Of all that came due, the latest runs if it is within the grace period. One row stands for the others."""
        assert job.next_at is not None
        table, first = jobs.timetable(job), job.next_at
        due = table.latest(max(first - 1, now - grace_ms / 1000 - 1), now)
        row = Firing(job.id, 0, due, now, None, Status.RUNNING, owner=self._services.presence.id)
        rows = [] if due is None else [row]
        if due != first:
            until = now if due is None else due - 1
            several = (table.after(first) or until + 1) <= until
            times = f"{table.shown(first)}{f', and all times before {table.shown(until + 1)}' if several else ''}"
            report = Report(f"Missed {times}: no server was running, or it had no room.")
            missed = replace(row, due_at=first, ended_at=now, status=Status.MISSED, report=report)
            # A run that catches up is news enough.
            rows.insert(0, replace(missed, owner=None) if rows else replace(missed, delivery=Delivery.PENDING))
        return due or first, table.after(now), rows

    async def _stop(self, job: Job, now: float, cause: str) -> None:
        assert job.next_at is not None
        report = Report(f"{cause}, so it is now disabled.")
        row = Firing(job.id, 0, job.next_at, now, now, Status.FAILED, report=report)
        for stored in await self._store.claim(job, job.next_at, None, [row]):
            self._observer.ended(job, stored)
        self._room_made.set()

    def _start(self, run: Run) -> None:
        config, project_id = self._services.file.current(), run.job.project_id

        def ended(task: "asyncio.Task[None]") -> None:
            self._running -= Counter([project_id])
            if task.cancelled() or task.exception():
                self._dropped.append(run.row)
            else:
                self._room_made.set()

        self._running[project_id] += 1
        self._host.start(config.find_project(project_id) or config.project(), run.carry_out()).add_done_callback(ended)
