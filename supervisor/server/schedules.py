"""The scheduler under `pepe serve`: its runs are the server's turns, and it reports in the server's manner."""

import asyncio
import logging
from typing import Any

from pepe.protocol.errors import PepeError
from pepe.supervisor.delivery.targets import Target
from pepe.supervisor.schedule import jobs
from pepe.supervisor.schedule.firing import Observer
from pepe.supervisor.schedule.scheduler import LOOK_SECONDS, Scheduler
from pepe.supervisor.schedule.watch_rounds import WatchRounds
from pepe.supervisor.server.hosting import Hosting
from pepe.supervisor.server.monitoring.reports import Monitoring
from pepe.supervisor.server.site import Site
from pepe.supervisor.server.watches import WatchReports
from pepe.supervisor.store.schedules import Delivery, Firing, Job, Status

_AFTER_A_FAULT_SECONDS = 5 * LOOK_SECONDS

log = logging.getLogger("pepe.server")


async def keep_schedules(site: Site, monitoring: Monitoring) -> None:
    """Until the server drains."""
    scheduler = Scheduler(site.services, Hosting(site), _Reports(site, monitoring))
    watches = WatchRounds(site.services, Hosting(site), observer=WatchReports(monitoring))
    while not site.turns.draining:
        try:
            await scheduler.look()
            await watches.look()
            await scheduler.rest()
        except PepeError as error:
            log.error("schedules are held up", extra={"detail": str(error)})
            await asyncio.sleep(_AFTER_A_FAULT_SECONDS)
        except Exception:
            log.exception("internal error")
            await asyncio.sleep(_AFTER_A_FAULT_SECONDS)


class _Reports(Observer):
    """A schedule goes by its id, since a model may have written its name."""

    def __init__(self, site: Site, monitoring: Monitoring) -> None:
        self._file = site.services.file
        self._monitoring = monitoring

    def ended(self, job: Job, row: Firing) -> None:
        instruments = self._monitoring.instruments
        late = None if row.due_at is None or row.status is Status.MISSED else max(row.started_at - row.due_at, 0)
        if agent := jobs.agent_of(self._file.current(), job):
            owner = self._monitoring.owner(agent)
            instruments.schedule_runs.labels(*owner, job.terms.work.kind, row.status).inc()
            if late is not None:
                instruments.schedule_delay_seconds.labels(owner[0]).observe(late)
        level = logging.INFO if row.status in (Status.OK, Status.WAITING) else logging.WARNING
        self._log(level, "schedule ended", job, row, outcome=row.status, late_ms=late and round(late * 1000))

    def delivered(self, job: Job, row: Firing) -> None:
        provider = Target.read(job.terms.deliver).provider
        if agent := jobs.agent_of(self._file.current(), job):
            labels = (*self._monitoring.owner(agent), provider, row.delivery)
            self._monitoring.instruments.schedule_deliveries.labels(*labels).inc()
        if row.delivery is Delivery.FAILED:
            self._log(logging.WARNING, "delivery failed", job, row, provider=provider)

    def _log(self, level: int, message: str, job: Job, row: Firing, **fields: Any) -> None:
        agent = jobs.agent_of(self._file.current(), job)
        owner = {"project": agent.project.name, "agent": agent.name} if agent else {}
        log.log(level, message, extra={"schedule": job.id, "run_id": row.run_id, **owner, **fields})
