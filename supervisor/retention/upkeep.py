"""What a server does by itself: it keeps the reserve, and prunes."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pepe.protocol.errors import PepeError
from pepe.sandbox.tasks import in_thread
from pepe.supervisor.retention.pruning import Pruned, prune
from pepe.supervisor.slots.services import Services

EVERY_SECONDS = 60.0

log = logging.getLogger("pepe.server")


@asynccontextmanager
async def upkeep(services: Services) -> AsyncIterator[None]:
    await in_thread(services.space.reserve.keep)
    task = asyncio.create_task(_for_ever(services))
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
        services.space.reserve.give_up()


async def _for_ever(services: Services) -> None:
    while True:
        try:
            if (pruned := await prune(services, services.file.current().document.retention)) != Pruned():
                counts = {"traces": pruned.traces.count, "logs": pruned.logs.count, "results": pruned.results.count}
                counts |= {"graphs": pruned.graphs, "flows": pruned.flows, "watches": pruned.watches}
                log.info("pruned", extra={**counts, "sessions": pruned.sessions, "graph_runs": pruned.graph_runs})
            await in_thread(services.space.reserve.keep)
            services.space.check_room()
        except (PepeError, OSError) as error:
            log.warning("storage needs attention", extra={"reason": str(error)})
        except Exception:
            log.exception("pruning failed")
        await asyncio.sleep(EVERY_SECONDS)
