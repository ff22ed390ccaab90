"""What a name or an id refers to in one state of the config."""

import hashlib
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from pepe.protocol.errors import ConfigError, UsageError, suggest
from pepe.supervisor.config.channel_schema import ChannelEntry
from pepe.supervisor.config.channel_sections import Listed, listed_in
from pepe.supervisor.config.entities import (
    Agent,
    Channel,
    Connection,
    Project,
    Scope,
    handle_of,
    split_handle,
)
from pepe.supervisor.config.implied_model import connection_from
from pepe.supervisor.config.schema import DEFAULT_PROJECT, AgentEntry, Document, ModelEntry, ProjectEntry

T = TypeVar("T")
FIRST_AGENT = "assistant"
NO_DEFAULT = ""
"""As a `default_agent`: no agent answers unless it is named."""


class Index:
    """Names match in any case, and an id works wherever a name does. No look-up walks other projects' entries."""

    def __init__(self, document: Document, path: Path, environ: Mapping[str, str]) -> None:
        self.document = document
        self.path = path
        self._projects: dict[str, Project] = {}
        self._agents: dict[str, Agent] = {}
        self._connections: dict[str, Connection] = {}
        self._channels: dict[str, Channel] = {}
        self._agents_of: dict[str, list[Agent]] = {}
        self._connections_of: dict[str, list[Connection]] = {}
        self._retired = frozenset(document.retired_ids)
        self.projects = [self._add_project(name, entry) for name, entry in document.projects.items()]
        if DEFAULT_PROJECT not in self._projects:
            self.projects.insert(0, self._add_project(DEFAULT_PROJECT, ProjectEntry.model_construct()))
        self.agents = [self._add_agent(key, entry) for key, entry in document.agents.items()]
        self.channels = [self._add_channel(key, entry) for key, entry in document.channels.items()]
        self.unread: list[str] = []
        """A warning for each entry that is left out."""
        for listed in listed_in(document):
            try:
                self.channels.append(self._add_listed(listed))
            except (ValueError, UsageError, ConfigError) as error:
                self.unread.append(f"{'.'.join(listed.place)} is not read as a channel: {str(error).rstrip('.')}.")
        self.connections = [self._add_connection(key, entry) for key, entry in document.models.items()]
        if self.project().id not in self._connections_of and (found := connection_from(environ)):
            self.connections.append(found)
            self._connections[found.name] = found
            self._connections_of[self.project().id] = [found]

    def adjusted(self, agent: Agent) -> Agent:
        """The agent as it is in force. In a trusted folder that can differ from how it is written."""
        return agent

    def derived_id(self, name: str, project: Project | None = None) -> str:
        """The id of a project, or of an agent in one, that is written without any. The next write stores it.

        It skips the `retired_ids`, so that a namesake does not get the id of one that was renamed or removed.
        """
        seed = name if project is None or project is self.project() else f"{project.id}/{name}"
        seeds = (f"{seed.lower()}{'#' * attempt}".encode() for attempt in itertools.count())
        ids = (f"{'a' if project else 'p'}_{hashlib.sha256(seed).hexdigest()[:8]}" for seed in seeds)
        return next(candidate for candidate in ids if candidate not in self._retired)

    def _index(self, index: dict[str, T], section: str, item: T, *references: str) -> T:
        for reference in references:
            if index.setdefault(reference.lower(), item) is not item:
                raise ConfigError(
                    f"{self.path}: two {section} have the name or id {reference!r} (case does not count); change one."
                )
        return item

    def _owner(self, section: str, key: str) -> tuple[Project, str]:
        project, name = split_handle(key)
        if project.lower() not in self._projects:
            fix = f'add "{project}": {{}} under "projects".{suggest(project, self.document.projects)}'
            raise ConfigError(f"{self.path}: {section}.{key} belongs to a project that does not exist; {fix}")
        return self._projects[project.lower()], name

    def _add_project(self, name: str, entry: ProjectEntry) -> Project:
        project = Project(entry.id or self.derived_id(name), name, entry)
        return self._index(self._projects, "projects", project, name, project.id)

    def _add_agent(self, key: str, entry: AgentEntry) -> Agent:
        project, name = self._owner("agents", key)
        agent = self.adjusted(Agent(entry.id or self.derived_id(name, project), name, project, entry, key))
        self._agents_of.setdefault(project.id, []).append(agent)
        return self._index(self._agents, "agents", agent, agent.handle, agent.id)

    def _add_channel(self, key: str, entry: ChannelEntry, elsewhere: tuple[str, ...] = ()) -> Channel:
        project, name = self._owner("channels", key)
        derived = self.derived_channel_id(project, entry.provider, name)
        channel = Channel(entry.id or derived, name, project, entry, key, elsewhere)
        if elsewhere and self._channels.keys() & {channel.handle.lower(), channel.id.lower()}:
            raise ValueError("another channel has its name or id")
        return self._index(self._channels, "channels", channel, channel.handle, channel.id)

    def _add_listed(self, listed: Listed) -> Channel:
        agent = self.agent(listed.reference("agent"), listed.reference("project"))
        return self._add_channel(handle_of(agent.project.name, listed.name), listed.entry(agent.name), listed.place)

    def derived_channel_id(self, project: Project, provider: str, name: str) -> str:
        seeds = (f"{project.id}/{provider}/{name}{'#' * attempt}".lower().encode() for attempt in itertools.count())
        ids = (f"c_{hashlib.sha256(seed).hexdigest()[:8]}" for seed in seeds)
        return next(candidate for candidate in ids if candidate not in self._retired)

    def agent_on(self, channel: Channel) -> Agent | None:
        """The one that answers on it. The channel may be of an earlier config."""
        if (project := self.find_project(channel.project.id)) is None:
            return None
        if found := self.find_agent(channel.entry.agent, project):
            return found
        stand_in = self.stand_in(project)
        return stand_in if stand_in and channel.entry.agent in (stand_in.name, stand_in.handle, stand_in.id) else None

    def find_channel(self, name: str, project: Project) -> Channel | None:
        found = self._channels.get(self._within(name, project)) or self.channel_by_id(name)
        return found if found and found.project.id == project.id else None

    def channel_by_id(self, channel_id: str) -> Channel | None:
        found = self._channels.get(channel_id.lower())
        return found if found and found.id == channel_id else None

    def _add_connection(self, key: str, entry: ModelEntry) -> Connection:
        project, name = self._owner("models", key)
        connection = Connection(handle_of(project.name, name), entry, key)
        self._connections_of.setdefault(project.id, []).append(connection)
        return self._index(self._connections, "models", connection, connection.name)

    def find_project(self, reference: str) -> Project | None:
        return self._projects.get(reference.lower())

    def project(self, reference: str | None = None) -> Project:
        """Only None means the default project. An empty name is likely a script's unset variable, and is refused."""
        if found := self.find_project(DEFAULT_PROJECT if reference is None else reference):
            return found
        near = suggest(reference or "", (project.name for project in self.projects))
        raise UsageError(f"There is no project {reference!r}.{near} See `pepe project list`.")

    def _within(self, reference: str, project: Project) -> str:
        owner, name = split_handle(reference, project.name)
        known = self._projects.get(owner.lower())
        return handle_of(known.name if known else owner, name).lower()

    def find_agent(self, reference: str, project: Project | None = None) -> Agent | None:
        """By handle or id. Given a project, only its agents are found, also by their bare names."""
        by_id = self._agents.get(reference.lower())
        if by_id and by_id.id.lower() != reference.lower():
            by_id = None
        found = self._agents.get(self._within(reference, project or self.project())) or by_id
        return found if found and (project is None or found.project is project) else None

    def agent(self, reference: str | None = None, project: str | None = None) -> Agent:
        """The agent so named, or with no name the project's default agent."""
        owner = None if project is None else self.project(project)
        if reference is None:
            return self.default_agent(owner or self.project())
        if found := self.find_agent(reference, owner):
            return found
        stand_in = self.stand_in(owner or self.project())
        if stand_in and reference in (stand_in.name, stand_in.handle, stand_in.id):
            return stand_in
        if owner:  # the names in other projects are not this one's to know
            near = suggest(reference, (agent.name for agent in self.agents_of(owner)))
            where = f"in project {owner.name}.{near} See `pepe agent list --project {owner.name}`."
            raise UsageError(f"There is no agent {reference!r} {where}")
        namesakes = [agent.handle for agent in self.agents if agent.name.lower() == reference.lower()]
        near = suggest(reference, (agent.handle for agent in self.agents))
        near = f" Did you mean {namesakes[0]!r}?" if namesakes else near
        raise UsageError(f"There is no agent {reference!r}.{near} See `pepe agent list --all`.")

    def agents_of(self, project: Project) -> list[Agent]:
        return self._agents_of.get(project.id, [])

    def find_same(self, agent: Agent) -> Agent | None:
        """An agent of an earlier config as it is in this one, whatever it is called now. Never a namesake."""
        return self.agent_by_id(agent.project.id, agent.id)

    def agent_by_id(self, project_id: str, agent_id: str) -> Agent | None:
        """The agent that a stored record is bound to, unless it has been removed."""
        project = self.find_project(project_id)
        found = project and (self._agents.get(agent_id.lower()) or self.stand_in(project))
        return found if found and found.id == agent_id and found.project is project else None

    def named_default(self, project: Project) -> str | None:
        if project.entry.default_agent is None and project is self.project():
            return self.document.default_agent
        return project.entry.default_agent

    def stand_in(self, project: Project) -> Agent | None:
        """The agent that answers in a project until its first one is added."""
        if self.agents_of(project) or self.named_default(project) is not None:
            return None
        entry = AgentEntry.model_construct()
        return self.adjusted(Agent(self.derived_id(FIRST_AGENT, project), FIRST_AGENT, project, entry, None))

    @property
    def answering(self) -> list[Agent]:
        """The agents, with the stand-ins of projects that have none."""
        return [*self.agents, *filter(None, map(self.stand_in, self.projects))]

    def find_default_agent(self, project: Project) -> Agent | None:
        if (named := self.named_default(project)) is not None:
            return self.find_agent(named, project)
        return self.stand_in(project) or self.agents_of(project)[0]

    def default_agent(self, project: Project) -> Agent:
        if found := self.find_default_agent(project):
            return found
        flag = "" if project is self.project() else f" --project {project.name}"
        fix = f"Choose one with `pepe agent {'default' if self.agents_of(project) else 'add'} NAME{flag}`."
        if named := self.named_default(project):
            raise ConfigError(f"{self.path}: default_agent {named!r} is no agent of project {project.name}. {fix}")
        raise ConfigError(f"Project {project.name} has no default agent. {fix}")

    def scope(self, agent: str | None = None, project: str | None = None) -> Scope:
        if agent is not None:
            return Scope.of(self.agent(agent, project))
        return Scope(self.project(project) if project is not None else None)

    def _model_owners(self, project: Project) -> list[Project]:
        default = self.project()
        return [project, default] if project.entry.global_models and project.id != default.id else [project]

    def find_connection(self, reference: str, project: Project) -> Connection | None:
        """Among those that the project can see: its own, then with `global_models` the default project's."""
        for owner in self._model_owners(project):
            found = self._connections.get(self._within(reference, owner))
            if found and split_handle(found.name)[0].lower() == owner.name.lower():
                return found
        return None

    def connection(self, reference: str, project: Project) -> Connection:
        if found := self.find_connection(reference, project):
            return found
        if self.find_connection(reference, self.project()):
            fix = f"`pepe model add NAME --project {project.name}` gives it one of its own."
            raise UsageError(f"Project {project.name} has global_models off, so it cannot use {reference!r}. {fix}")
        near = suggest(reference, (split_handle(item.name)[1] for item in self.visible_connections(project)))
        raise UsageError(f"There is no model connection {reference!r}.{near} See `pepe model list`.")

    def name_in(self, project: Project, connection: Connection) -> str:
        """What a project must call a connection, since one of its own can hide a shared one of that name."""
        hidden = self.find_connection(connection.name, project) is not connection
        return f"{DEFAULT_PROJECT}/{connection.name}" if hidden else connection.name

    def visible_connections(self, project: Project) -> list[Connection]:
        offered = (item for owner in self._model_owners(project) for item in self._connections_of.get(owner.id, ()))
        return [item for item in offered if self.find_connection(item.name, project) is item]
