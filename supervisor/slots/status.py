"""How each slot stands for an agent, a project or the installation."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass

from pepe.protocol.description import Description
from pepe.protocol.failures import PluginFailure
from pepe.protocol.slots import HARNESS, SLOTS, FailurePolicy, Slot
from pepe.supervisor.config.view import Config, Origin, Project, Scope
from pepe.supervisor.plugins import source
from pepe.supervisor.plugins.breaker import THRESHOLD
from pepe.supervisor.plugins.calls import LOAD
from pepe.supervisor.plugins.catalog import Listing
from pepe.supervisor.plugins.harness_code import HarnessCode
from pepe.supervisor.slots.choice import Choice, choose
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.health import LastFailure, Tally


@dataclass(frozen=True)
class SlotStatus:
    """`problem` says why the occupant cannot answer, and what happens instead. The figures are the occupant's."""

    slot: str
    occupant: str
    occupant_from: Origin
    default: str
    timeout_ms: int
    timeout_from: Origin
    on_failure: FailurePolicy
    on_failure_from: Origin
    problem: str | None
    breaker_open_in: list[str]
    calls: int
    failures: int
    fallbacks: int
    p95_ms: float | None
    last_failure: LastFailure | None


async def statuses(services: Services, scope: Scope) -> list[SlotStatus]:
    config = services.file.current()
    return await asyncio.gather(*(status(services, config, scope, slot) for slot in SLOTS.values()))


async def status(
    services: Services, config: Config, scope: Scope, slot: Slot, *, load: bool = True, tally: Tally | None = None
) -> SlotStatus:
    """Without `load` no worker is started, so nothing is said of code that has not been loaded yet.

    `tally` is the occupant's, if the caller has read it.
    """
    choice, records = choose(config, scope, slot), services.plugins.health.records
    occupant, project_id = choice.occupant.value, scope.project.id if scope.project else None
    problem = await _problem(services, config, slot, choice, load)
    tally = tally or records.tally(occupant, slot.name, project_id)
    failing = records.failing_in(occupant, THRESHOLD) if choice.plugin else set()
    projects = [scope.project] if scope.project else config.projects
    return SlotStatus(
        slot=slot.name,
        occupant=occupant,
        occupant_from=choice.occupant.origin,
        default=slot.builtin,
        timeout_ms=choice.timeout_ms.value,
        timeout_from=choice.timeout_ms.origin,
        on_failure=choice.on_failure.value,
        on_failure_from=choice.on_failure.origin,
        problem=problem,
        breaker_open_in=[item.name for item in projects if item.id in failing and tripped(services, occupant, item)],
        calls=tally.calls,
        failures=tally.failures,
        fallbacks=tally.fallbacks,
        p95_ms=percentile(tally.latencies_ms, 0.95),
        last_failure=records.last_failure(occupant, project_id, (slot.name, LOAD)),
    )


def percentile(latencies: Sequence[float], share: float) -> float | None:
    return sorted(latencies)[math.ceil(len(latencies) * share) - 1] if latencies else None


async def last_listing(services: Services, plugin: str) -> Listing | None:
    """What its present code was found to offer, if a worker has loaded that."""
    try:
        found = await services.plugins.specs.finder.find(plugin)
    except PluginFailure as failure:
        return Listing(plugin, Description(), failure.detail)
    if (stored := services.catalog.records.described(plugin)) is None or stored.revision != found.revision:
        return None
    offers = Description.checked(stored.description) if stored.description else Description()
    return Listing(plugin, offers, stored.error)


def harness_changed(services: Services, plugin: str) -> bool:
    """Since it was pinned. It reads the plugin's files."""
    path, pinned = source.path_of(services.file.home, plugin), services.catalog.records.harness_hash(plugin)
    return bool(path and pinned and pinned != HarnessCode.read(path).sha256)


def tripped(services: Services, plugin: str, project: Project) -> bool:
    state = services.plugins.health.records.breaker(plugin, project.id)
    if state is None or state.failures < THRESHOLD:
        return False
    try:
        return state.revision == services.plugins.specs.revision(plugin, project)
    except PluginFailure:
        return False


async def _problem(services: Services, config: Config, slot: Slot, choice: Choice, load: bool) -> str | None:
    if (plugin := choice.plugin) is None:
        return None
    path = source.path_of(services.file.home, plugin)
    listing = await (services.catalog.listing(plugin, config) if load else last_listing(services, plugin))
    if path is None:
        cause = "is not installed"
    elif slot is HARNESS and await asyncio.to_thread(harness_changed, services, plugin):
        cause = "has changed since it was pinned"
    elif listing is None:
        return None
    elif listing.error:
        # A harness runs in the supervisor, where it may do what a worker forbids.
        if slot is HARNESS:
            return None
        cause = f"does not load ({listing.error})"
    elif listing.offers.slot != slot.name:
        cause = "does not claim this slot"
    else:
        return None
    effect = "every call fails" if choice.on_failure.value is FailurePolicy.ERROR else "using the default instead"
    return f"{plugin} {cause}; {effect}"
