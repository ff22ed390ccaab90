"""`pepe plugin install`, `update`, `rollback`, `remove` and `new`"""

import os
import shlex
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from pepe.cli import terminal
from pepe.cli.arguments import PluginName
from pepe.cli.options import config_file
from pepe.cli.plugin_consent import AcceptNewGrants, Yes, consent, described, section
from pepe.cli.plugin_grants import AllowUnconfined
from pepe.cli.running import supervised
from pepe.protocol.errors import UsageError
from pepe.protocol.text import one_line
from pepe.supervisor.installing import install as installing
from pepe.supervisor.installing import undoing
from pepe.supervisor.installing.grants import beyond, written
from pepe.supervisor.installing.scaffold import scaffold
from pepe.supervisor.installing.standing import standing
from pepe.supervisor.installing.wording import as_flags, in_words
from pepe.supervisor.platforms.providers import BUILTIN as PROVIDERS
from pepe.supervisor.slots.pins import pinned_in
from pepe.supervisor.slots.services import Services

Ref = Annotated[str | None, typer.Option("--ref", metavar="REF", help="A git branch, tag or commit.")]
Sha256 = Annotated[
    str | None, typer.Option("--sha256", metavar="HASH", help="Refuse it unless the code or its archive has this hash.")
]


def install(
    source: Annotated[str, typer.Argument(help="A .py file, folder, .tar.gz, https or git URL, or a bundled name.")],
    ref: Ref = None,
    sha256: Sha256 = None,
    yes: Yes = False,
    accept_new_grants: AcceptNewGrants = False,
    force: Annotated[bool, typer.Option("--force", help="Install it even if it does not load.")] = False,
    allow_unconfined: AllowUnconfined = False,
) -> None:
    """Show what a plugin asks for, check that it loads, and put it in the home."""
    ask = partial(consent, yes=yes, accept_new_grants=accept_new_grants)
    done = supervised(
        lambda services: installing.install(
            services, source, consent=ask, force=force, allow_unconfined=allow_unconfined, ref=ref, sha256=sha256
        )
    )
    _report(done, "Installed")
    name, offers = done.listing.name, done.listing.offers
    if offers.slot:
        terminal.say(f"It can occupy a slot: pepe slot set {offers.slot} {name}")
    if offers.tools:
        terminal.say(f"Its tools reach the agents that list them: {', '.join(tool.name for tool in offers.tools)}")
    if offers.has_hook or offers.has_transform:
        terminal.say(f"It is a hook: pepe agent add AGENT --hooks {name}")
    if offers.events:
        terminal.say(f"It is an observer: pepe agent add AGENT --observers {name}")
    if offers.channel and name in PROVIDERS:
        terminal.warn(f"{name} is a builtin provider, so this plugin's channel is never used. Rename the plugin.")
    elif offers.channel:
        terminal.say(f"It is a channel's provider: pepe channel add {name} NAME --agent AGENT")


def update(
    name: PluginName,
    ref: Ref = None,
    sha256: Sha256 = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show and check it, but change nothing.")] = False,
    yes: Yes = False,
    accept_new_grants: AcceptNewGrants = False,
) -> None:
    """Fetch a plugin again from its source, and swap it in if it loads."""
    ask = _preview if dry_run else partial(consent, yes=yes, accept_new_grants=accept_new_grants, done="updated")
    done = supervised(
        lambda services: installing.update(services, name, consent=ask, ref=ref, sha256=sha256, dry_run=dry_run)
    )
    if done.unchanged:
        terminal.say(f"{name} is up to date.")
    elif dry_run:
        terminal.say("The new version loads. Nothing was changed.")
    else:
        _report(done, "Updated")


def _preview(proposal: installing.Proposal) -> bool:
    terminal.answer(described(proposal))
    return True


