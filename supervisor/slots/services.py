"""The parts of a supervisor that outlive a turn."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from pepe.sandbox.backends import Sandbox
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.presence import Presence
from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.models.client import Models
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.plugins.calls import Plugins
from pepe.supervisor.plugins.catalog import Catalog
from pepe.supervisor.plugins.observers import Observers
from pepe.supervisor.plugins.requests import Caller
from pepe.supervisor.store.database import Database
from pepe.supervisor.store.sessions import Sessions
from pepe.supervisor.store.space import Space
from pepe.supervisor.store.traces import Traces
from pepe.supervisor.usage.accounts import Accounts
from pepe.supervisor.web.personas import Personas

if TYPE_CHECKING:
    from pepe.supervisor.tools.tool import Tool
    from pepe.supervisor.turn.attempts import Attempts
    from pepe.supervisor.turn.conversation import Conversation
    from pepe.supervisor.turn.request import Stop


@dataclass(frozen=True)
class Services:
    """`index_attempts` holds, by plugin and agent id, the memory digest that background indexing last set out for."""

    file: ConfigFile
    secrets: Secrets
    models: Models
    sandbox: Sandbox
    plugins: Plugins
    catalog: Catalog
    observers: Observers
    traces: Traces
    sessions: Sessions
    space: Space
    accounts: Accounts
    personas: Personas
    builtin_tools: Mapping[str, "Tool"]
    database: Database
    presence: Presence
    pursue: Callable[["Attempts", str, "Stop"], Awaitable[tuple[str, "Stop"]]]
    """Takes over a turn that has answered while a goal is active. Goals stand above the turn, so it is handed in."""
    index_attempts: dict[tuple[str, str], str] = field(default_factory=dict)
    harnesses_set_up: set[tuple[str, str]] = field(default_factory=set)
    claims: set[str] = field(default_factory=set)
    """The tokens under which this process is at work on graph runs."""
    conversations: "WeakValueDictionary[str, Conversation]" = field(default_factory=WeakValueDictionary)

    def outside(self, plugin: str, caller: Caller) -> Outside | None:
        """What text written by this plugin does to a run."""
        project = caller.agent.project
        if caller.config.plugin(plugin, project).trusted_output:
            return None
        return Outside(f"plugin {plugin}", plugin if self.plugins.is_offline(plugin, project) else None)
