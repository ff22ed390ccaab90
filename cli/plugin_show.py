"""`pepe plugin list`, `show` and `logs`"""

import asyncio
from collections import deque
from contextlib import suppress
from typing import Annotated, Any

import typer

from pepe.cli import terminal
from pepe.cli.options import AsJson, ForProject, config_file
from pepe.cli.plugin_consent import section
from pepe.cli.plugin_terms import configuration
from pepe.cli.running import supervised
from pepe.protocol.text import one_line
from pepe.supervisor.config.home import Home
from pepe.supervisor.installing.grants import beyond, written
from pepe.supervisor.installing.sources import bundled_plugins
from pepe.supervisor.installing.standing import Standing, standing
from pepe.supervisor.installing.wording import as_flags, in_words
from pepe.supervisor.plugins import source
from pepe.supervisor.plugins.catalog import Listing
from pepe.supervisor.slots.services import Services


def list_(as_json: AsJson = False) -> None:
    """List the installed plugins and what they offer."""
    listings = supervised(lambda services: services.catalog.listings(services.file.current()))
    for entry in source.strays(Home.from_environment()):
        terminal.warn(
            f"{entry} is skipped: a plugin is NAME.py or NAME/plugin.py, named with letters, digits, _ and -."
        )
    if as_json:
        terminal.answer_json([_offers(item) for item in listings])
    elif not listings:
        terminal.say("No plugins are installed. Add one: pepe plugin install SOURCE")
        terminal.say(f"These install by name: {', '.join(bundled_plugins())}")
    else:
        rows = ((item.name, *(text or "-" for text in _kinds(item).values()), _state(item)) for item in listings)
        terminal.table(("plugin", *_kinds(listings[0]), "state"), rows)


def _offers(item: Listing) -> dict[str, Any]:
    offers = item.offers
    hooks = {"hook": offers.has_hook, "transform_context": offers.has_transform}
    return {
        "name": item.name,
        "slot": offers.slot,
        "tools": [tool.name for tool in offers.tools],
        "hooks": [name for name, present in hooks.items() if present],
        "observes": offers.events,
        "error": item.error,
        "problems": offers.problems,
    }


def _kinds(item: Listing) -> dict[str, str]:
    offers = _offers(item)
    return {"slot": offers["slot"] or "", **{kind: ",".join(offers[kind]) for kind in ("tools", "hooks", "observes")}}


def _state(item: Listing) -> str:
    return f"does not load: {one_line(item.error)}" if item.error else "; ".join(item.offers.problems) or "ok"


def show(name: str, project: ForProject = None, as_json: AsJson = False) -> None:
    """Show where a plugin came from, what it asks for and what it has."""

    async def work(services: Services) -> tuple[Standing, Listing]:
        config = services.file.current()
        now = await asyncio.to_thread(standing, services.file.home, config, name, config.scope(None, project).project)
        return now, await services.catalog.listing(name, config)

    now, listing = supervised(work)
    if as_json:
        terminal.answer_json({**_offers(listing), **now.to_json()})
    else:
        terminal.answer("\n".join([*_facts(now, listing), "", *_grants(now, project), *configuration(now)]))


def _facts(now: Standing, listing: Listing) -> list[str]:
    record, previous = now.entry.installed, now.entry.previous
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
        "state": _state(listing),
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
    name: str,
    project: Annotated[str | None, typer.Option("--project", hidden=True)] = None,
    lines: Annotated[int, typer.Option("--lines", "-n", min=1, max=10**7, help="How many, from the end.")] = 200,
) -> None:
    """Print the end of what a plugin's workers have logged, in all projects."""
    file = config_file()
    path = file.home.plugin_log(name)
    if not (source.is_name(name) and path.exists()):
        source.require(file.home, name)
    if project is not None:
        file.current().project(project)
        terminal.say("note: A plugin has one log, for all projects.")
    tail: deque[str] = deque(maxlen=lines)
    for part in (path.with_suffix(".log.1"), path):
        with suppress(FileNotFoundError):
            tail.extend(part.read_text("utf-8", "replace").splitlines())
    if tail:
        terminal.answer("\n".join(tail))
    else:
        terminal.say(f"{name} has logged nothing.")
