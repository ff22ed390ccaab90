"""Adding and removing MCP servers."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from pepe.protocol.errors import PepeError, UsageError
from pepe.protocol.failures import PluginFailure
from pepe.protocol.tools import MCP_PLUGIN, server_of
from pepe.sandbox.erase import erase
from pepe.supervisor.config.file import ConfigFile, Guard, unguarded
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.mcp import checked_server, delete_server, save_server
from pepe.supervisor.config.parse import Raw
from pepe.supervisor.config.plugin_schema import McpEntry
from pepe.supervisor.config.view import Agent, Config
from pepe.supervisor.plugins import mcp_program
from pepe.supervisor.plugins.catalog import Catalog, Listing


@dataclass(frozen=True)
class Proposal:
    """`fields` are as they would be written in the config."""

    name: str
    fields: Raw
    entry: McpEntry


def propose(config: Config, name: str, given: Raw) -> Proposal:
    """With a command or a URL, a whole entry. With neither, additions to the one that exists. Raises UsageError."""
    fields = dict(given)
    if "command" in fields:
        argv = mcp_program.as_typed(fields["command"], fields.get("args", ()))
        fields |= {"command": argv[0], "args": argv[1:], "program_paths": mcp_program.program_paths(argv)}
    elif "url" not in fields:
        if name not in config.document.mcp:
            raise UsageError(f"Say how to reach {name}: with --command and --args, or with --url.")
        if "args" in fields:
            raise UsageError("--args needs --command, since the files that the server can read follow from both.")
        fields = _added(config.document.mcp[name].model_dump(exclude_unset=True), fields)
    return Proposal(name, fields, checked_server(config, name, fields))


async def add(file: ConfigFile, catalog: Catalog, proposal: Proposal, *, guard: Guard = unguarded) -> Listing:
    """Nothing is saved unless the server starts and lists its tools."""
    name, is_new = proposal.name, proposal.name not in file.current().document.mcp
    try:
        offers = await catalog.servers.trial(name, proposal.entry)
    except PluginFailure as failure:
        if is_new:
            # Only if it is empty: `remove --keep-data` may have left data under this name.
            with suppress(OSError):
                await asyncio.to_thread(file.home.plugin_data(MCP_PLUGIN + name).rmdir)
        raise PepeError(f"{name} was not {'added' if is_new else 'changed'}: {failure.detail}") from failure
    await asyncio.to_thread(save_server, file, name, proposal.fields, guard)
    await catalog.records.forget(MCP_PLUGIN + name)
    return await catalog.servers.remember(name, proposal.entry, offers)


async def remove(file: ConfigFile, catalog: Catalog, name: str, *, keep_data: bool, guard: Guard = unguarded) -> None:
    await asyncio.to_thread(delete_server, file, name, guard)
    if not keep_data:
        await asyncio.to_thread(_erase_data, file.home, MCP_PLUGIN + name)
    await catalog.records.forget(MCP_PLUGIN + name)


def agents_naming(config: Config, server: str) -> list[Agent]:
    """Those that list or approve any of its tools."""
    return [
        agent
        for agent in config.agents
        if any(server_of(tool) == server for tool in (*(agent.entry.tools or ()), *agent.entry.auto_approve))
    ]


def _added(old: Raw, new: Raw) -> Raw:
    merged = dict(old)
    for key, value in new.items():
        if isinstance(value, dict):
            value = _added(old.get(key, {}), value)
        elif isinstance(value, list):
            value = list(dict.fromkeys([*old.get(key, ()), *value]))
        merged[key] = value
    return merged


def _erase_data(home: Home, plugin: str) -> None:
    log = home.plugin_log(plugin)
    for path in (home.plugin_data(plugin), log, log.with_suffix(".log.1")):
        erase(path)