def _report(done: installing.Installed, verb: str) -> None:
    file, listing, name = config_file(), done.listing, done.listing.name
    now = standing(file.home, file.current(), name)
    for problem in (*listing.offers.problems, *([f"it does not load: {listing.error}"] if listing.error else [])):
        terminal.warn(f"{name}: {one_line(problem, 500)}")
    terminal.say(f"{verb} {name} as {now.path}.")
    if done.record.dependencies:
        terminal.say(f"It has {', '.join(map(' '.join, done.record.dependencies.items()))}.")
    if done.replaced:
        terminal.say(f"The version that it replaced is in {file.home.plugins / '.previous'}.")
    _tell_kept(done.kept)
    if written(now.granted) and not done.proposal.needs_consent:
        terminal.say("\n".join(section("It keeps the right to:", in_words(now.granted))))
    if written(wishes := beyond(now.manifest.wishes, now.granted)):
        terminal.say("\n".join(section("Only you can grant its wish to:", in_words(wishes))))
        terminal.say(f"If you agree: pepe plugin grant {name} {as_flags(wishes)}")
    if now.own_grants and written(done.proposal.new):
        terminal.say(f"These projects have grants of their own, which stay as they are: {', '.join(now.own_grants)}")
    for secret in (secret for secret, bound in now.secrets.items() if not bound):
        terminal.say(f"To bind its secret: pepe plugin config {name} --secret {secret}=REFERENCE")


def _tell_kept(copy: Path | None) -> None:
    if copy:
        terminal.say(f"Its code was written or edited in the home, so a copy is kept: {copy}")


def rollback(name: PluginName) -> None:
    """Go back to the version before the last update, with its dependencies."""
    entry = supervised(lambda services: undoing.rollback(services, name))
    terminal.say(f"{name} is back at {f'sha256 {entry.installed.sha256}' if entry.installed else 'its previous code'}.")
    if entry.grants:
        terminal.say("\n".join(section("It may:", in_words(entry.grants))))


def remove(
    name: PluginName,
    keep_data: Annotated[bool, typer.Option("--keep-data", help="Keep its data folders and log.")] = False,
) -> None:
    """Remove a plugin, with its grants, settings, dependencies, data and log."""

    async def work(services: Services) -> None:
        kept = await undoing.remove(services, name, keep_data=keep_data)
        terminal.say(f"Removed {name}{'' if keep_data else ' and its data'}.")
        _tell_kept(kept)
        config = services.file.current()
        for scope, slot, plugin in pinned_in(config):
            if plugin == name:
                terminal.warn(f"{scope} still pins it. To clear that: pepe slot clear {slot.name}{scope.flags}")
        for agent in config.agents:
            if name in (*(agent.entry.hooks or ()), *(agent.entry.observers or ())):
                terminal.warn(f"agent {agent.handle} still lists it among its hooks or observers.")
        for project in config.projects:
            if name in (*project.entry.default_hooks, *project.entry.default_observers):
                terminal.warn(f"project {project.name} still lists it among its hooks or observers.")
        for channel in config.channels:
            if channel.provider == name and name not in PROVIDERS:
                terminal.warn(f"channel {channel.handle} still has it as its provider, and takes no messages now.")

    supervised(work)


def new(
    folder: Annotated[Path, typer.Argument(metavar="NAME", help="The folder to make, which names the plugin.")],
    slot: Annotated[str | None, typer.Option("--slot", metavar="SLOT", help="Occupy this slot.")] = None,
    tool: Annotated[bool, typer.Option("--tool", help="Offer a tool.")] = False,
    channel: Annotated[bool, typer.Option("--channel", help="Connect a chat platform.")] = False,
) -> None:
    """Write a working plugin, with a test."""
    if tool + channel + (slot is not None) != 1:
        raise UsageError("Give either --slot SLOT or --tool or --channel.")
    files, path = scaffold(folder, slot, channel=channel), shlex.quote(os.path.join(".", folder))
    cases = f" --cases {path}/cases.json" if "cases.json" in files else ""
    terminal.say(f"Wrote {', '.join(files)} in {folder}. Next:")
    terminal.say(f"  pytest {path}\n  pepe plugin check {path}{cases}\n  pepe plugin install {path}")
