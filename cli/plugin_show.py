"""`pepe plugin list`, `show` and `logs`"""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated, Any

import typer

from pepe.cli import terminal
from pepe.cli.arguments import PluginName
from pepe.cli.options import AsJson, ForProject, config_file
from pepe.cli.plugin_consent import section
from pepe.cli.plugin_terms import configuration
from pepe.cli.running import supervised
from pepe.protocol.text import one_line
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.view import Config, Project
from pepe.supervisor.installing.condition import Hindrances, hindrances, troubles
from pepe.supervisor.installing.grants import beyond, written
from pepe.supervisor.installing.sources import bundled_plugins
from pepe.supervisor.installing.standing import Standing, standing
from pepe.supervisor.installing.wording import as_flags, in_words
from pepe.supervisor.plugins import source
from pepe.supervisor.plugins.catalog import Listing
from pepe.supervisor.plugins.log_reading import read_log
from pepe.supervisor.slots.services import Services


async def _hindrances(services: Services, config: Config, name: str, projects: Sequence[Project]) -> Hindrances:
    return await asyncio.to_thread(hindrances, services, config, name, projects)


def list_(as_json: AsJson = False) -> None:
    """List the installed plugins and what they offer."""

    async def work(services: Services) -> list[tuple[Listing, Hindrances]]:
        config = services.file.current()
        listings = await services.catalog.listings(config)
        return [(item, await _hindrances(services, config, item.name, config.projects)) for item in listings]

    plugins = supervised(work)
    for entry in source.strays(Home.from_environment()):
        terminal.warn(
            f"{entry} is skipped: a plugin is NAME.py or NAME/plugin.py, named with letters, digits, _ and -."
        )
    if as_json:
        terminal.answer_json([{**_offers(item), **asdict(held)} for item, held in plugins])
    elif not plugins:
        terminal.say("No plugins are installed. Add one: pepe plugin install SOURCE")
        terminal.say(f"These install by name: {', '.join(bundled_plugins())}")
    else:
        rows = (
            (item.name, *(text or "-" for text in _kinds(item).values()), _state(item, held)) for item, held in plugins
        )
        terminal.table(("plugin", *_kinds(plugins[0][0]), "state"), rows)


def _offers(item: Listing) -> dict[str, Any]:
    offers = item.offers
    hooks = {"hook": offers.has_hook, "transform_context": offers.has_transform}
    return {
        "name": item.name,
        "slot": offers.slot,
        "tools": [tool.name for tool in offers.tools],
        "hooks": [name for name, present in hooks.items() if present],
        "observes": offers.events,
        "channel": offers.channel,
        "error": item.error,
        "problems": offers.problems,
    }


def _kinds(item: Listing) -> dict[str, str]:
    offers = _offers(item)
    listed = {kind: ",".join(offers[kind]) for kind in ("tools", "hooks", "observes")}
    return {"slot": offers["slot"] or "", **listed, "channel": "yes" if offers["channel"] else ""}


def _state(item: Listing, held: Hindrances) -> str:
    return "; ".join(troubles(item, held)) or "ok"


def show(name: PluginName, project: ForProject = None, as_json: AsJson = False) -> None:
    """Show where a plugin came from, what it asks for and what it has."""

    async def work(services: Services) -> tuple[Standing, Listing, Hindrances]:
        config = services.file.current()
        chosen = config.scope(None, project).project
        now = await asyncio.to_thread(standing, services.file.home, config, name, chosen)
        listing = await services.catalog.listing(name, config)
        return now, listing, await _hindrances(services, config, name, [chosen] if chosen else config.projects)

    now, listing, held = supervised(work)
    if as_json:
        terminal.answer_json({**_offers(listing), **asdict(held), **now.to_json()})
    else:
        terminal.answer("\n".join([*_facts(now, listing, held), "", *_grants(now, project), *configuration(now)]))


def _facts(now: Standing, listing: Listing, held: Hindrances) -> list[str]:
    record, previous, channel = now.entry.installed, now.entry.previous, listing.offers.channel
    facts = {
        "name": now.name,
        "path": now.path,
        "source": record.source if record else "not recorded",
        "ref": record and record.ref,
        "commit": record and record.commit,
        "sha256": now.sha256,
        "installed as": record and record.sha256 != now.sha256 and record.sha256,
        "previous": previous and previous.installed and previous.installed.sha256,
        "dependencies": record and ", ".join(map(" ".join, record.dependencies.items())),
        **_kinds(listing),
        "channel keys": channel and ", ".join([*channel["secrets"], *channel["settings"]]),
        "state": _state(listing, held),
        "manifest": now.manifest_error,
    }
    return [f"{label:14}{one_line(value, 5000)}" for label, value in facts.items() if isinstance(value, str) and value]


def _grants(now: Standing, project: str | None) -> list[str]:
    command = f"pepe plugin grant {now.name}{f' --project {project}' if project else ''}"
    wishes = beyond(now.manifest.wishes, now.granted)
    lines = section("It may:", in_words(now.granted)) or ["It has no grants."]
    if now.withheld and (written(now.granted) or written(now.manifest.asks)):
        lines.append(f"Grants are withheld: {now.withheld}.")
    lines += section(f"It asks, and has not been granted ({command}), to:", in_words(now.not_granted))
    lines += section(f"It wishes ({command} {as_flags(wishes)}) to:", in_words(wishes))
    if now.entry.allow_unconfined:
        lines.append("Where the kernel cannot confine it, it runs with your rights.")
    if now.own_grants and not project:
        lines.append(f"These projects have grants of their own: {', '.join(now.own_grants)}")
    return lines


def logs(
    name: PluginName,
    project: Annotated[str | None, typer.Option("--project", hidden=True)] = None,
    lines: Annotated[
        int, typer.Option("--lines", "-n", min=1, max=10**7, metavar="N", help="How many, from the end.")
    ] = 200,
) -> None:
    """Print the end of what a plugin, or the MCP server mcp.NAME, has logged in all projects."""
    file = config_file()
    text = read_log(file, name)
    if project is not None:
        file.current().project(project)
        terminal.say("note: A plugin has one log, for all projects.")
    if tail := text.splitlines()[-lines:]:
        terminal.answer("\n".join(tail))
    else:
        terminal.say(f"{name} has logged nothing.")
