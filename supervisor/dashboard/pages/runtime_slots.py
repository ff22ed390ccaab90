"""One slot in one scope: how it fares, and the form that pins it and sets its terms."""

import asyncio
from dataclasses import dataclass, replace
from typing import Any

from starlette.responses import Response

from pepe.protocol.errors import UsageError
from pepe.protocol.slots import BUILTIN, HARNESS, SLOTS, FailurePolicy, Slot
from pepe.supervisor.config.durations import milliseconds, time_text
from pepe.supervisor.config.view import Config, Origin, Scope, ScopedKey
from pepe.supervisor.dashboard.forms import Field, Form, Kind
from pepe.supervisor.dashboard.pages.runtime_plot import Plot, plot
from pepe.supervisor.dashboard.pages.runtime_scope import ids_of, is_inside, key_of, scope_in, scope_of
from pepe.supervisor.dashboard.paging import paged
from pepe.supervisor.dashboard.rendering import url
from pepe.supervisor.dashboard.visit import NotFound, Visit
from pepe.supervisor.plugins import source
from pepe.supervisor.slots import pins
from pepe.supervisor.slots.choice import choose
from pepe.supervisor.slots.services import Services
from pepe.supervisor.slots.status import SlotStatus, harness_changed, last_listing, status

_KEYS: dict[str, ScopedKey] = {"occupant": "slots", "timeout": "slot_timeouts_ms", "on_failure": "slot_on_failure"}
_PURPOSES = {
    "memory": "Searches an agent's memory",
    "web_search": "Searches the web",
    "sandbox": "Runs commands",
    "model_select": "Picks a turn's models",
    "heartbeat_interval": "Allows a heartbeat",
    "compaction": "Shortens long history",
    "harness": "Runs the whole turn",
}
_POLICIES = {
    FailurePolicy.AUTO.value: "auto: the builtin answers, if that is safe",
    FailurePolicy.FALLBACK.value: "fallback: the builtin always answers",
    FailurePolicy.ERROR.value: "error: the call fails",
}


@dataclass(frozen=True)
class Pin:
    scope: Scope
    key: str
    occupant: str


@dataclass(frozen=True)
class SlotView:
    status: SlotStatus
    purpose: str
    plot: Plot
    narrower: list[Pin]


class _Unconfirmed(Exception):
    def __init__(self, checked: pins.Pins) -> None:
        self.checked = checked


async def views(services: Services, config: Config, scope: Scope, slots: list[Slot], *size: int) -> list[SlotView]:
    """`size` is that of the plots."""
    records, (_, project_id) = services.plugins.health.records, ids_of(scope)
    tallies = await asyncio.to_thread(
        lambda: {
            slot: records.tally(choose(config, scope, slot).occupant.value, slot.name, project_id) for slot in slots
        }
    )
    found = [await status(services, config, scope, slot, load=False, tally=tallies[slot]) for slot in slots]

    def drawn() -> list[SlotView]:
        narrower: dict[str, list[Pin]] = {name: [] for name in SLOTS}
        for where, slot, occupant in pins.pinned_in(config):
            if is_inside(where, scope):
                narrower[slot.name].append(Pin(where, key_of(where), occupant))
        kept = (tally.latencies_ms for tally in tallies.values())
        return [
            SlotView(item, _PURPOSES[item.slot], plot(latencies, item.timeout_ms, *size), narrower[item.slot])
            for item, latencies in zip(found, kept, strict=True)
        ]

    return await asyncio.to_thread(drawn)


def _slot(visit: Visit) -> Slot:
    if slot := SLOTS.get(visit.param("slot")):
        return slot
    raise NotFound("There is no such slot.")


def _own(config: Config, scope_key: str, slot: Slot) -> dict[str, Any]:
    """What this very scope sets."""
    scope = scope_in(config, scope_key)
    origin = Origin.AGENT if scope.agent else Origin.PROJECT if scope.project else Origin.INSTALLATION
    chosen = {name: config.choose(scope, key, slot.name, None) for name, key in _KEYS.items()}
    own: dict[str, Any] = {name: item.value if item.origin is origin else None for name, item in chosen.items()}
    return own | {"timeout": own["timeout"] and time_text(own["timeout"])}


