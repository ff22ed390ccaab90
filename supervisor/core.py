"""Starting and stopping a supervisor."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing

from pepe.protocol.messages import Message
from pepe.sandbox.backends import Sandbox
from pepe.supervisor.backup import lock
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.presence import Presence
from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.goals.pursuit import pursue
from pepe.supervisor.management.tools import MANAGEMENT_TOOLS
from pepe.supervisor.models.client import Models
from pepe.supervisor.plugins.calls import Plugins
from pepe.supervisor.plugins.catalog import Catalog
from pepe.supervisor.plugins.health import Health
from pepe.supervisor.plugins.monitor import Timed
from pepe.supervisor.plugins.observers import Observers
from pepe.supervisor.plugins.requests import Caller
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.database import Database
from pepe.supervisor.store.health import HealthRecords
from pepe.supervisor.store.plugins import PluginRecords
from pepe.supervisor.store.sessions import Sessions
from pepe.supervisor.store.space import Space
from pepe.supervisor.store.traces import Traces
from pepe.supervisor.tools.registry import WORKING_TOOLS
from pepe.supervisor.turn.model_path import complete_for_plugin
from pepe.supervisor.usage.accounts import Accounts
from pepe.supervisor.web.personas import Personas

BUILTIN_TOOLS = {**WORKING_TOOLS, **MANAGEMENT_TOOLS}


@asynccontextmanager
async def supervisor(file: ConfigFile, *, attended: bool = True) -> AsyncIterator[Services]:
    """Workers, containers and connections start on first need, and none outlives the block."""
    home, secrets = file.home, Secrets(file.home)
    async with AsyncExitStack() as stack:
        stack.enter_context(lock.shared(home))
        secrets.learn_from(file.current())
        home.make(home.database.parent)
        presence = stack.enter_context(closing(Presence(home)))
        database = Database(home.database)
        stack.push_async_callback(database.close)
        models, sandbox = Models(secrets), Sandbox(home.root, attended=attended)
        traces, health = Traces(database), Health(HealthRecords(database), secrets)
        accounts = Accounts(database, file, traces, lambda meter, spender: Timed(meter, spender, health.monitor))
        stack.push_async_callback(accounts.close)

        async def complete(caller: Caller, plugin: str, messages: list[Message]) -> str:
            return await complete_for_plugin(services, caller, plugin, messages)

        plugins = Plugins(file, secrets, health, accounts, complete)
        for part in (models, sandbox, plugins):
            stack.push_async_callback(part.close)
        catalog = Catalog(home, plugins, PluginRecords(database))
        observers = Observers(plugins, catalog)
        stack.push_async_callback(observers.close)
        services = Services(
            file,
            secrets,
            models,
            sandbox,
            plugins,
            catalog,
            observers,
            traces,
            Sessions(database),
            Space(database),
            accounts,
            Personas(home, secrets),
            BUILTIN_TOOLS,
            database,
            presence,
            pursue,
        )
        yield services
