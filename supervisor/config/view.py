"""One state of the config, as everything else reads it: which setting wins, and what an agent may do to another."""

from typing import Any, Literal, TypeVar

from pepe.protocol.tools import MCP_PLUGIN
from pepe.sandbox.command import Settings
from pepe.supervisor.config.entities import (
    Agent,
    Channel,
    Chosen,
    Connection,
    Origin,
    Project,
    Scope,
    handle_of,
    split_handle,
)
from pepe.supervisor.config.index import FIRST_AGENT, NO_DEFAULT, Index
from pepe.supervisor.config.plugin_schema import PluginEntry

__all__ = [
    "FIRST_AGENT",
    "NO_DEFAULT",
    "Agent",
    "Channel",
    "Chosen",
    "Config",
    "Connection",
    "Origin",
    "Project",
    "Scope",
    "handle_of",
    "split_handle",
]

T = TypeVar("T")
ScopedKey = Literal["slots", "slot_timeouts_ms", "slot_on_failure", "tool_timeouts_ms"]
EVERYONE = "*"


class Config(Index):
    instructions = ""
    """What a trusted folder's settings add to the system prompt."""

    def routes(self, agent: Agent) -> list[Agent]:
        """The others that it may message, all of them in its own project."""
        if (sender := self.find_same(agent)) is None:
            return []
        peers = (self.find_agent(name, sender.project) for name in sender.entry.can_message)
        return list({peer.id: peer for peer in peers if peer and peer is not sender}.values())

    def may_manage(self, admin: Agent, target: Agent) -> bool:
        """By `can_manage` as it is in this config. Unset means itself, and "*" all of its own project."""
        current = self.find_same(admin)
        if current is None or target.project.id != current.project.id:
            return False
        if (names := current.entry.can_manage) is None:
            return target.id == current.id
        named = (self.find_agent(name, current.project) for name in names)
        return EVERYONE in names or any(found and found.id == target.id for found in named)

    def may_create(self, admin: Agent, name: str) -> bool:
        """Whether it would manage a new agent of this name, which is in its own project."""
        current = self.find_same(admin)
        if current is None or self.find_project(split_handle(name, current.project.name)[0]) is not current.project:
            return False
        wanted, names = self._within(name, current.project), current.entry.can_manage or ()
        return any(item == EVERYONE or self._within(item, current.project) == wanted for item in names)

    def default_connection(self, project: Project) -> Connection | None:
        inherits = project.entry.global_models or project.id == self.project().id
        inherited = self.document.default_model if inherits else None
        if named := project.entry.default_model or inherited:
            return self.connection(named, project)
        firsts = (self._connections_of.get(owner.id) for owner in self._model_owners(project))
        return next((connections[0] for connections in firsts if connections), None)

    def chain(self, agent: Agent) -> list[Connection]:
        """The agent's connection, then its fallbacks. Those of a fallback are not followed."""
        named, project = agent.entry.model, agent.project
        first = self.connection(named, project) if named else self.default_connection(project)
        if first is None:
            return []
        names = agent.entry.fallbacks
        if names is None:  # they mean what the connection's owner meant, not a tenant's connections of those names
            names, project = first.entry.fallbacks, self.project(split_handle(first.name)[0])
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
