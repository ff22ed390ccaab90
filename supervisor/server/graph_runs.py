"""Under `pepe serve`, graph runs that have lost their process go on by themselves, as the server's turns."""

import asyncio
import logging
from collections import Counter
from contextlib import suppress

from pepe.protocol.errors import PepeError
from pepe.supervisor.graphs import recovery
from pepe.supervisor.graphs.records import Delivery, Status
from pepe.supervisor.server.refusal import Refusal
from pepe.supervisor.server.site import Site
from pepe.workers.waiting import rest

LOOK_SECONDS = 1.0
AT_ONCE = 16
AT_ONCE_A_PROJECT = 4
_AFTER_A_FAULT_SECONDS = 60

log = logging.getLogger("pepe.server")


async def keep_graph_runs(site: Site) -> None:
    """Until the server drains."""
    rescue = _Rescue(site)
    while not site.turns.draining:
        try:
            await rescue.look()
        except PepeError as error:
            log.error("graph runs are held up", extra={"detail": str(error)})
            await asyncio.sleep(_AFTER_A_FAULT_SECONDS)
        except Exception:
            log.exception("internal error")
        await rescue.rest()


class _Rescue:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._running: dict[str, str] = {}
        """Project ids, by run."""
        self._not_before: dict[str, float] = {}
        self._room = asyncio.Event()

    async def look(self) -> None:
        services, now = self._site.services, asyncio.get_running_loop().time()
        self._room.clear()
        self._not_before = {run_id: at for run_id, at in self._not_before.items() if at > now}
        found = await asyncio.to_thread(recovery.abandoned, services, {*self._running, *self._not_before})
        config, held = services.file.current(), Counter(self._running.values())
        for run_id, project_id in found:
            if len(self._running) < AT_ONCE and held[project_id] < AT_ONCE_A_PROJECT:
                # A removed project's run is taken up too, which ends it.
                project = config.find_project(project_id) or config.project()
                with suppress(Refusal):
                    self._site.turns.start(config, project, self._recover(run_id))
                    self._running[run_id] = project_id
                    held[project_id] += 1

    async def rest(self) -> None:
        await rest(self._room, LOOK_SECONDS)

    async def _recover(self, run_id: str) -> None:
        try:
            if run := await recovery.recover(self._site.services, run_id):
                failed = run.status is Status.FAILED or run.delivery is Delivery.FAILED
                said = {"graph_run": run_id, "outcome": run.status, "delivery": run.delivery}
                log.log(logging.WARNING if failed else logging.INFO, "graph run continued", extra=said)
        except Exception:
            self._not_before[run_id] = asyncio.get_running_loop().time() + _AFTER_A_FAULT_SECONDS
            raise
        finally:
            del self._running[run_id]
            self._room.set()
