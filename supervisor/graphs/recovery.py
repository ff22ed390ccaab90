"""The runs that have work to do and no process to do it."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from pepe.protocol.events import ignore
from pepe.supervisor.delivery.results import is_on_its_way
from pepe.supervisor.graphs.claims import Lost, claiming, is_held
from pepe.supervisor.graphs.records import Run, Status, Terms
from pepe.supervisor.graphs.reports import key_of
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.graph_runs import GraphRuns, RunRow


def abandoned(services: Services, but: Collection[str] = ()) -> list[tuple[str, str]]:
    """Their ids and their projects', oldest first. This blocks."""
    owned = GraphRuns(services.database).owned()
    return [
        (run_id, project_id)
        for run_id, project_id, owner, token, stopped_at in owned
        if run_id not in but and not is_held(services, owner, token)
        if not (stopped_at and is_on_its_way(services, key_of(run_id, stopped_at)))
    ]


async def recover(services: Services, run_id: str) -> Run | None:
    """Go on with it, unattended and on its stored terms. None if someone else has it."""
    from pepe.supervisor.graphs.continuing import go_on, report_again

    if (row := await asyncio.to_thread(_if_abandoned, services, run_id)) is None:
        return None
    with claiming(services, row) as claim, suppress(Lost):
        if row.status == Status.RUNNING:
            await go_on(services, claim, Terms(), lambda step: None, ignore, by_itself=True)
        else:
            await report_again(services, claim, by_itself=True)
        return Run.of(claim.row)
    return None


def _if_abandoned(services: Services, run_id: str) -> RunRow | None:
    row = GraphRuns(services.database).get(run_id)
    return row if row and row.owner is not None and not is_held(services, row.owner, row.claim) else None
