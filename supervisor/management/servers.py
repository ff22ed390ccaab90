"""What manage_mcp does."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from urllib.parse import parse_qsl, urlsplit

from pepe.protocol.errors import PepeError, ToolError, suggest
from pepe.protocol.text import one_line
from pepe.protocol.tools import MCP_PLUGIN, every_tool_of
from pepe.sandbox.tasks import in_thread
from pepe.supervisor.config.mcp import checked_server
from pepe.supervisor.config.parse import Raw
from pepe.supervisor.config.secrets import is_reference, is_secret
from pepe.supervisor.config.view import Config
from pepe.supervisor.management import claims
from pepe.supervisor.management.authority import acting, is_at_home, require_home
from pepe.supervisor.management.plugins import described, failed, in_their_words
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.plugins import mcp_changes, mcp_program
from pepe.supervisor.plugins.catalog import Listing
from pepe.supervisor.tools.tool import Output, ToolContext
from pepe.supervisor.web import addresses

_ADD = "pepe mcp add"
# These would run code in the starter, which has not yet given up the right to start programs.
_LOADERS = re.compile("LD_|DYLD_|PYTHON|GCONV_", re.IGNORECASE)


async def listed(ctx: ToolContext) -> Output:
    found = list(_known(ctx).values())
    return in_their_words(ctx, "\n".join(map(described, found)) or "There are no MCP servers.", found)


async def tools(ctx: ToolContext, name: str) -> Output:
    services, listing = ctx.slots.services, _require(ctx, name)
    config = services.file.current()
    listing = await services.catalog.servers.ask(name, config.document.mcp[name], acting(ctx, config).project)
    if listing.error:
        text = f"{name} does not start: {listing.error}" if is_at_home(ctx, config) else described(listing)
        return Output(text, error=True, outside=ctx.slots.outside(listing.name))
    lines = (f"{tool.name}: {one_line(tool.description)}" for tool in listing.offers.tools)
    return in_their_words(ctx, "\n".join(lines) or f"{name} has no tools.", [listing])


async def add(ctx: ToolContext, name: str, fields: Raw) -> Output:
    services, plugin = ctx.slots.services, MCP_PLUGIN + name

    def guard(config: Config) -> None:
        require_home(ctx, config, _ADD)
        if name in config.document.mcp:
            raise ToolError(f"{name} exists already, and chat changes no server. Remove it first.")
        claims.require_unclaimed(config, plugin, (), _ADD)

    guard(config := services.file.current())
    _require_plain(fields)
    if url := checked_server(config, name, fields).url:
        await _require_public(url, acting(ctx, config).entry.fetch_hosts)
        fields = {**fields, "public_only": True}
    else:
        fields = {**fields, **await in_thread(partial(_program, fields["command"]))}
    await in_thread(partial(claims.require_no_data, services.file.home, plugin, _ADD))
    proposal = mcp_changes.Proposal(name, fields, checked_server(config, name, fields))
    try:
        listing = await mcp_changes.add(services.file, services.catalog, proposal, guard=guard)
    except PepeError as error:
        return failed(ctx, error, Outside(f"plugin {plugin}"))
    use = f"Its tools reach only the agents that list them, one by one or as {every_tool_of(name)}."
    return in_their_words(ctx, f"Added {described(listing)}.\n{use}", [listing])


async def remove(ctx: ToolContext, name: str) -> Output:
    services, command = ctx.slots.services, f"pepe mcp remove {one_line(name, 32)}"

    def guard(config: Config) -> None:
        require_home(ctx, config, command)
        claims.require_unclaimed(config, MCP_PLUGIN + name, (), command)
        entry = config.document.mcp.get(name)
        if entry and (
            is_reference(entry.url or "") or any(is_secret(*pair) for pair in (entry.env | entry.headers).items())
        ):
            raise ToolError(f"{name} holds secrets, so chat cannot remove it. The operator can, with `{command}`.")

    guard(services.file.current())
    await mcp_changes.remove(services.file, services.catalog, name, keep_data=True, guard=guard)
    return Output(f"Removed {name}, and kept its data.")


def _known(ctx: ToolContext) -> dict[str, Listing]:
    config, servers = ctx.slots.services.file.current(), ctx.slots.services.catalog.servers
    project = acting(ctx, config).project
    heard = {name: servers.last_heard(name, entry, project) for name, entry in config.document.mcp.items()}
    return {name: listing for name, listing in heard.items() if claims.concerns(config, project, listing)}


def _require(ctx: ToolContext, name: str) -> Listing:
    if name not in (known := _known(ctx)):
        raise ToolError(f"There is no MCP server {one_line(name, 80)!r}.{suggest(name, known)}")
    return known[name]


def _require_plain(fields: Raw) -> None:
    """The entry is read later as if the operator had written it, so nothing in it may be a secret or refer to one."""
    url, env = fields.get("url", "").strip(), fields.get("env", {})
    try:
        parts = urlsplit(url)
    except ValueError:
        raise ToolError("That is not a valid URL.") from None
    pairs = [*env.items(), *fields.get("headers", {}).items(), *parse_qsl(parts.query)]
    if is_reference(url) or "@" in parts.netloc or any(is_secret(*pair) for pair in pairs):
        raise ToolError(f"Chat cannot store a secret, or a reference to one. The operator can, with `{_ADD}`.")
    if loader := next(filter(_LOADERS.match, env), None):
        raise ToolError(f"Chat cannot set {one_line(loader, 64)}. The operator can, with `{_ADD}`.")


async def _require_public(url: str, hosts: Sequence[str] | None) -> None:
    """For a clear refusal now. `public_only` has the address checked again at every connection."""
    host = urlsplit(url).hostname or ""
    if hosts is not None and not addresses.is_listed(host, hosts):
        raise ToolError(f"The host is not among those allowed ({', '.join(hosts) or 'none'}).")
    found: Sequence[addresses.Address] = ()
    with suppress(OSError, UnicodeError):
        found = [spelled] if (spelled := addresses.literal(host)) else await addresses.system_resolver(host)
    if not all(map(addresses.is_public, found)):
        raise ToolError(f"The host has a private address, which chat cannot reach. The operator can use `{_ADD}`.")


def _program(command: str) -> Raw:
    """Nothing that chat wrote decides what the server can read: it gets what every worker has, and no script."""
    if command in (sys.executable, "python", "python3"):
        return {"command": sys.executable, "program_paths": mcp_program.program_paths([sys.executable])}
    if os.sep in command and os.path.dirname(command) not in os.get_exec_path():
        raise ToolError(f"Chat can start only a program on the PATH. The operator can add others with `{_ADD}`.")
    return {"command": mcp_program.locate(command, ())[0], "program_paths": []}
