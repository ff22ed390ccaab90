"""Which session a chat is in, and what the command line asked for."""

import shlex
from pathlib import Path

from pepe.protocol.text import well_formed
from pepe.supervisor.config.view import Agent, Config, Scope
from pepe.supervisor.context.instructions import context_files
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.sessions import Record
from pepe.supervisor.turn.conversation import Conversation
from pepe.supervisor.turn.request import TurnRequest

_PAGE = 50


class Seat:
    """`flags` is the request that the command line describes, and `key` the one that it gave, if any."""

    def __init__(self, services: Services, talk: Conversation, flags: TurnRequest, key: str | None = None) -> None:
        agent, home = talk.agent, services.file.home
        self.services = services
        self.talk = talk
        self.flags = flags
        self.key = key
        self.folder = flags.folder or home.workspace(agent.project.name, agent.name)
        self.visited = {agent.id: talk.session.key}
        """By agent id, the session in which the chat last was."""
        self._first = agent.id

    @property
    def request(self) -> TurnRequest:
        """What was allowed to one agent is not allowed to the next."""
        if self.talk.session.agent_id == self._first:
            return self.flags
        return TurnRequest("", folder=self.flags.folder, context_files=self.flags.context_files)

    def move(self, talk: Conversation) -> None:
        self.talk = talk
        self.visited[talk.session.agent_id] = talk.session.key

    def context_line(self) -> str:
        """A further line for the banner, if any context files join the prompt. Blocking."""
        folder = self.flags.folder
        files = context_files(self.services.file.home, folder) if folder and self.flags.context_files else []
        names = (file.path.name if file.path.parent == folder else str(file.path) for file in files)
        return f"\nContext files: {', '.join(names)}" if files else ""

    def farewell(self) -> str | None:
        """How to come back, if there is anything to come back to."""
        record = self.services.sessions.record(self.talk.session.id)
        if not (record and record.entries and (agent := agent_of(self.services.file.current(), record))):
            return None
        return f"To resume: {shlex.join(['pepe', 'chat', agent.handle, '--session', record.session.key])}"


def agent_of(config: Config, record: Record) -> Agent | None:
    """None if it has been removed."""
    project = config.find_project(record.session.project_id)
    found = project and (config.find_agent(record.session.agent_id, project) or config.stand_in(project))
    return found if found and found.id == record.session.agent_id else None


def latest_in(services: Services, folder: Path, scope: Scope) -> tuple[Agent, str] | None:
    """The agent and key of the folder's latest session that can still be continued."""
    config, offset = services.file.current(), 0
    having = {
        "folder": well_formed(str(folder)),
        "source": "cli",
        "project_id": scope.project.id if scope.project else None,
        "agent_id": scope.agent.id if scope.agent else None,
    }
    while records := services.sessions.latest(limit=_PAGE, offset=offset, **having):
        for record in records:
            if agent := agent_of(config, record):
                return agent, record.session.key
        offset += _PAGE
    return None
