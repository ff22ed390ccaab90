"""What the operator has tied to the name of a plugin or an MCP server, and which of them a project may know of."""

from collections.abc import Collection, Iterator

from pepe.protocol.errors import ToolError
from pepe.protocol.folders import folder_of
from pepe.protocol.tools import MCP_PLUGIN, server_of
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.view import Agent, Config, Project
from pepe.supervisor.installing.grants import written
from pepe.supervisor.installing.proposal import holds_data, places
from pepe.supervisor.plugins.catalog import Listing
from pepe.supervisor.plugins.enabling import hooks_of, observers_of
from pepe.supervisor.slots.pins import pinned_in
from pepe.supervisor.slots.services import Services
from pepe.supervisor.tools.registry import BUILTIN_NAMES


def require_unclaimed(config: Config, plugin: str, tools: Collection[str], command: str) -> None:
    """Other code under such a name would get what the operator gave, and removing it would undo their choice."""
    found = [*_rights(config, plugin), *(place for place, has in places(config, plugin).items() if has)]
    if named := sorted({tool for agent in config.agents for tool in _naming(agent, plugin, tools)}):
        found.append(f"agents' lists or approvals of {', '.join(named)}")
    if found:
        raise ToolError(
            f"The config ties this to {plugin}: {'; '.join(found)}. So chat cannot install, replace or remove it. "
            f"The operator can, with `{command}`."
        )


def require_no_data(home: Home, plugin: str, command: str) -> None:
    if holds_data(home.plugin_data(plugin)):
        raise ToolError(f"An earlier {plugin} left its data. Choose another name, or the operator can use `{command}`.")


def concerns(config: Config, project: Project, listing: Listing) -> bool:
    """Whether the operator has put the plugin to use in this project. Everything concerns the default project."""
    name, tools = listing.name, [tool.name for tool in listing.offers.tools]
    agents = config.agents_of(project)
    pins = (plugin for scope, _, plugin in pinned_in(config) if not scope.project or scope.project.id == project.id)
    return (
        project.id == config.project().id
        or name in project.entry.plugins
        or name in pins
        or any(channel.provider == name and channel.project.id == project.id for channel in config.channels)
        or any(name in (*hooks_of(agent), *observers_of(agent)) or any(_naming(agent, name, tools)) for agent in agents)
    )


async def last_heard(services: Services, config: Config, project: Project) -> list[Listing]:
    """Every plugin and server. No server is started for it, since that could run an `exec:` reference."""
    servers = [services.catalog.servers.last_heard(name, entry, project) for name, entry in config.document.mcp.items()]
    return [*await services.catalog.listings(config, recheck=False), *servers]


async def tools_for(services: Services, project: Project, wanted: str) -> list[str]:
    """The tools that chat may give to this project's agents. A tenant cannot help itself to the operator's keys.

    Asking a server starts it with its secrets, so only those of this project are asked, and none for a builtin.
    """
    if wanted in BUILTIN_NAMES:
        return list(BUILTIN_NAMES)
    config, catalog = services.file.current(), services.catalog
    heard = {name: catalog.servers.last_heard(name, entry, project) for name, entry in config.document.mcp.items()}
    in_use = [name for name, listing in heard.items() if concerns(config, project, listing)]
    plugins = [item for item in await catalog.listings(config) if not folder_of(item.name)]
    open_to_it = [item for item in plugins if concerns(config, project, item) or not _rights(config, item.name)]
    open_to_it += await catalog.servers.listings(config, in_use, project)
    return [*BUILTIN_NAMES, *(tool.name for item in open_to_it for tool in item.offers.tools)]


def _rights(config: Config, plugin: str) -> list[str]:
    entries = [config.plugin(plugin), *(config.plugin(plugin, project) for project in config.projects)]
    held = {
        "grants": any(written(entry.grants) for entry in entries),
        "secrets": any(entry.secrets for entry in entries),
        "settings": any(entry.settings for entry in entries),
        "trusted_output": any(entry.trusted_output for entry in entries),
        "allow_unconfined": entries[0].allow_unconfined,
    }
    return [what for what, present in held.items() if present]


def _naming(agent: Agent, plugin: str, tools: Collection[str]) -> Iterator[str]:
    entry, server = agent.entry, plugin.removeprefix(MCP_PLUGIN) if plugin.startswith(MCP_PLUGIN) else None
    trusted = entry.trust_untrusted_content if isinstance(entry.trust_untrusted_content, list) else []
    for name in (*(entry.tools or ()), *entry.auto_approve, *trusted):
        if name in tools or (server and server_of(name) == server):
            yield name
