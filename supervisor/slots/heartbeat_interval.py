"""The heartbeat_interval slot: a veto on a pulse that is due."""

from pepe.protocol.slots import HEARTBEAT_INTERVAL
from pepe.supervisor.slots.occupancy import Answered, Occupancy


async def allowed(slots: Occupancy, project: str) -> Answered[bool]:
    async def builtin() -> bool:
        return True

    return await slots.ask(HEARTBEAT_INTERVAL, (project,), builtin)
