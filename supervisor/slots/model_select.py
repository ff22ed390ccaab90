"""The model_select slot: which connections a turn uses."""

from typing import Any

from pepe.protocol.slots import MODEL_SELECT, AgentInfo, WrongShape
from pepe.protocol.text import one_line
from pepe.supervisor.slots.occupancy import Answered, Occupancy


async def chain_for(slots: Occupancy, agent: AgentInfo) -> Answered[list[str]]:
    config, project = slots.caller.config, slots.caller.agent.project

    async def builtin() -> list[str]:
        return [config.name_in(project, connection) for connection in config.chain(slots.caller.agent)]

    def visible(value: Any) -> list[str]:
        names: dict[str, None] = {}
        for name in MODEL_SELECT.check(value):
            if (connection := config.find_connection(name, project)) is None:
                raise WrongShape(f"{one_line(name, 80)!r} is no model connection of project {project.name}")
            names[config.name_in(project, connection)] = None
        return list(names)

    return await slots.ask(MODEL_SELECT, (agent,), builtin, check=visible)
