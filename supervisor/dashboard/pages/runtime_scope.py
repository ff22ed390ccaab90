"""The scope that the Runtime pages are about, as a query names it."""

from pepe.supervisor.config.view import Config, Scope
from pepe.supervisor.dashboard import choices
from pepe.supervisor.dashboard.visit import NotFound, Visit

_MOST_AGENTS = 100


def key_of(scope: Scope) -> str:
    if scope.agent:
        return f"agent:{scope.agent.id}"
    return f"project:{scope.project.id}" if scope.project else ""


def scope_in(config: Config, key: str) -> Scope:
    kind, _, id_ = key.partition(":")
    if kind == "agent":
        return Scope.of(choices.agent_with(config, id_))
    if kind == "project":
        return Scope(choices.project_with(config, id_))
    if key:
        raise NotFound("There is no such project or agent.")
    return Scope()


def scope_of(visit: Visit) -> Scope:
    return scope_in(visit.config, visit.query.get("scope", ""))


def ids_of(scope: Scope) -> tuple[str | None, str | None]:
    """The agent and the project, as operations take them."""
    return scope.agent.id if scope.agent else None, scope.project.id if scope.project else None


def is_inside(inner: Scope, outer: Scope) -> bool:
    """Strictly."""
    if outer.agent or not inner.project:
        return False
    return outer.project is None or (inner.agent is not None and inner.project.id == outer.project.id)


def offered(config: Config, scope: Scope) -> dict[str, str]:
    """Where there are many agents, a project's are offered once it is chosen."""
    agents = config.answering
    if len(agents) > _MOST_AGENTS:
        agents = [agent for agent in agents if scope.project and agent.project.id == scope.project.id]
    return {
        "": "The installation",
        **{f"project:{id_}": f"Project {name}" for id_, name in choices.projects(config).items()},
        **{f"agent:{agent.id}": f"Agent {agent.handle}" for agent in agents},
    }
