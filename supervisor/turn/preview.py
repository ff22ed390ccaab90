"""What a turn would send ahead of the conversation."""

import time
from dataclasses import dataclass

from pepe.protocol.events import Emit, ignore
from pepe.supervisor.slots.services import Services
from pepe.supervisor.turn import clock
from pepe.supervisor.turn.by_hand import slots_for
from pepe.supervisor.turn.prompt import system_prompt
from pepe.supervisor.turn.request import TurnRequest
from pepe.supervisor.turn.state import begin


@dataclass(frozen=True)
class Preview:
    """`time_note` follows each of the user's messages."""

    system: str
    time_note: str


async def preview(services: Services, request: TurnRequest, emit: Emit = ignore) -> Preview:
    turn = await begin(await slots_for(services, request, emit), request)
    system = await turn.path.as_sent(await system_prompt(turn))
    return Preview(system, clock.time_note(turn.slots.caller.config, time.time()))
