"""The doctor's findings about one project. None runs a command, spends money or quotes a plugin or a provider."""

import asyncio
from collections.abc import AsyncIterator, Iterator

from pepe.protocol.errors import PepeError, UsageError
from pepe.protocol.slots import BUILTIN
from pepe.protocol.tools import MCP_PLUGIN, server_of
from pepe.sandbox import report
from pepe.supervisor.config.schema import HooksEntry
from pepe.supervisor.config.secrets import is_reference
from pepe.supervisor.config.view import Agent, Config, Connection, Project, Scope
from pepe.supervisor.doctor import Found, Level, agent_findings
from pepe.supervisor.management import claims
from pepe.supervisor.plugins.catalog import Listing
from pepe.supervisor.plugins.enabling import hooks_of, observers_of
from pepe.supervisor.slots.pins import pinned_in
from pepe.supervisor.slots.services import Services
from pepe.supervisor.slots.status import tripped
from pepe.supervisor.tools.registry import BUILTIN_NAMES


async def examine_project(services: Services, config: Config, agent: Agent, *, live: bool) -> list[Found]:
    project = agent.project
    listings = [
        item for item in await claims.last_heard(services, config, project) if claims.concerns(config, project, item)
    ]
    return [
        *[found async for found in _models(services, config, agent, live)],
        *_agents(config, project, listings),
        *_plugins(services, config, project, listings),
        *([await _sandbox(config, agent)] if live else []),
    ]


async def _models(services: Services, config: Config, agent: Agent, live: bool) -> AsyncIterator[Found]:
    try:
        chain = config.chain(agent)
    except UsageError:
        chain = []
    if not chain:
        yield Level.PROBLEM, "you have no model connection"
    for connection in config.visible_connections(agent.project):
        level, text = await _connection(services, connection, live and connection in chain)
        yield level, f"model {connection.name} {text}"


async def _connection(services: Services, connection: Connection, live: bool) -> Found:
    entry = connection.entry
    values = [entry.base_url, entry.api_key or "", *entry.headers.values()]
    if any(value.startswith("exec:") for value in values):
        return Level.OK, "gets a value from a command, which was not run"
    try:
        for value in filter(is_reference, values):
            await services.secrets.resolve(value, connection.name, secret=value != entry.base_url)
    except PepeError:
        return Level.PROBLEM, "refers to a secret that is not set"
    try:
        if live:
            await services.models.offered(connection)
    except PepeError:
        return Level.WARNING, "gave no list of its models, so it may be down or have a wrong key"
    return Level.OK, "answers" if live else "is configured"


def _agents(config: Config, project: Project, listings: list[Listing]) -> Iterator[Found]:
    tools = [*BUILTIN_NAMES, *(tool.name for item in listings for tool in item.offers.tools)]
    # What a server that has never run offers is unknown, which is no fault.
    unheard = {item.name for item in listings if not (item.offers.tools or item.error)}
    listed = (name for agent in config.agents_of(project) for name in agent.entry.tools or ())
    tools += [name for name in listed if f"{MCP_PLUGIN}{server_of(name)}" in unheard]
    try:
        config.default_agent(project)
    except UsageError:
        yield Level.PROBLEM, "the project's default agent does not exist"
    for agent in config.agents_of(project):
        yield from ((level, f"agent {agent.name}: {text}") for level, text in agent_findings(config, agent, tools))


def _plugins(services: Services, config: Config, project: Project, listings: list[Listing]) -> Iterator[Found]:
    for item in listings:
        if item.error:
            yield Level.PROBLEM, f"plugin {item.name} does not load"
        elif tripped(services, item.name, project):
            yield Level.PROBLEM, f"plugin {item.name} keeps failing"
        else:
            yield Level.OK, f"plugin {item.name} has no known fault"
    used = {plugin for scope, _, plugin in pinned_in(config) if not scope.project or scope.project.id == project.id}
    for agent in config.agents_of(project):
        used.update(hooks_of(agent), observers_of(agent))
    for name in sorted(used - {BUILTIN, *HooksEntry.model_fields, *(item.name for item in listings)}):
        yield Level.PROBLEM, f"plugin {name} is pinned, a hook or an observer, but is not installed"


async def _sandbox(config: Config, agent: Agent) -> Found:
    found = await asyncio.to_thread(report.inspect, config.sandbox(Scope.of(agent)), attended=True)
    if found.problems:
        return Level.PROBLEM, "your sandbox cannot run commands"
    return Level.WARNING if found.warnings else Level.OK, f"your commands run on the backend {found.backend}"
