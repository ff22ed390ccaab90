"""One state of the config, indexed: what a name refers to, and which setting wins."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from pepe.protocol.errors import ConfigError, UsageError, suggest
from pepe.protocol.slots import ModelInfo
from pepe.protocol.tools import MCP_PLUGIN
from pepe.sandbox.command import Settings
from pepe.supervisor.config.schema import DEFAULT_PROJECT, AgentEntry, Document, ModelEntry, PluginEntry, ProjectEntry

T = TypeVar("T")
ScopedKey = Literal["slots", "slot_timeouts_ms", "slot_on_failure", "tool_timeouts_ms"]
FIRST_AGENT = "assistant"


class Origin(StrEnum):
    AGENT = "agent"
    PROJECT = "project"
    INSTALLATION = "installation"
    PLUGIN = "plugin"
    DEFAULT = "default"


@dataclass(frozen=True)
class Chosen(Generic[T]):
    value: T
    origin: Origin


@dataclass(frozen=True)
class Project:
    id: str
    name: str
    entry: ProjectEntry


@dataclass(frozen=True)
class Agent:
    """`key` is its key in the file, or None for the stand-in that answers until an agent is added."""

    id: str
    name: str
    project: Project
    entry: AgentEntry
    key: str | None

    @property
    def handle(self) -> str:
        return handle_of(self.project.name, self.name)


@dataclass(frozen=True)
class Connection:
    """`key` is its key in the file, or None for one made from environment variables."""

    name: str
    entry: ModelEntry
    key: str | None = None

    @property
    def info(self) -> ModelInfo:
        return ModelInfo(name=self.name, model=self.entry.model, context_window=self.entry.context_window)


@dataclass(frozen=True)
class Scope:
    """An agent in its project, a project, or with neither the installation."""

    project: Project | None = None
    agent: Agent | None = None

    @classmethod
    def of(cls, agent: Agent) -> "Scope":
        return cls(agent.project, agent)

    def at(self, origin: Origin) -> "Scope":
        """The scope in which a setting of this origin is written."""
        return {Origin.AGENT: self, Origin.PROJECT: Scope(self.project)}.get(origin, Scope())

    def __str__(self) -> str:
        if self.agent:
            return f"agent {self.agent.handle}"
        return f"project {self.project.name}" if self.project else "the installation"

    @property
    def flags(self) -> str:
        """The options that name this scope in a command, with a space before them."""
        if self.agent:
            return f" --agent {self.agent.handle}"
        return f" --project {self.project.name}" if self.project else ""


def handle_of(project: str, name: str) -> str:
    return name if project.lower() == DEFAULT_PROJECT else f"{project}/{name}"


def split_handle(handle: str, project: str = DEFAULT_PROJECT) -> tuple[str, str]:
    head, slash, tail = handle.partition("/")
    return (head, tail) if slash else (project, handle)


def derived_id(prefix: str, handle: str) -> str:
    """The id of an entry written by hand without one. The next write stores it, so it survives a rename."""
    return f"{prefix}_{hashlib.sha256(handle.lower().encode()).hexdigest()[:8]}"


class Config:
    """Names match in any case, and an id works wherever a name does."""

    def __init__(self, document: Document, path: Path, environ: Mapping[str, str]) -> None:
        self.document = document
        self.path = path
        self._projects: dict[str, Project] = {}
        self._agents: dict[str, Agent] = {}
        self._connections: dict[str, Connection] = {}
        self.projects = [self._add_project(name, entry) for name, entry in document.projects.items()]
        if DEFAULT_PROJECT not in self._projects:
            self.projects.insert(0, self._add_project(DEFAULT_PROJECT, ProjectEntry.model_construct()))
        self.agents = [self._add_agent(key, entry) for key, entry in document.agents.items()]
        self.connections = [self._add_connection(key, entry) for key, entry in document.models.items()]
        if not self.connections and (found := _connection_from(environ)):
            self.connections = [found]
            self._connections[found.name] = found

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
        project = Project(entry.id or derived_id("p", name), name, entry)
        return self._index(self._projects, "projects", project, name, project.id)

    def _add_agent(self, key: str, entry: AgentEntry) -> Agent:
        project, name = self._owner("agents", key)
        agent = Agent(entry.id or derived_id("a", handle_of(project.name, name)), name, project, entry, key)
        return self._index(self._agents, "agents", agent, agent.handle, agent.id)

    def _add_connection(self, key: str, entry: ModelEntry) -> Connection:
        project, name = self._owner("models", key)
        connection = Connection(handle_of(project.name, name), entry, key)
        return self._index(self._connections, "models", connection, connection.name)

    def find_project(self, reference: str) -> Project | None:
        return self._projects.get(reference.lower())

    def project(self, reference: str | None = None) -> Project:
        if found := self.find_project(reference or DEFAULT_PROJECT):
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
        owner = self.project(project) if project else None
        if reference is None:
            return self.default_agent(owner or self.project())
        if found := self.find_agent(reference, owner):
            return found
        if reference == FIRST_AGENT and (stand_in := self.default_agent(owner or self.project())).key is None:
            return stand_in
        near = suggest(reference, (agent.handle for agent in self.agents))
        where = f" in project {owner.name}" if owner else ""
        raise UsageError(f"There is no agent {reference!r}{where}.{near} See `pepe agent list --all`.")

    def default_agent(self, project: Project) -> Agent:
        named = project.entry.default_agent or (self.document.default_agent if project is self.project() else None)
        if named:
            if found := self.find_agent(named, project):
                return found
            fix = "Choose one with `pepe agent add NAME --default`."
            raise ConfigError(f"{self.path}: default_agent {named!r} is no agent of project {project.name}. {fix}")
        if first := next((agent for agent in self.agents if agent.project is project), None):
            return first
        agent_id = derived_id("a", handle_of(project.name, FIRST_AGENT))
        return Agent(agent_id, FIRST_AGENT, project, AgentEntry.model_construct(), None)

    def scope(self, agent: str | None = None, project: str | None = None) -> Scope:
        if agent is not None:
            return Scope.of(self.agent(agent, project))
        return Scope(self.project(project) if project is not None else None)

    def find_connection(self, reference: str, project: Project) -> Connection | None:
        """Among those that the project can see: its own, then the default project's."""
        for owner in (project, self.project()):
            found = self._connections.get(self._within(reference, owner))
            if found and split_handle(found.name)[0].lower() == owner.name.lower():
                return found
        return None

    def connection(self, reference: str, project: Project) -> Connection:
        if found := self.find_connection(reference, project):
            return found
        near = suggest(reference, (connection.name for connection in self.visible_connections(project)))
        raise UsageError(f"There is no model connection {reference!r}.{near} See `pepe model list`.")

    def name_in(self, project: Project, connection: Connection) -> str:
        """What a project must call a connection, since one of its own can hide a shared one of that name."""
        hidden = self.find_connection(connection.name, project) is not connection
        return f"{DEFAULT_PROJECT}/{connection.name}" if hidden else connection.name

    def visible_connections(self, project: Project) -> list[Connection]:
        return [item for item in self.connections if self.find_connection(item.name, project) is item]

    def default_connection(self, project: Project) -> Connection | None:
        if named := project.entry.default_model or self.document.default_model:
            return self.connection(named, project)
        return next(iter(self.visible_connections(project)), None)

    def chain(self, agent: Agent) -> list[Connection]:
        """The agent's connection, then its fallbacks. Those of a fallback are not followed."""
        named, project = agent.entry.model, agent.project
        first = self.connection(named, project) if named else self.default_connection(project)
        if first is None:
            return []
        names = first.entry.fallbacks if agent.entry.fallbacks is None else agent.entry.fallbacks
        chain = [first, *filter(None, (self.find_connection(name, project) for name in names))]
        return list({connection.name: connection for connection in chain}.values())

    def choose(self, scope: Scope, key: ScopedKey, name: str, default: T) -> Chosen[T]:
        """A setting by slot or tool name: the agent's, else the project's, else the installation's."""
        if scope.agent and name in (values := getattr(scope.agent.entry, key)):
            return Chosen(values[name], Origin.AGENT)
        if scope.project and name in (values := getattr(scope.project.entry, f"default_{key}")):
            return Chosen(values[name], Origin.PROJECT)
        if name in (values := getattr(self.document, key)):
            return Chosen(values[name], Origin.INSTALLATION)
        return Chosen(default, Origin.DEFAULT)

    def sandbox_choices(self, scope: Scope) -> dict[str, Chosen[Any]]:
        """Each sandbox setting, resolved on its own."""
        chosen = {name: Chosen(value, Origin.DEFAULT) for name, value in vars(Settings()).items()}
        layers = (
            (self.document.sandbox, Origin.INSTALLATION),
            (scope.project.entry.sandbox if scope.project else None, Origin.PROJECT),
            (scope.agent.entry.sandbox if scope.agent else None, Origin.AGENT),
        )
        for entry, origin in layers:
            for name in entry.model_fields_set & chosen.keys() if entry else ():
                chosen[name] = Chosen(getattr(entry, name), origin)
        return chosen

    def sandbox(self, scope: Scope) -> Settings:
        return Settings(**{name: choice.value for name, choice in self.sandbox_choices(scope).items()})

    def plugin(self, name: str, project: Project | None = None) -> PluginEntry:
        """As written. A project's grants replace the installation's; its settings and secrets are laid over them."""
        if name.startswith(MCP_PLUGIN) and (server := self.document.mcp.get(name.removeprefix(MCP_PLUGIN))):
            return PluginEntry.model_construct(
                grants=server.grants, trusted_output=server.trusted_output, allow_unconfined=server.allow_unconfined
            )
        entry = self.document.plugins.get(name, _UNSET_PLUGIN)
        if project is None or (own := project.entry.plugins.get(name)) is None:
            return entry
        replaced = {key: getattr(own, key) for key in own.model_fields_set & {"grants", "trusted_output"}}
        layered = {key: {**getattr(entry, key), **getattr(own, key)} for key in ("settings", "secrets")}
        return entry.model_copy(update={**replaced, **layered})

    def plugin_timeout(self, scope: Scope, key: ScopedKey, name: str, plugin: str, default: int) -> Chosen[int]:
        """The operator's timeout for a slot or tool, else the one granted to the plugin, else the default."""
        chosen, grants = self.choose(scope, key, name, default), self.plugin(plugin, scope.project).grants
        if chosen.origin is Origin.DEFAULT and grants and grants.timeout_ms:
            return Chosen(grants.timeout_ms, Origin.PLUGIN)
        return chosen


_UNSET_PLUGIN = PluginEntry.model_construct()


def _connection_from(environ: Mapping[str, str]) -> Connection | None:
    if environ.get("OPENAI_API_KEY") or environ.get("OPENAI_BASE_URL"):
        name, base_url, model = "openai", "https://api.openai.com/v1", "gpt-5-mini"
    elif environ.get("OPENROUTER_API_KEY"):
        name, base_url, model = "openrouter", "https://openrouter.ai/api/v1", "openrouter/auto"
    else:
        return None
    prefix = name.upper()
    entry = ModelEntry.model_construct(
        base_url=f"${{{prefix}_BASE_URL}}" if environ.get(f"{prefix}_BASE_URL") else base_url,
        model=environ.get(f"{prefix}_MODEL") or model,
        api_key=f"${{{prefix}_API_KEY}}" if environ.get(f"{prefix}_API_KEY") else None,
    )
    return Connection(name, entry)
