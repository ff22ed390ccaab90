"""What a request that was let in may reach."""

from collections.abc import Callable
from dataclasses import dataclass

from starlette.requests import HTTPConnection

from pepe.protocol.errors import suggest
from pepe.protocol.text import one_line
from pepe.supervisor.config.view import Agent, Config, Project, split_handle
from pepe.supervisor.server.refusal import Refusal

SCOPE_KEY = "pepe.pass"
_LONGEST_HANDLE = 129


@dataclass(frozen=True)
class Pass:
    """`label` is for logs: `token:ID`, or `open`. The ids are None where it is not narrowed.

    `check` raises Refusal once the token is revoked or open access has ended.
    """

    label: str
    check: Callable[[], None]
    project_id: str | None = None
    agent_id: str | None = None

    @property
    def tenant(self) -> str:
        return self.project_id or self.label

    def agent(self, config: Config, name: str | None) -> Agent:
        """None means its default agent. Raises the same Refusal for one out of its reach as for none at all."""
        if found := self._find(config, name):
            return found
        if name is None:
            said = "There is no default agent. Name one that GET /v1/models lists."
        else:
            name = one_line(name, _LONGEST_HANDLE)
            near = suggest(name, (known for known, _ in self.agents(config)))
            said = f"There is no agent {name!r}.{near} GET /v1/models lists the agents."
        raise Refusal(404, "model_not_found", said, param="model")

    def agents(self, config: Config) -> list[tuple[str, Agent]]:
        """Each with the name that this pass calls it by."""
        if self.project_id is None:
            return [(agent.handle, agent) for project in config.projects for agent in _answering(config, project)]
        project = self._project(config)
        own = _answering(config, project) if project else []
        return [(agent.name, agent) for agent in own if self.agent_id in (None, agent.id)]

    def _project(self, config: Config) -> Project | None:
        found = config.find_project(self.project_id) if self.project_id else config.project()
        return found if found and self.project_id in (None, found.id) else None

    def _find(self, config: Config, name: str | None) -> Agent | None:
        if (project := self._project(config)) is None:
            return None
        if name is None:
            found = config.find_agent(self.agent_id, project) if self.agent_id else config.find_default_agent(project)
        elif (found := config.find_agent(name, project if self.project_id else None)) is None:
            head, bare = split_handle(name, project.name)
            stand_in = config.stand_in(owner) if (owner := config.find_project(head)) else None
            found = stand_in if stand_in and stand_in.name == bare.lower() else None
        reached = found and self.project_id in (None, found.project.id) and self.agent_id in (None, found.id)
        return found if reached else None


def pass_of(connection: HTTPConnection) -> Pass:
    found: Pass = connection.scope[SCOPE_KEY]
    return found


def _answering(config: Config, project: Project) -> list[Agent]:
    return [stand_in] if (stand_in := config.stand_in(project)) else config.agents_of(project)
