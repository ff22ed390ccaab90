"""Installing and updating a plugin: fetch, ask, get its dependencies, load it in a worker, and only then swap."""

import os
from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pepe.protocol.description import Description
from pepe.protocol.errors import UsageError
from pepe.protocol.failures import PluginFailure, Reason
from pepe.sandbox.tasks import in_thread
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.plugin_schema import Grants, InstallRecord
from pepe.supervisor.config.view import Config
from pepe.supervisor.installing import dependencies, shelf
from pepe.supervisor.installing.grants import written
from pepe.supervisor.installing.keeping import keep_handwritten
from pepe.supervisor.installing.manifest import read_manifest
from pepe.supervisor.installing.proposal import Proposal as Proposal
from pepe.supervisor.installing.proposal import propose
from pepe.supervisor.installing.sources import BUNDLED, BY_CHAT, Fetched, fetch
from pepe.supervisor.installing.wording import quoted
from pepe.supervisor.plugins import source as code
from pepe.supervisor.plugins.catalog import Listing, taken_by
from pepe.supervisor.plugins.terms import Terms
from pepe.supervisor.slots.services import Services

Consent = Callable[[Proposal], bool]
Obtain = Callable[[Path], Awaitable[Fetched]]
Guard = Callable[[Config, str, Collection[str]], None]


@dataclass(frozen=True)
class Installed:
    """`unchanged`: this very code was installed already. `replaced`: another version went to `.previous`.

    `kept` is a lasting copy of the replaced code, made if that was written or edited in the home.
    """

    listing: Listing
    proposal: Proposal
    record: InstallRecord
    unchanged: bool
    replaced: bool
    kept: Path | None = None


@dataclass(frozen=True)
class _Order:
    source: str
    consent: Consent
    ref: str | None
    sha256: str | None
    force: bool = False
    allow_unconfined: bool = False
    dry_run: bool = False
    updates: str | None = None
    obtain: Obtain | None = None
    guard: Guard = lambda config, name, tools: None


async def install(
    services: Services,
    source: str,
    *,
    consent: Consent,
    force: bool = False,
    allow_unconfined: bool = False,
    ref: str | None = None,
    sha256: str | None = None,
) -> Installed:
    """`consent` is asked only if the proposal needs it. With `force`, code that does not load is installed too."""
    return await _carry_out(services, _Order(source, consent, ref, sha256, force, allow_unconfined))


async def install_ungranted(services: Services, obtain: Obtain, guard: Guard) -> Installed:
    """For chat: nothing that the plugin asks for is granted. `obtain` puts the files in the staging folder.

    `guard` gets the config and the plugin's name before any code runs, and under the lock its tools' names too.
    """
    return await _carry_out(services, _Order("", lambda proposal: True, None, None, obtain=obtain, guard=guard))


async def update(
    services: Services,
    name: str,
    *,
    consent: Consent,
    ref: str | None = None,
    sha256: str | None = None,
    dry_run: bool = False,
) -> Installed:
    """Install again from the recorded source. A dry run shows `consent` any change, and grants nothing new."""
    code.require(services.file.home, name)
    record = services.file.current().plugin(name).installed
    if record is None:
        raise UsageError(f"{name} has no recorded source. Install it with `pepe plugin install SOURCE`.")
    if record.source.startswith(BY_CHAT):
        origin = record.source.removeprefix(BY_CHAT)
        raise UsageError(f"An agent installed {name}. If you trust its source: pepe plugin install {origin}")
    order = _Order(record.source, consent, ref or record.ref, sha256, dry_run=dry_run, updates=name)
    return await _carry_out(services, order)


async def _carry_out(services: Services, order: _Order) -> Installed:
    file, home = services.file, services.file.home
    async with shelf.locked(home) as staging:
        fetched = await (order.obtain(staging) if order.obtain else fetch(home, order.source, order.ref, staging))
        name, kept = fetched.name, None
        order.guard(file.current(), name, ())
        proposal, unchanged = await in_thread(partial(_examine, services, order, fetched))
        if order.obtain:
            proposal = replace(proposal, new=Grants())
        settled = unchanged and order.updates and not proposal.widens
        if (proposal.needs_consent or order.dry_run) and not settled and not order.consent(proposal):
            raise UsageError(f"{name} was not {'updated' if order.updates else 'installed'}, and nothing has changed.")
        try:
            record = await _with_dependencies(services, proposal, unchanged)
            listing, unconfined = await _trial(services, order, fetched, proposal, record)
            replaced = not (unchanged or fetched.in_place) and code.path_of(home, name) is not None
            if not order.dry_run:
                if replaced:
                    kept = await in_thread(partial(keep_handwritten, home, name, file.current().plugin(name).installed))
                if code.path_of(home, name) is None:
                    await services.catalog.records.forget(name)
                moved = None if unchanged or fetched.in_place else shelf.swapped(home, name, fetched.path, staging)
                tools = [tool.name for tool in listing.offers.tools]
                await in_thread(partial(_commit, services, order, proposal, record, tools, moved, unconfined, replaced))
        finally:
            await in_thread(partial(shelf.prune_environments, home, name, file.current().plugin(name)))
        if listing.error is None and not order.dry_run:
            services.catalog.remember(code.find(home, name), listing.offers)
            listings = await services.catalog.listings(file.current(), recheck=False)
            listing = next(item for item in listings if item.name == name)
    return Installed(listing, proposal, record, unchanged, replaced, kept)


