"""One pass over a home. Each change is small and is awaited, so a turn's writes wait for one of them at most."""

import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pepe.protocol.limits import MIB
from pepe.sandbox.tasks import in_thread
from pepe.supervisor.config.server_schema import RetentionEntry
from pepe.supervisor.retention import files
from pepe.supervisor.sessions import lock
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.channel_records import ChannelRecords
from pepe.supervisor.store.database import StoreError
from pepe.supervisor.store.graph_runs import GraphRuns
from pepe.supervisor.store.orphans import Orphans
from pepe.supervisor.store.space import Idle, Stored
from pepe.supervisor.store.written import Written

DAY = 86_400
BATCH_BYTES = MIB
# No turn lasts longer than a day, though its machine may have slept.
_ABANDONED_AFTER = 7 * DAY
# A slip in editing the config by hand looks like a removal, and must cost nothing.
_ORPHANS_KEPT = 30 * DAY
_LOCKS_KEPT = 3600
_RUNS_A_BATCH = 10


class Postponed(StoreError):
    def __init__(self) -> None:
        super().__init__("Pruning stopped, since a long reader such as a backup has the database. Try again after it.")


@dataclass
class Taken:
    count: int = 0
    bytes: int = 0

    def add(self, sizes: Iterable[int]) -> None:
        for size in sizes:
            self.count += 1
            self.bytes += size


@dataclass
class Pruned:
    traces: Taken = field(default_factory=Taken)
    logs: Taken = field(default_factory=Taken)
    results: Taken = field(default_factory=Taken)
    sessions: int = 0
    graph_runs: int = 0
    graphs: int = 0
    flows: int = 0
    watches: int = 0


async def prune(services: Services, settings: RetentionEntry, *, dry_run: bool = False) -> Pruned:
    return await _Pass(services, settings, dry_run).run()


