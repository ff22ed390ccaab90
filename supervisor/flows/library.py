"""Finding flows. One belongs to its agent by id, so it follows a rename and goes with a removal."""

from pepe.protocol.errors import UsageError, suggest
from pepe.protocol.text import one_line
from pepe.supervisor.config.view import Agent, Config, Scope
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.flows import Flow, Flows


def find(services: Services, agent: Agent, name: str) -> Flow:
    flows = Flows(services.database).of_agent(agent.id)
    if found := next((flow for flow in flows if flow.name.lower() == name.lower()), None):
        return found
    near = suggest(name, (flow.name for flow in flows))
    raise UsageError(f"{agent.handle} has no flow {one_line(name, 80)!r}.{near} See `pepe flow list`.")


def by_id(services: Services, flow_id: str) -> Flow | None:
    return Flows(services.database).get(flow_id)


def owner(config: Config, flow: Flow) -> Agent | None:
    return config.agent_by_id(flow.project_id, flow.agent_id)


def listed(services: Services, scope: Scope) -> list[tuple[Agent, Flow]]:
    config, store = services.file.current(), Flows(services.database)
    flows = store.of_agent(scope.agent.id) if scope.agent else store.all()
    owned = [(agent, flow) for flow in flows if (agent := owner(config, flow))]
    inside = [(agent, flow) for agent, flow in owned if scope.project is None or flow.project_id == scope.project.id]
    return sorted(inside, key=lambda pair: pair[0].handle.lower())


async def remove(services: Services, flow: Flow) -> None:
    await Flows(services.database).remove(flow.id)
