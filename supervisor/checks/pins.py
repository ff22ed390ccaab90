"""Checking a live config's pins, with records of the check's own."""

import asyncio
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pepe.protocol.description import Description
from pepe.protocol.failures import PluginFailure
from pepe.protocol.slots import BUILTIN, HARNESS, MEMORY, MODEL_SELECT, SANDBOX, SLOTS, Slot
from pepe.supervisor.checks.calling import Line
from pepe.supervisor.checks.cases import Case
from pepe.supervisor.checks.expectations import described
from pepe.supervisor.checks.faults import Tap
from pepe.supervisor.checks.report import Check, Report, Status
from pepe.supervisor.checks.samples import sample
from pepe.supervisor.checks.trial import Step, Trial
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.view import Agent, Config, Scope
from pepe.supervisor.core import supervisor
from pepe.supervisor.plugins import source
from pepe.supervisor.plugins.harness_code import HarnessCode
from pepe.supervisor.slots.choice import choose
from pepe.supervisor.slots.pins import pinned_in
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.database import Database
from pepe.supervisor.store.plugins import PluginRecords
from pepe.supervisor.turn.request import TurnRequest

_CALLS = {
    "memory": "searches for 'tea'",
    "web_search": "searches for 'zeromq', which the builtin also sends out",
    "sandbox": "runs `echo hello`, on the builtin's backend too",
    "model_select": "asks for a chain",
    "heartbeat_interval": "asks about a heartbeat",
    "compaction": "compacts six made-up messages",
}


@dataclass(frozen=True)
class _Unrecorded(Home):
    """The live home, but for its database and its plugins' logs."""

    scratch: Path

    @property
    def database(self) -> Path:
        return self.scratch / super().database.name

    def plugin_log(self, plugin: str) -> Path:
        return self.scratch / super().plugin_log(plugin).name


@dataclass
class _Pin:
    """`agents` are those for which it is in force."""

    scope: Scope
    slot: Slot
    plugin: str
    agents: list[Agent] = field(default_factory=list)

    def subject(self, scope: Scope) -> str:
        return f"{self.slot.name}={self.plugin} for {scope}"


async def check_pins(
    report: Report, file: ConfigFile, agent: str | None, project: str | None, *, full_hang: bool = False
) -> None:
    config, live = file.current(), file.home
    scope = config.scope(agent, project)
    if not (pins := _pins(config, scope)):
        where = f"for {scope}" if scope.project else f"in {config.path}"
        report.note(f"No plugin is pinned to a slot {where}, so nothing was checked.")
        return
    if calls := dict.fromkeys(_CALLS[pin.slot.name] for pin in pins if pin.agents and pin.slot is not HARNESS):
        report.note(f"This {'; '.join(calls)}. Occupants have their real settings, grants and data.")
    with tempfile.TemporaryDirectory(prefix="pepe-check-") as folder:
        home = _Unrecorded(live.root, live.config, await asyncio.to_thread(Path(folder).resolve))
        async with supervisor(ConfigFile(home)) as services:
            tap = Tap(services.plugins, home.scratch, full_hang=full_hang)
            for pin in pins:
                status, detail = await _standing(services, live, pin)
                report.add(Check(pin.subject(pin.scope), "pin", status, services.secrets.mask(detail)))
                if status is not Status.FAILED:
                    await _try(report, services, tap, pin)


def _pins(config: Config, scope: Scope) -> list[_Pin]:
    """Those written within the scope, and the wider ones that are in force in it."""
    pins = {(str(where), slot.name): _Pin(where, slot, plugin) for where, slot, plugin in pinned_in(config)}
    for agent in _agents(config, scope):
        for slot in SLOTS.values():
            if (choice := choose(config, Scope.of(agent), slot)).plugin:
                pins[str(Scope.of(agent).at(choice.occupant.origin)), slot.name].agents.append(agent)
    return [pin for pin in pins.values() if pin.agents or (pin.plugin != BUILTIN and _holds(scope, pin.scope))]


def _holds(outer: Scope, inner: Scope) -> bool:
    return outer.project in (None, inner.project) and outer.agent in (None, inner.agent)


def _agents(config: Config, scope: Scope) -> Iterator[Agent]:
    if scope.agent:
        yield scope.agent
        return
    for project in [scope.project] if scope.project else config.projects:
        yield from config.agents_of(project) or filter(None, [config.stand_in(project)])


async def _standing(services: Services, live: Home, pin: _Pin) -> tuple[Status, str]:
    clear = f"pepe slot clear {pin.slot.name}{pin.scope.flags}"
    if source.path_of(live, pin.plugin) is None:
        return Status.FAILED, f"{pin.plugin} is not installed. Install it, or run `{clear}`."
    try:
        found = source.find(live, pin.plugin)
        if pin.slot is HARNESS and (pinned := await _harness_hash(live, pin.plugin)):
            if pinned == HarnessCode.read(found.path).sha256:
                return Status.PASSED, "its code is what was pinned"
            again = f"pepe slot set harness {pin.plugin}{pin.scope.flags}"
            return Status.FAILED, f"its code has changed since it was pinned. Read it, then run `{again}`."
        offers = await services.catalog.load(found, services.file.current())
    except PluginFailure as failure:
        if pin.slot is HARNESS:
            # In the supervisor it may do what a worker forbids.
            return Status.SKIPPED, f"it has no pinned hash yet, and does not load in a worker: {described(failure)}"
        return Status.FAILED, f"{pin.plugin} does not load: {described(failure)}"
    if offers.slot != pin.slot.name:
        return Status.FAILED, f"{pin.plugin} does not claim this slot. Pin another, or run `{clear}`."
    return Status.PASSED, "it loads, and claims the slot"


async def _harness_hash(live: Home, plugin: str) -> str | None:
    if not live.database.exists():
        return None
    database = Database(live.database)
    try:
        return PluginRecords(database).harness_hash(plugin)
    finally:
        await database.close()


async def _try(report: Report, services: Services, tap: Tap, pin: _Pin) -> None:
    if pin.slot is HARNESS or not pin.agents:
        why = "a harness would run a whole turn, unconfined" if pin.agents else "every agent has a narrower pin"
        report.add(Check(pin.subject(pin.scope), "calls", Status.SKIPPED, why))
        return
    config, name = services.file.current(), pin.slot.name
    step = Step(f"sample {name}", Case(call=name, arguments=sample(name, Description())), made_up=True)
    tried: dict[tuple[object, ...], Agent] = {}
    for agent in pin.agents:
        scope, choice = Scope.of(agent), choose(config, Scope.of(agent), pin.slot)
        backend = repr(config.sandbox(scope)) if pin.slot is SANDBOX else None
        first = tried.setdefault((agent.project.id, choice.timeout_ms.value, choice.on_failure.value, backend), agent)
        request = TurnRequest("", agent.id if agent.key else None, agent.project.id, source="check")
        trial = Trial(Line(services, tap, pin.plugin, request), report, pin.subject(scope))
        # The answers of these two depend on the agent. Any other call would only repeat, and may cost money.
        if first is not agent and pin.slot not in (MEMORY, MODEL_SELECT):
            trial.add("calls", Status.SKIPPED, f"the same as for agent {first.handle}")
        elif first is not agent:
            await trial.run([step], faults=False)
            trial.add(f"faults {name}", Status.SKIPPED, f"the same as for agent {first.handle}")
        elif await trial.start(name):
            await trial.run([step])