class _Pass:
    def __init__(self, services: Services, settings: RetentionEntry, dry_run: bool) -> None:
        self._services = services
        self._space = services.space
        self._home = services.file.home
        self._settings = settings
        self._dry_run = dry_run
        self._now = time.time()
        self._pruned = Pruned()

    async def run(self) -> Pruned:
        """Files go first, since that needs no space, and all that frees space comes before what takes some."""
        config, settings, pruned, space = self._services.file.current(), self._settings, self._pruned, self._space
        logs = files.prune_logs(self._home, self._before(settings.logs_days), settings.logs_mb * MIB, self._dry_run)
        await in_thread(lambda: pruned.logs.add(logs))
        if settings.results_days:
            results = files.prune_results(self._home, config, self._before(settings.results_days), self._dry_run)
            await in_thread(lambda: pruned.results.add(results))
        await self._traces()
        await self._graph_runs(self._before(settings.graph_runs_days))
        await self._shrink()
        if settings.sessions_days:
            await self._sessions(self._before(settings.sessions_days))
            await self._shrink()
        await self._orphans()
        if self._dry_run:
            return pruned
        await self._contacts(self._before(settings.sessions_days))
        await in_thread(lambda: files.prune_locks(self._home, self._now - _LOCKS_KEPT))
        with suppress(StoreError):  # neither is worth the last of a disk
            space.check_room()
            await space.remove_holds(int((self._now - DAY) * 1e6))
            while traces := await in_thread(space.unmeasured):
                await self._written(space.note_sizes(traces))
        return pruned

    def _before(self, days: int | None) -> float:
        return self._now - days * DAY if days else float("-inf")

    async def _written(self, written: Written) -> Any:
        result = await written
        if not await in_thread(self._space.checkpoint):
            raise Postponed
        return result

    async def _shrink(self) -> None:
        while not self._dry_run and await self._written(self._space.shrink()):
            pass

    async def _traces(self) -> None:
        batch: list[Stored] = []
        size = 0
        async for trace in self._due_traces():
            if size + trace.size > BATCH_BYTES:
                await self._remove(batch)
                batch, size = [], 0
            batch.append(trace)
            size += trace.size
        await self._remove(batch)

    async def _due_traces(self) -> AsyncIterator[Stored]:
        excess = await in_thread(self._space.trace_bytes) - self._settings.traces_mb * MIB
        before = self._before(self._settings.traces_days)
        last: Stored | None = None

        def following() -> list[Stored]:
            return self._space.oldest_traces(last, self._now - _ABANDONED_AFTER)

        while page := await in_thread(following):
            for last in page:
                if excess <= 0 and last.started_at >= before:
                    return
                if not self._services.traces.is_running(last.id):
                    excess -= last.size
                    yield last

    async def _remove(self, batch: Sequence[Stored]) -> None:
        if batch and not self._dry_run:
            await in_thread(self._space.make_room)
            while batch[0].size > BATCH_BYTES and await self._written(self._space.shorten_trace(batch[0].id)):
                pass
            await self._written(self._space.remove_traces([trace.id for trace in batch]))
        self._pruned.traces.add(trace.size for trace in batch)

    async def _graph_runs(self, before: float) -> None:
        runs = GraphRuns(self._services.database)
        config, gone = self._services.file.current(), []
        for project_id, agent_id in await in_thread(lambda: runs.long_waiting(before)):
            project = config.find_project(project_id)
            agent = project and (config.find_agent(agent_id, project) or config.stand_in(project))
            if not agent or agent.id != agent_id:
                gone.append(agent_id)
        due = await in_thread(lambda: runs.count_over(before, gone))
        if self._dry_run:
            self._pruned.graph_runs = due
        elif due:
            await in_thread(self._space.make_room)
            while removed := await self._written(runs.remove_over(before, gone, _RUNS_A_BATCH)):
                self._pruned.graph_runs += removed

    async def _orphans(self) -> None:
        orphans = Orphans(self._services.database)
        owners, before = await in_thread(orphans.owners), await in_thread(orphans.missed)
        config = self._services.file.current()
        missed = {id_: before.get(id_, self._now) for project, id_ in owners if not config.agent_by_id(project, id_)}
        if given_up := {id_ for id_, since in missed.items() if since < self._now - _ORPHANS_KEPT}:
            counts = await in_thread(lambda: orphans.count(given_up))
            self._pruned.flows, self._pruned.watches = counts["flows"], counts["watches"]
            self._pruned.graphs = counts["graphs"]
        if (given_up or missed != before) and not self._dry_run:
            await in_thread(self._space.make_room)
            await self._written(orphans.settle({id_: missed[id_] for id_ in missed.keys() - given_up}, given_up))

    async def _contacts(self, before: float) -> None:
        records = ChannelRecords(self._services.database)
        heard, config = await in_thread(records.last_heard), self._services.file.current()
        for id_ in (id_ for id_ in heard if config.channel_by_id(id_) is None):
            if id_ in config.document.retired_ids or heard[id_] < self._now - _ORPHANS_KEPT:
                await in_thread(self._space.make_room)
                await self._written(records.forget(id_))
        if self._settings.sessions_days and await in_thread(lambda: records.has_people(before)):
            await in_thread(self._space.make_room)
            while await self._written(records.forget_people(before)):
                pass

    async def _sessions(self, before: float) -> None:
        last: Idle | None = None

        def following() -> list[Idle]:
            return self._space.idle_sessions(last, before)

        while page := await in_thread(following):
            if not self._dry_run:
                await in_thread(self._space.make_room)
            for last in page:
                with suppress(lock.Busy):
                    async with lock.held(self._home, last.session):
                        if self._dry_run:
                            self._pruned.sessions += 1
                        elif await self._written(self._space.remove_session(last.session.id, before)):
                            lock.path_of(self._home, last.session).unlink(missing_ok=True)
                            self._pruned.sessions += 1