def _examine(services: Services, order: _Order, fetched: Fetched) -> tuple[Proposal, bool]:
    """The proposal, and whether this very code is installed already."""
    home, config, name = services.file.home, services.file.current(), fetched.name
    if order.updates not in (None, name):
        raise UsageError(f"The source of {order.updates} now holds a plugin named {name}. Install that by itself.")
    before, current = config.plugin(name).installed, code.path_of(home, name)
    digest = _digest(fetched.path)
    if order.sha256 is not None and order.sha256.lower() not in (digest, fetched.archive_sha256):
        found = fetched.archive_sha256 or digest
        raise UsageError(f"{fetched.label} was not installed: its SHA-256 is {found}, not {order.sha256!r}.")
    unchanged = bool(before and current and before.sha256 == digest == _digest(Path(current)))
    if not (fetched.in_place or unchanged):
        _check_target(home, fetched, order.force)
    try:
        manifest = read_manifest(fetched.path)
    except UsageError as error:
        raise UsageError(str(error).replace(str(fetched.path), fetched.label)) from error
    dependencies.check_python(name, manifest.python)
    record = InstallRecord(source=fetched.source, sha256=digest, ref=order.ref, commit=fetched.commit)
    if fetched.in_place and before:
        record = InstallRecord(
            source=before.source, sha256=digest, ref=before.ref, commit=before.commit if unchanged else None
        )
    return propose(home, config, name, record, manifest, in_place=fetched.in_place), unchanged


def _digest(path: Path) -> str:
    try:
        return code.digest(str(path))
    except PluginFailure as failure:
        raise UsageError(f"{path} cannot be a plugin: {failure.detail}.") from failure


def _check_target(home: Home, fetched: Fetched, force: bool) -> None:
    target, current = home.plugins / fetched.path.name, code.path_of(home, fetched.name)
    if os.path.lexists(target) and str(target) != current:
        raise UsageError(f"{target} is in the way, and is no plugin. Move it elsewhere first.")
    if current and os.path.isdir(current) and not force and any(name[0] == "." for name in os.listdir(current)):
        raise UsageError(f"{current} holds files that Pepe did not put there. Move them out, or install with --force.")


async def _with_dependencies(services: Services, proposal: Proposal, unchanged: bool) -> InstallRecord:
    name, home = proposal.name, services.file.home
    if not proposal.manifest.dependencies:
        return proposal.record
    folder, before = home.make(home.plugin_environments(name)), services.file.current().plugin(name).installed
    environment = before.environment if before and unchanged else None
    if before and environment and dependencies.fits_interpreter(environment) and (folder / environment).is_dir():
        versions = before.dependencies
    else:
        environment = dependencies.new_environment()
        versions = await dependencies.install_wheels(name, proposal.manifest.dependencies, folder / environment)
    return proposal.record.model_copy(update={"environment": environment, "dependencies": versions})


async def _trial(
    services: Services, order: _Order, fetched: Fetched, proposal: Proposal, record: InstallRecord
) -> tuple[Listing, bool]:
    """Load the code in a worker. Returns what it offers, and whether it may run unconfined from now on."""
    name, config, catalog = fetched.name, services.file.current(), services.catalog
    entry = config.plugin(name)
    own = fetched.in_place or (entry.installed is not None and entry.installed.source == record.source)
    unconfined = order.allow_unconfined or (own and entry.allow_unconfined)
    packages = services.file.home.plugin_environments(name) / record.environment if record.environment else None
    grants = proposal.kept if order.dry_run else proposal.grants_after(entry.grants)
    terms, found = Terms(name, grants, {}, {}, packages, unconfined), code.at(name, str(fetched.path))
    try:
        try:
            description = await catalog.load(found, config, terms)
        except PluginFailure as failure:
            if failure.reason is not Reason.UNCONFINED or not fetched.source.startswith(BUNDLED):
                raise
            unconfined = True
            description = await catalog.load(found, config, replace(terms, allow_unconfined=True))
    except PluginFailure as failure:
        if not order.force or failure.reason is Reason.UNCONFINED:
            said = _refusal(name, failure, order).replace(str(fetched.path.resolve()), fetched.label)
            raise UsageError(said) from failure
        return Listing(name, Description(), failure.detail), unconfined
    await catalog.listings(config, recheck=False)
    owners = catalog.records.tool_owners()
    for tool in description.tools:
        if owner := taken_by(tool, name, owners):
            raise UsageError(
                f"{name} was not installed: the name of its tool {tool.name} belongs to {owner}. Rename it."
            )
    return Listing(name, description), unconfined


def _refusal(name: str, failure: PluginFailure, order: _Order) -> str:
    if failure.reason is Reason.UNCONFINED:
        return f"{name} was not installed: {failure.detail}"
    remedy = (
        "The installed version stays." if order.updates else "Fix it." if order.obtain else "Fix it, or add --force."
    )
    told = quoted(f"{failure.detail}\n{failure.traceback}")
    return f"{name} was not {'updated' if order.updates else 'installed'}, because it does not load. {remedy}\n{told}"


def _commit(
    services: Services,
    order: _Order,
    proposal: Proposal,
    record: InstallRecord,
    tools: Collection[str],
    swap: AbstractContextManager[None] | None,
    unconfined: bool,
    replaced: bool,
) -> None:
    """The code moves only once the guard has passed, and moves back if the record cannot be written."""
    with ExitStack() as undo, services.file.edit() as draft:
        order.guard(draft.before, proposal.name, tools)
        if swap:
            undo.enter_context(swap)
        before, entry = draft.before.plugin(proposal.name), draft.section("plugins", proposal.name)
        if replaced:
            entry["previous"] = {key: entry[key] for key in ("installed", "grants") if entry.get(key)}
        entry.pop("removed", None)
        grants = proposal.grants_after(before.grants)
        entry["installed"] = record.model_dump(exclude_defaults=True)
        for key, value in (("grants", written(grants)), ("allow_unconfined", unconfined)):
            if value:
                entry[key] = value
            else:
                entry.pop(key, None)
