"""Changing who occupies a slot, and on what terms."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from pepe.protocol.errors import UsageError, suggest
from pepe.protocol.slots import BUILTIN, HARNESS, SANDBOX, SLOTS, FailurePolicy, Slot, slot_named
from pepe.protocol.tools import MCP_PLUGIN
from pepe.protocol.wording import counted
from pepe.supervisor.config.choices import set_choice
from pepe.supervisor.config.file import ConfigFile, Draft
from pepe.supervisor.config.view import Config, Origin, Scope, ScopedKey
from pepe.supervisor.plugins import source
from pepe.supervisor.plugins.harness_code import HarnessCode
from pepe.supervisor.slots.choice import choose
from pepe.supervisor.slots.services import Services


@dataclass(frozen=True)
class Pins:
    """Checked pins, and what comes with them. `warnings` are for the operator once they are written."""

    occupants: Mapping[str, str]
    warnings: list[str] = field(default_factory=list)
    hashes: dict[str, str] = field(default_factory=dict)

    def write(self, draft: Draft, scope: Scope) -> None:
        for slot, occupant in self.occupants.items():
            set_choice(draft, scope, "slots", slot, occupant)
        self.write_trust(draft)

    def write_trust(self, draft: Draft) -> None:
        if (plugin := self.occupants.get(SANDBOX.name, BUILTIN)) != BUILTIN:
            draft.section("plugins", plugin)["trusted_output"] = True

    async def record(self, services: Services) -> None:
        for plugin, sha256 in self.hashes.items():
            await services.catalog.records.pin_harness(plugin, sha256, replace=True)


async def check_pins(services: Services, occupants: Mapping[str, str]) -> Pins:
    pins = Pins(occupants)
    for name, plugin in occupants.items():
        slot = slot_named(name)
        if plugin == BUILTIN:
            continue
        path = source.require(services.file.home, plugin)
        listing = await services.catalog.listing(plugin, services.file.current())
        if listing.error:
            pins.warnings.append(f"{plugin} does not load in a worker: {listing.error}")
        elif listing.offers.slot != slot.name:
            claims = f"the {listing.offers.slot} slot" if listing.offers.slot else "no slot"
            raise UsageError(f'{plugin} claims {claims}. To occupy {slot.name} it must say slot = "{slot.name}".')
        if slot is HARNESS:
            pins.hashes[plugin] = HarnessCode.read(path).sha256
            pins.warnings.append(
                f"{plugin} will run inside the supervisor, unconfined, with all of its rights and secrets, and will "
                f"never fall back. Only this code is pinned: sha256 {pins.hashes[plugin]}"
            )
        if slot is SANDBOX:
            pins.warnings.append(f"{plugin} is marked trusted_output, so that what it returns does not taint a run.")
    return pins


async def pin(
    services: Services,
    slot: Slot,
    occupant: str,
    agent: str | None,
    project: str | None,
    confirm: Callable[[Pins], None] = lambda pins: None,
) -> tuple[Scope, Pins]:
    """`confirm` sees the very pins that are about to be written, and raises to refuse them."""
    services.file.current().scope(agent, project)
    pins = await check_pins(services, {slot.name: occupant})
    confirm(pins)

    def write() -> Scope:
        with services.file.edit() as draft:
            scope = draft.before.scope(agent, project)
            pins.write(draft, scope)
        return scope

    scope = await asyncio.to_thread(write)
    await pins.record(services)
    return scope, pins


def policy_named(name: str) -> str:
    known = [policy.value for policy in FailurePolicy]
    if name not in known:
        raise UsageError(f"There is no policy {name!r}.{suggest(name, known)} Choose auto, fallback or error.")
    return name


def after_unpin(config: Config, scope: Scope, slot: Slot, unmarked: str | None) -> list[str]:
    """What the operator is told."""
    occupant = choose(config, scope, slot).occupant
    pinned = "" if occupant.origin is Origin.DEFAULT else f", as pinned by the {occupant.origin}"
    trust = [f"{unmarked} is no longer marked trusted_output."] if unmarked else []
    return [*trust, f"{slot.name} is now {occupant.value} for {scope}{pinned}."]


def after_reset(closed: int) -> str:
    return f"Reset {counted(closed, 'breaker')}." if closed else "No breaker had any failures to forget."


def set_term(
    file: ConfigFile, key: ScopedKey, slot: Slot, value: str | int | None, agent: str | None, project: str | None
) -> Scope:
    """Set a slot's timeout or policy, or with None unset it."""
    with file.edit() as draft:
        scope = draft.before.scope(agent, project)
        write_term(draft, scope, key, slot, value)
    return scope


def write_term(draft: Draft, scope: Scope, key: ScopedKey, slot: Slot, value: str | int | None) -> None:
    if slot is HARNESS and value == FailurePolicy.FALLBACK:
        raise UsageError("A harness never falls back: it may already have acted, and the turn would then run twice.")
    set_choice(draft, scope, key, slot.name, value)


def pinned_in(config: Config) -> Iterator[tuple[Scope, Slot, str]]:
    """Every pin in the config, with the scope that holds it."""
    held = [
        (Scope(), config.document.slots),
        *((Scope(project), project.entry.default_slots) for project in config.projects),
        *((Scope.of(agent), agent.entry.slots) for agent in config.agents),
    ]
    return ((scope, SLOTS[name], occupant) for scope, pins in held for name, occupant in pins.items() if name in SLOTS)


async def reset_breakers(services: Services, name: str | None, agent: str | None, project: str | None) -> int:
    """`name` is a slot, a plugin, or None for all. Returns how many breakers had counted any failure."""
    config = services.file.current()
    scope = config.scope(agent, project)
    known = [*source.installed(services.file.home), *(MCP_PLUGIN + server for server in config.document.mcp)]
    plugins: set[str | None] = {name}
    if name in SLOTS:
        plugins = {occupant for _, slot, occupant in pinned_in(config) if slot.name == name}
        plugins = {choose(config, scope, SLOTS[name]).occupant.value} if scope.agent else plugins
    elif name and name not in known:
        raise UsageError(f"{name!r} is neither a slot nor an installed plugin.{suggest(name, [*SLOTS, *known])}")
    records, project_id = services.plugins.health.records, scope.project.id if scope.project else None
    return sum([await records.clear_breakers(plugin, project_id) for plugin in plugins])


def unpin(file: ConfigFile, slot: Slot, agent: str | None, project: str | None) -> tuple[Scope, str | None]:
    """Also returns the plugin, if any, that has lost its last sandbox pin and the trust that came with it."""
    with file.edit() as draft:
        scope = draft.before.scope(agent, project)
        return scope, drop_pin(draft, scope, slot)


def drop_pin(draft: Draft, scope: Scope, slot: Slot) -> str | None:
    set_choice(draft, scope, "slots", slot.name, None)
    held = [(where == scope, name) for where, pinned, name in pinned_in(draft.before) if pinned is slot is SANDBOX]
    last = next((name for here, name in held if here and (False, name) not in held), None)
    if last is None or not draft.before.plugin(last).trusted_output:
        return None
    del draft.section("plugins", last)["trusted_output"]
    return last
