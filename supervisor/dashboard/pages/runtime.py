"""The front page: whether all is well, the slots, the workers, the protection in force and the doctor's findings."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from starlette.responses import Response

from pepe.protocol.slots import SLOTS
from pepe.sandbox.report import Report
from pepe.supervisor.dashboard.pages import runtime_checkup, runtime_slots, runtime_workers
from pepe.supervisor.dashboard.pages.runtime_checkup import Checkup
from pepe.supervisor.dashboard.pages.runtime_scope import key_of, offered, scope_of
from pepe.supervisor.dashboard.pages.runtime_slots import SlotView
from pepe.supervisor.dashboard.pages.runtime_workers import Crew
from pepe.supervisor.dashboard.paging import paged
from pepe.supervisor.dashboard.routing import get, post
from pepe.supervisor.dashboard.visit import Visit
from pepe.supervisor.doctor import Level
from pepe.supervisor.plugins.breaker import THRESHOLD

_RECENT_SECONDS = 900


@dataclass(frozen=True)
class Concern:
    """`anchor` is the part of the page that says more."""

    tone: Literal["warn", "bad"]
    text: str
    anchor: str
    at: float | None = None


def _concerns(
    slots: list[SlotView], crews: list[Crew], checkup: Checkup, sandbox: Report | None, since: float
) -> Iterator[Concern]:
    """The grave ones come first."""
    for item in (view.status for view in slots if view.status.problem):
        yield Concern("bad", f"{item.occupant} cannot answer the {item.slot} slot", f"slot-{item.slot}")
    for crew in (crew for crew in crews if crew.is_open):
        yield Concern("bad", f"{crew.plugin} keeps failing in project {crew.project.name}", "workers")
    if sandbox and sandbox.problems:
        yield Concern("bad", "No command can run in the sandbox", "protection")
    if count := len(checkup.of(Level.PROBLEM)):
        yield Concern("bad", f"The doctor found {count} problem{'s' * (count != 1)}", "doctor")
    for crew in crews:
        if (last := crew.failure) and last.at > since and not crew.is_open:
            text = f"{crew.plugin} failed in project {crew.project.name} ({last.reason})"
            yield Concern("warn", text, "workers", last.at)
    listed = {crew.plugin for crew in crews}
    for item in (view.status for view in slots if view.status.occupant not in listed):
        if (last := item.last_failure) and last.at > since and not item.problem:
            yield Concern("warn", f"{item.occupant} failed ({last.reason})", f"slot-{item.slot}", last.at)


async def front(visit: Visit) -> Response:
    services, config, scope = visit.services, visit.config, scope_of(visit)
    checkup = replace(visit.memory.part(Checkup))  # a copy, since a run can end while the page is drawn
    slots = await runtime_slots.views(services, config, scope, list(SLOTS.values()), 216, 20)
    crews = await runtime_workers.crews(services, config, scope)
    settings, since = config.sandbox(scope), time.time() - _RECENT_SECONDS
    sandbox, problems_first = checkup.sandbox(settings), [*checkup.of(Level.PROBLEM), *checkup.of(Level.WARNING)]
    broken = [Concern("bad", "config.json is broken", "main")] if services.file.broken else []
    return await asyncio.to_thread(
        visit.page,
        "runtime/front.html",
        scope=scope,
        key=key_of(scope),
        scopes={} if "x-live" in visit.request.headers else offered(config, scope),
        since=since,
        concerns=[*broken, *_concerns(slots, crews, checkup, sandbox, since)],
        turns=visit.site.turns.running.total,
        slots=slots,
        crews=paged(visit, crews, "workers", 20),
        processes=[process for crew in crews for process in crew.processes],
        threshold=THRESHOLD,
        settings=settings,
        sandbox=sandbox,
        containers=services.sandbox.containers,
        checkup=checkup,
        due=checkup.is_due(config) and not checkup.running,
        findings=paged(visit, problems_first, "findings", 20),
        passed=paged(visit, checkup.of(Level.OK), "passed"),
    )


ROUTES = (
    get("/", front),
    get("/runtime/slots/{slot}", runtime_slots.show),
    post("/runtime/slots/{slot}", runtime_slots.save),
    post("/runtime/slots/{slot}/clear", runtime_slots.clear),
    post("/runtime/restart", runtime_workers.restart),
    post("/runtime/reset", runtime_workers.reset),
    post("/runtime/doctor", runtime_checkup.run),
)
