"""`pepe mcp`"""

import shlex
from typing import Annotated, Any

import typer

from pepe.cli import plugin_grants as flags
from pepe.cli import terminal
from pepe.cli.arguments import ServerName
from pepe.cli.options import AsJson
from pepe.cli.running import supervised
from pepe.protocol.errors import PepeError, UsageError
from pepe.protocol.text import one_line
from pepe.protocol.tools import every_tool_of
from pepe.supervisor.config.mcp import require_server
from pepe.supervisor.config.secrets import is_reference, is_secret
from pepe.supervisor.installing.grants import written
from pepe.supervisor.installing.wording import server_abilities
from pepe.supervisor.plugins import mcp_changes
from pepe.supervisor.plugins.catalog import Listing
from pepe.supervisor.slots.services import Services

app = typer.Typer(no_args_is_help=True, help="Add, list and remove MCP servers.")


@app.command()
def add(
    context: typer.Context,
    name: ServerName,
    command: Annotated[str | None, typer.Option("--command", metavar="PROGRAM", help="A stdio server.")] = None,
    args: Annotated[
        str | None, typer.Option("--args", metavar="TEXT", help="Its arguments, quoted as for a shell.")
    ] = None,
    env: Annotated[list[str] | None, typer.Option("--env", metavar="NAME=VALUE", help="A variable of its own.")] = None,
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="A streamable HTTP server.")] = None,
    header: Annotated[list[str] | None, typer.Option("--header", metavar="'NAME: VALUE'", help="Sent to it.")] = None,
    transport: Annotated[
        str | None, typer.Option("--transport", metavar="auto|streamable", help="Both mean the same.")
    ] = None,
    read_paths: flags.ReadPaths = None,
    workspace: flags.Workspace = None,
    sockets: flags.Sockets = False,
    exec: flags.Exec = False,
    memory_mb: flags.MemoryMb = None,
    disk_mb: flags.DiskMb = None,
    timeout_ms: flags.TimeoutMs = None,
    startup_ms: flags.StartupMs = None,
    max_workers: flags.MaxWorkers = None,
    keep_warm: flags.KeepWarm = False,
    trusted_output: Annotated[bool, typer.Option("--trusted-output", help="Its text does not taint a run.")] = False,
    allow_unconfined: flags.AllowUnconfined = False,
) -> None:
    """Start a server and list its tools, then save it. Without --command or --url, add to one that is saved."""
    given = {
        "command": command,
        "args": _words(args or ""),
        "env": _pairs(env, "=", "--env takes NAME=VALUE, such as 'TOKEN=${TOKEN}'."),
        "url": url,
        "headers": _pairs(header, ":", "--header takes NAME: VALUE, such as 'Authorization: Bearer ${TOKEN}'."),
        "transport": transport,
        "grants": written(flags.to_grant(context.params, {})),
        "trusted_output": trusted_output,
        "allow_unconfined": allow_unconfined,
    }

    async def work(services: Services) -> Listing:
        fields = {key: value for key, value in given.items() if value}
        proposal = mcp_changes.propose(services.file.current(), name, fields)
        terminal.say("\n  ".join([f"{name} will be able to:", *server_abilities(proposal.entry)]))
        for key, value in (*proposal.entry.env.items(), *proposal.entry.headers.items()):
            if is_secret(key, value) and not is_reference(value):
                terminal.warn(f"{key} will be written in the config itself. A reference keeps it out: '${{VAR}}'.")
        return await mcp_changes.add(services.file, services.catalog, proposal)

    listing = supervised(work)
    _warn_of_problems(name, listing)
    count = len(listing.offers.tools)
    terminal.say(f"Saved {name}, which has {count} tool{'s' * (count != 1)}; `pepe mcp tools {name}` lists them.")
    terminal.say(f"They reach the agents that list them: pepe agent add AGENT --tools '{every_tool_of(name)}'")


@app.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the servers, with the tools that each offered when it last ran."""

    async def work(services: Services) -> list[dict[str, Any]]:
        config = services.file.current()
        listings = await services.catalog.servers.listings(config)
        return [
            {
                "name": name,
                "transport": "streamable" if entry.url else "stdio",
                "target": services.secrets.mask(entry.url or shlex.join([entry.command or "", *entry.args])),
                "program_paths": entry.program_paths,
                "grants": written(entry.grants),
                "trusted_output": entry.trusted_output,
                "tools": [tool.name for tool in listing.offers.tools],
                "error": listing.error,
                "problems": listing.offers.problems,
            }
            for (name, entry), listing in zip(config.document.mcp.items(), listings, strict=True)
        ]

    servers = supervised(work)
    if as_json:
        terminal.answer_json(servers)
    elif not servers:
        terminal.say("There are no MCP servers. Add one: pepe mcp add NAME --command PROGRAM")
    else:
        rows = (
            (
                item["name"],
                item["target"],
                ",".join(item["grants"]) or "-",
                len(item["tools"]),
                f"does not start: {one_line(item['error'])}" if item["error"] else "; ".join(item["problems"]) or "ok",
            )
            for item in servers
        )
        terminal.table(("server", "target", "grants", "tools", "state"), rows)


@app.command()
def tools(name: ServerName, as_json: AsJson = False) -> None:
    """Start a server and list its tools. Turns use this list from then on."""

    async def work(services: Services) -> Listing:
        config = services.file.current()
        return await services.catalog.servers.ask(name, require_server(config, name), config.project())

    listing = supervised(work)
    if listing.error:
        raise PepeError(f"{name} does not start: {listing.error}")
    _warn_of_problems(name, listing)
    if as_json:
        terminal.answer_json([vars(tool) for tool in listing.offers.tools])
    else:
        terminal.table(
            ("tool", "description"), ((tool.name, one_line(tool.description, 90)) for tool in listing.offers.tools)
        )


@app.command()
def remove(
    name: ServerName,
    keep_data: Annotated[bool, typer.Option("--keep-data", help="Keep its data folders and log.")] = False,
) -> None:
    """Remove a server, with its data and log."""

    async def work(services: Services) -> None:
        await mcp_changes.remove(services.file, services.catalog, name, keep_data=keep_data)
        terminal.say(f"Removed {name}{'' if keep_data else ' and its data'}.")
        for agent in mcp_changes.agents_naming(services.file.current(), name):
            terminal.warn(f"{agent.handle} still lists or approves its tools, and would those of a new {name}.")

    supervised(work)


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError(f"--args cannot be read: {str(error).lower()}. Quote them as for a shell.") from error


def _pairs(given: list[str] | None, separator: str, usage: str) -> dict[str, str]:
    parts = [item.partition(separator) for item in given or ()]
    if not all(key.strip() and found for key, found, _ in parts):
        raise UsageError(usage)
    return {key.strip(): value.strip() for key, _, value in parts}


def _warn_of_problems(name: str, listing: Listing) -> None:
    for problem in listing.offers.problems:
        terminal.warn(f"{name}: {problem}")
