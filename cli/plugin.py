"""`pepe plugin`"""

from pathlib import Path
from typing import Annotated

import typer

from pepe.cli import terminal
from pepe.cli.options import AsJson
from pepe.cli.running import supervised
from pepe.protocol.text import one_line
from pepe.supervisor.config.home import Home
from pepe.supervisor.installing import install as installing
from pepe.supervisor.installing import undoing
from pepe.supervisor.plugins import source
from pepe.supervisor.slots.pins import pinned_in
from pepe.supervisor.slots.services import Services

app = typer.Typer(no_args_is_help=True, help="Install, list and remove plugins.")


@app.command()
def install(
    path: Annotated[Path, typer.Argument(help="A .py file, or a folder with plugin.py.")],
    force: Annotated[bool, typer.Option("--force", help="Install it even if it does not load.")] = False,
    allow_unconfined: Annotated[
        bool, typer.Option("--allow-unconfined", help="Where the kernel cannot confine it, run it with your rights.")
    ] = False,
) -> None:
    """Check that a plugin loads, then copy it into the home. This replaces one of the same name."""
    home = Home.from_environment()
    before = {name: source.find(home, name).revision for name in source.installed(home)}
    listing = supervised(
        lambda services: installing.install(
            services, str(path), consent=lambda proposal: False, force=force, allow_unconfined=allow_unconfined
        )
    ).listing
    now = source.find(home, listing.name)
    offers = listing.offers
    for problem in (*offers.problems, *([f"it does not load: {listing.error}"] if listing.error else [])):
        terminal.warn(f"{listing.name}: {problem}")
    terminal.say(f"Installed {listing.name} as {now.path}; edits to that take effect on the next call.")
    if before.get(listing.name, now.revision) != now.revision:
        terminal.say(f"The version that it replaced is in {home.plugins / '.previous'}.")
    if offers.slot:
        terminal.say(f"It can occupy a slot: pepe slot set {offers.slot} {listing.name}")
    if offers.tools:
        terminal.say(f"Its tools reach the agents that list them: {', '.join(tool.name for tool in offers.tools)}")


@app.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the installed plugins and what they offer."""
    listings = supervised(lambda services: services.catalog.listings(services.file.current()))
    for entry in source.strays(Home.from_environment()):
        terminal.warn(
            f"{entry} is skipped: a plugin is NAME.py or NAME/plugin.py, named with letters, digits, _ and -."
        )
    if as_json:
        plugins = [
            {
                "name": item.name,
                "slot": item.offers.slot,
                "tools": [tool.name for tool in item.offers.tools],
                "error": item.error,
                "problems": item.offers.problems,
            }
            for item in listings
        ]
        terminal.answer_json(plugins)
    elif not listings:
        terminal.say("No plugins are installed. Add one: pepe plugin install PATH")
    else:
        rows = (
            (
                item.name,
                item.offers.slot or "-",
                ",".join(tool.name for tool in item.offers.tools) or "-",
                f"does not load: {one_line(item.error)}" if item.error else "; ".join(item.offers.problems) or "ok",
            )
            for item in listings
        )
        terminal.table(("plugin", "slot", "tools", "state"), rows)


@app.command()
def remove(
    name: str, keep_data: Annotated[bool, typer.Option("--keep-data", help="Keep its data folders and log.")] = False
) -> None:
    """Remove a plugin, with its settings, data and log."""

    async def work(services: Services) -> None:
        await undoing.remove(services, name, keep_data=keep_data)
        terminal.say(f"Removed {name}{'' if keep_data else ' and its data'}.")
        for scope, slot, plugin in pinned_in(services.file.current()):
            if plugin == name:
                terminal.warn(f"{scope} still pins it. To clear that: pepe slot clear {slot.name}{scope.flags}")

    supervised(work)
