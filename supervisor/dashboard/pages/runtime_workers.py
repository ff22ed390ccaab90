"""This server's workers, and the plugins that have failed and have none."""

import asyncio
import time
from dataclasses import dataclass

from starlette.responses import Response

from pepe.protocol.slots import HARNESS
from pepe.protocol.tools import MCP_PLUGIN
from pepe.protocol.wire import Phase
from pepe.supervisor.config.view import Config, Project, Scope
from pepe.supervisor.dashboard import choices
from pepe.supervisor.dashboard.pages.runtime_checkup import Checkup
from pepe.supervisor.dashboard.pages.runtime_scope import ids_of, key_of, scope_of
from pepe.supervisor.dashboard.rendering import url
from pepe.supervisor.dashboard.visit import Visit
from pepe.supervisor.plugins import source
from pepe.supervisor.plugins.breaker import THRESHOLD
from pepe.supervisor.server.monitoring.metrics import resident_bytes
from pepe.supervisor.server.monitoring.reports import Monitoring
from pepe.supervisor.slots import pins
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.health import LastFailure

_LISTED_SECONDS = 86_400
_MOST_TROUBLED = 100
_STATES = {Phase.CONNECTING: "starting", Phase.STARTING: "starting", Phase.IDLE: "idle", Phase.CALLING: "in a call"}


@dataclass(frozen=True)
class Process:
    pid: int | None
    state: str
    calls: int
    confined: bool
    limit_mb: int
    held: int


@dataclass(frozen=True)
class Crew:
    """One plugin's workers in one project. `strikes` are the failures in a row that its breaker has counted."""

    plugin: str
    project: Project
    processes: list[Process]
    restarts: int
    strikes: int
    open_until: float
    failure: LastFailure | None

    @property
    def is_open(self) -> bool:
        return self.strikes >= THRESHOLD

    @property
    def is_resting(self) -> bool:
        return self.open_until > time.time()

    @property
    def is_server(self) -> bool:
        return self.plugin.startswith(MCP_PLUGIN)


async def crews(services: Services, config: Config, scope: Scope) -> list[Crew]:
    """Those in trouble come first."""
    monitoring, records, (_, within) = services.plugins.health.monitor, services.plugins.health.records, ids_of(scope)
    assert isinstance(monitoring, Monitoring)
    since = time.time() - _LISTED_SECONDS
    workers = [
        (worker, worker.pid, worker.phase)
        for worker in services.plugins.workers
        if worker.spec.run_setup and within in (None, worker.spec.project_id)
    ]
    exits = [(key[::-1], last) for key, last in monitoring.last_exits.items() if within in (None, key[0])]
    ended = dict(sorted((item for item in exits if item[1][1] > since), key=lambda item: -item[1][1])[:_MOST_TROUBLED])

    def read() -> list[tuple[tuple[str, str], list[Process], LastFailure | None]]:
        known = {*source.installed(services.file.home), *(MCP_PLUGIN + name for name in config.document.mcp)}
        troubled = records.troubled(within, since, _MOST_TROUBLED) | ended.keys()
        found: dict[tuple[str, str], list[Process]] = {key: [] for key in troubled if key[0] in known}
        for worker, pid, phase in workers:
            spec = worker.spec
            held = Process(
                pid, _STATES[phase], worker.calls, worker.confined, spec.limits.memory_mb, resident_bytes(pid)
            )
            found.setdefault((spec.plugin, spec.project_id), []).append(held)
        return [(key, processes, records.last_failure(*key)) for key, processes in found.items()]

    listed = []
    for key, processes, failure in await asyncio.to_thread(read):
        plugin, project_id = key
        if (project := config.find_project(project_id)) is None or (failure and failure.target == HARNESS.name):
            continue  # a harness runs in no worker
        if key in ended and (failure is None or ended[key][1] > failure.at + 1):
            failure = LastFailure("", project_id, ended[key][1], ended[key][0], "its worker ended", "")
        state = records.breaker(*key)
        if state and state.revision != await services.plugins.specs.revision_now(*key):
            state = None
        counted = (state.failures, state.open_until) if state else (0, 0.0)
        listed.append(Crew(plugin, project, processes, monitoring.restarts[project_id, plugin], *counted, failure))
    return sorted(listed, key=lambda crew: (not crew.is_open, not crew.strikes, crew.plugin, crew.project.name))


def _project_id(visit: Visit, scope: Scope) -> str | None:
    """That of the row, or else that of the page."""
    return choices.project_with(visit.config, given).id if (given := visit.value("project")) else ids_of(scope)[1]


async def restart(visit: Visit) -> Response:
    scope = scope_of(visit)
    ended = await visit.services.plugins.restart(visit.value("plugin") or None, _project_id(visit, scope))
    said = f"Restarted {ended} worker{'s' * (ended != 1)}." if ended else "There was no worker to restart."
    return visit.done(url("", scope=key_of(scope)), said)


async def reset(visit: Visit) -> Response:
    scope = scope_of(visit)
    closed = await pins.reset_breakers(visit.services, visit.value("name") or None, None, _project_id(visit, scope))
    visit.memory.part(Checkup).config = None
    return visit.done(url("", scope=key_of(scope)), pins.after_reset(closed))
