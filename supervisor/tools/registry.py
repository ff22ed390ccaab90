"""Which tools exist, and which of them an agent has."""

from collections.abc import Collection, Sequence

from pepe.protocol.errors import UsageError, suggest
from pepe.protocol.events import Notice
from pepe.protocol.tools import MCP_PLUGIN, every_tool_of, server_of
from pepe.supervisor.config.view import Agent
from pepe.supervisor.plugins.catalog import Listing
from pepe.supervisor.slots.occupancy import Occupancy
from pepe.supervisor.slots.services import Services
from pepe.supervisor.tools import ask, commands, files, lookup, manual, session, skills
from pepe.supervisor.tools.plugin_tool import McpTool, PluginTool
from pepe.supervisor.tools.tool import BuiltinTool, Tool

_FUNCTIONS = (
    commands.bash,
    commands.run_script,
    files.read_file,
    files.write_file,
    files.edit_file,
    files.move_file,
    files.list_dir,
    lookup.fetch_url,
    lookup.web_search,
    lookup.memory_search,
    ask.ask_user,
    skills.skill,
    skills.scan_skill,
    manual.docs,
    session.send_file,
    session.end_session,
)
WORKING_TOOLS: dict[str, Tool] = {function.__name__: BuiltinTool(function) for function in _FUNCTIONS}
_MANAGING = """
    config_get config_set delegate doctor enable_tool goal inspect_graph_run manage_agent manage_channel manage_graph
    manage_mcp manage_plugin rename_agent run_graph schedule_task send_to_agent set_route watch
"""
BUILTIN_NAMES = (*WORKING_TOOLS, *_MANAGING.split())


def listed_by(agent: Agent) -> list[str]:
    """An agent with no `tools` has the builtins. A plugin's tool reaches only an agent that lists it."""
    return list(dict.fromkeys(BUILTIN_NAMES if agent.entry.tools is None else agent.entry.tools))


def _with_plugins(services: Services, listings: Sequence[Listing]) -> dict[str, Tool]:
    offered = {
        spec.name: (McpTool if item.name.startswith(MCP_PLUGIN) else PluginTool)(spec, item.name)
        for item in listings
        for spec in item.offers.tools
    }
    return {**services.builtin_tools, **offered}


async def all_tools(services: Services) -> dict[str, Tool]:
    config = services.file.current()
    servers = await services.catalog.servers.listings(config) if config.document.mcp else []
    return _with_plugins(services, [*await services.catalog.listings(config), *servers])


def expanded(names: Sequence[str], known: Collection[str]) -> list[str]:
    """With each `mcp__SERVER__*` replaced by that server's tools. One that stands for none stays as it is."""

    def meant_by(name: str) -> list[str]:
        server = server_of(name)
        return [tool for tool in known if server_of(tool) == server] if server and name == every_tool_of(server) else []

    return list(dict.fromkeys(tool for name in names for tool in meant_by(name) or [name]))


def check_names(names: Sequence[str], known: Sequence[str]) -> None:
    for name in expanded(names, known):
        if name not in known:
            raise UsageError(f"There is no tool {name!r}.{suggest(name, known)} See `pepe tools`.")


async def tools_of(slots: Occupancy) -> dict[str, Tool]:
    """The tools of the turn's agent. One that is missing is left out, with a notice."""
    caller, plugins = slots.caller, slots.services.plugins
    names, known = caller.info["tools"], slots.services.builtin_tools
    if not known.keys() >= set(names):
        listings = await _listings_for(names, slots)
        known = _with_plugins(slots.services, listings)
        names = expanded(names, known)
        if missing := [name for name in names if name not in known]:
            causes = "".join(f" The plugin {item.name} does not load: {item.error}" for item in listings if item.error)
            caller.emit(Notice(f"{caller.agent.handle} lists tools that nothing offers: {', '.join(missing)}.{causes}"))
        if any(known[name].plugin for name in names if name in known):
            plugins.pool.prepare()
    return {name: known[name] for name in names if name in known}


async def _listings_for(names: Sequence[str], slots: Occupancy) -> list[Listing]:
    """Only the servers that these tools belong to are looked at."""
    catalog, config = slots.services.catalog, slots.caller.config
    servers = dict.fromkeys(server_of(name) for name in names if name not in BUILTIN_NAMES)
    own = [name for name in names if name not in BUILTIN_NAMES and server_of(name) is None]
    listings = await catalog.offering(own, config) if own else []
    if named := [server for server in servers if server]:
        listings += await catalog.servers.listings(config, named, slots.caller.agent.project)
    return listings
