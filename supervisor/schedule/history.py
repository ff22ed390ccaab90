"""How runs stand, and settling those that their process has left."""

import asyncio
import time
from collections.abc import Collection
from dataclasses import replace

from pepe.protocol.errors import PepeError
from pepe.protocol.events import Emit, ignore
from pepe.supervisor.delivery import results
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.schedule import jobs
from pepe.supervisor.schedule.attempt import Outcome
from pepe.supervisor.schedule.firing import Observer, Run, concluded, key_of
from pepe.supervisor.schedule.kinds import KINDS
from pepe.supervisor.sessions.relay import Relay
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.schedules import Delivery, Firing, Job, Schedules, Status

_INTERRUPTED = Outcome(Status.INTERRUPTED, "Its process stopped before it ended. It is not repeated.")

Left = tuple[Job, Firing, Outcome | None]
"""With no outcome, only its delivery is left."""


def of(services: Services, job: Job, most: int, skipped: int = 0) -> list[Firing]:
    """Newest first, and as they would be once settled. It blocks, and writes nothing."""
    rows = Schedules(services.database).history(job.id, most, skipped)
    news = (_news(services, job, row) if _is_open(row) and _is_left(services, row) else None for row in rows)
    return [_as_it_stands(services, row, new) for row, new in zip(rows, news, strict=True)]


def left(services: Services, schedule_id: str | None = None) -> list[Left]:
    """The rows that need settling, and that no living process holds. It blocks."""
    store, found = Schedules(services.database), []
    rows = {(row.schedule_id, row.number): row for row in (*store.unfinished(), *store.moved_on())}
    for row in rows.values():
        if schedule_id in (None, row.schedule_id) and _is_left(services, row) and (job := store.job(row.schedule_id)):
            news = _news(services, job, row) if _is_open(row) else None
            if news or (row.delivery is Delivery.PENDING and not results.is_on_its_way(services, key_of(row))):
                found.append((job, row, news))
    return found


async def take_over(services: Services, item: Left, observer: Observer) -> Run | None:
    """The run whose delivery is now this process's to make, if there is one."""
    job, row, news = item
    run = Run(services, job, row, observer)
    won = await (run.end(news) if news else run.hold())
    return run if won and run.row.delivery is Delivery.PENDING else None


async def run_now(
    services: Services, job: Job, emit: Emit = ignore, relay: Relay | None = None, outside: Collection[Outside] = ()
) -> Firing:
    """As it runs when due, even if it is disabled. Its timetable stays as it is."""
    jobs.require_agent(services.file.current(), job)
    for item in await asyncio.to_thread(left, services, job.id):
        if earlier := await take_over(services, item, Observer()):
            await earlier.carry_out()
    wanted = Firing(job.id, 0, None, time.time(), None, Status.RUNNING, owner=services.presence.id)
    if (row := await Schedules(services.database).begin(job, wanted)) is None:
        raise PepeError(f"{job.id} has been removed.")
    run = Run(services, job, row, Observer())
    await run.carry_out(emit, relay, outside)
    return run.row


def _as_it_stands(services: Services, row: Firing, news: Outcome | None) -> Firing:
    if news:
        delivery = None if news.status is Status.RUNNING else Delivery.PENDING
        return replace(concluded(services, row, news), delivery=delivery, delivery_error=None)
    if row.delivery is Delivery.PENDING and (now := results.standing(services, key_of(row))):
        return replace(row, delivery=Delivery(now.fate), delivery_error=now.error)
    return row


def _is_open(row: Firing) -> bool:
    return row.status in (Status.RUNNING, Status.WAITING)


def _is_left(services: Services, row: Firing) -> bool:
    return row.owner is None or not services.presence.is_here(row.owner)


def _news(services: Services, job: Job, row: Firing) -> Outcome | None:
    outcome = KINDS[job.terms.work.kind].follow(services, job.terms.work, row) or _INTERRUPTED
    return None if (outcome.status, outcome.at) == (row.status, row.ended_at) else outcome