async def _form(visit: Visit, scope: Scope, slot: Slot) -> Form:
    services, config = visit.services, visit.config
    own = _own(config, key_of(scope), slot)
    wider = choose(config, Scope(scope.project) if scope.agent else Scope(), slot)
    inherited = wider.occupant.value if scope.project else BUILTIN
    policy = wider.on_failure.value if scope.project else FailurePolicy.AUTO
    grants = config.plugin(own["occupant"] or inherited, scope.project).grants
    timeout = (grants.timeout_ms if grants else None) or slot.timeout_ms
    if scope.project and wider.timeout_ms.origin in (Origin.PROJECT, Origin.INSTALLATION):
        timeout = wider.timeout_ms.value
    word = "Inherit" if scope.project else "Default"
    occupants = {"": f"{word} ({inherited})"} | ({BUILTIN: f"{BUILTIN}: {slot.builtin}"} if scope.project else {})
    for name in await asyncio.to_thread(source.installed, services.file.home):
        listing = await last_listing(services, name)
        if listing is None or listing.error or listing.offers.slot == slot.name:
            occupants[name] = name
    fields = [
        Field("occupant", "Occupant", Kind.SELECT, choices=occupants),
        Field(
            "timeout", "Timeout", help="Such as 500ms, 3s or 5m.", placeholder=time_text(timeout), parse=milliseconds
        ),
    ]
    if slot is not HARNESS:
        policies = {"": f"{word} ({policy})", **_POLICIES}
        fields.append(Field("on_failure", "On failure", Kind.SELECT, choices=policies, parse=pins.policy_named))
    elif own["occupant"] and await asyncio.to_thread(harness_changed, services, own["occupant"]):
        fields.append(Field("again", "Pin its code as it is now", Kind.FLAG))
    return Form("slot", fields, own)


async def show(visit: Visit, form: Form | None = None, asking: pins.Pins | None = None) -> Response:
    config, scope, slot = visit.config, scope_of(visit), _slot(visit)
    form = form or await _form(visit, scope, slot)
    (view,) = await views(visit.services, config, scope, [slot], 360, 84)
    values = {"scope": scope, "key": key_of(scope), "view": view, "narrower": paged(visit, view.narrower)}
    values |= {"form": form, "asking": asking, "own": _own(config, key_of(scope), slot)}
    return await asyncio.to_thread(visit.page, "runtime/slot.html", form.status, **values)


async def save(visit: Visit) -> Response:
    scope, slot = scope_of(visit), _slot(visit)
    form, key = await _form(visit, scope, slot), key_of(scope)
    if not form.bind(visit):
        return await show(visit, form)
    again = form.changes.pop("again", False)
    file = form.guarded(visit.services.file, lambda config: _own(config, key, slot))
    changes, said, warnings = form.changes, [], []

    def confirm(checked: pins.Pins) -> None:
        """By hash, so that code which has changed since its warning was shown is asked about again."""
        if any(sha256 != visit.value("confirmed") for sha256 in checked.hashes.values()):
            raise _Unconfirmed(checked)

    try:
        with form.blaming("occupant"):
            if ("occupant" in changes or again) and (occupant := form.values["occupant"]):
                services = replace(visit.services, file=file)
                _, pinned = await pins.pin(services, slot, occupant, *ids_of(scope), confirm)
                said, warnings = [f"{slot.name} is now {occupant} for {scope}."], pinned.warnings
            elif "occupant" in changes:
                _, unmarked = await asyncio.to_thread(pins.unpin, file, slot, *ids_of(scope))
                said = pins.after_unpin(visit.config, scope_of(visit), slot, unmarked)
    except _Unconfirmed as unconfirmed:
        return await show(visit, form, unconfirmed.checked)
    for name, label in (("timeout", "timeout"), ("on_failure", "failure policy")):
        if name in changes and not form.failed:
            with form.blaming(name):
                await asyncio.to_thread(pins.set_term, file, _KEYS[name], slot, changes[name], *ids_of(scope))
                value = changes.pop(name)  # or the next write would take this one for someone else's
                shown = time_text(value) if name == "timeout" and value else value
                said.append(f"The {label} of {slot.name} is now {shown or 'unset'} for {scope}.")
    # Also after a failure, since what came before it has been saved.
    done = visit.done(url("", scope=key), " ".join(said) or ("" if form.failed else "Nothing was changed."), warnings)
    return await show(visit, form) if form.failed else done


def clear(visit: Visit) -> Response:
    """`held` is the scope of the pin, which can be narrower than that of the page."""
    page, slot, key = scope_of(visit), _slot(visit), visit.value("held")

    def is_as_shown(config: Config) -> None:
        if (now := _own(config, key, slot)["occupant"]) != visit.value("occupant"):
            raise UsageError(f"That pin was changed meanwhile, to {now or 'nothing'}, so it was left as it is.")

    ids = ids_of(scope_in(visit.config, key))
    _, unmarked = pins.unpin(visit.services.file.guarded(is_as_shown), slot, *ids)
    said = pins.after_unpin(visit.config, scope_in(visit.config, key), slot, unmarked)
    return visit.done(url("", scope=key_of(page)), " ".join(said))
