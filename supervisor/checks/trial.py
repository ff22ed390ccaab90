"""The checks of one plugin for one agent: its start, its calls, their latency, and the faults."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from pepe.protocol.errors import PepeError
from pepe.protocol.events import ToolResult, ignore
from pepe.protocol.failures import PluginFailure, Reason
from pepe.protocol.signature import BadArguments
from pepe.protocol.slots import BUILTIN, HARNESS, SANDBOX, SLOTS, FailurePolicy
from pepe.protocol.text import one_line
from pepe.supervisor.checks.calling import Line, Outcome, kind_of
from pepe.supervisor.checks.cases import Case
from pepe.supervisor.checks.expectations import described, unmet
from pepe.supervisor.checks.faults import Delivery, Fault
from pepe.supervisor.checks.idling import keeps_busy
from pepe.supervisor.checks.report import Check, Report, Status
from pepe.supervisor.checks.stubs import StubbedNetwork
from pepe.supervisor.slots.occupancy import Occupancy, elapsed_ms
from pepe.supervisor.slots.sandbox import DEFAULT_TIMEOUT_MS
from pepe.supervisor.turn.by_hand import slots_for
from pepe.workers.watchdog import IDLE_SHARE


@dataclass(frozen=True)
class Step:
    """`name` is that of its check. A `made_up` case is a sample, whose arguments may not suit a tool."""

    name: str
    case: Case
    made_up: bool = False


@dataclass
class Trial:
    """`prepare` sets the surroundings before each call of a case."""

    line: Line
    report: Report
    subject: str
    network: StubbedNetwork = field(default_factory=StubbedNetwork)
    prepare: Callable[[Case], None] = lambda case: None

    def add(
        self, name: str, status: Status, detail: str, ms: float | None = None, failure: PepeError | None = None
    ) -> None:
        mask, traceback = self.line.services.secrets.mask, getattr(failure, "traceback", "")
        self.report.add(Check(self.subject, name, status, mask(detail), ms, mask(traceback)))

    async def start(self, slot: str | None) -> bool:
        """Whether a worker got through `setup`."""
        plugins, slots = self.line.services.plugins, await self._slots()
        self.network.unanswered.clear()
        problem, failure, began = None, None, time.perf_counter()
        try:
            await plugins.pool.launcher()
            folder = slots.folder_for(SLOTS.get(slot or ""))
            _, spec = await plugins.specs.for_call(self.line.plugin, slots.caller.agent, folder)
            began = time.perf_counter()
            await plugins.pool.ready(spec)
        except PluginFailure as error:
            problem, failure = described(error), error
        ms = elapsed_ms(began)
        if problem := self._unanswered() or problem:
            self.add("start", Status.FAILED, problem, ms, failure)
        else:
            self.add("start", Status.PASSED, f"ready in {ms:.0f} ms, of {spec.limits.startup_ms} ms", ms)
        return failure is None

    async def run(self, steps: Sequence[Step], *, faults: bool = True) -> None:
        outcomes: list[Outcome] = []
        working: dict[str, Case] = {}
        for step in steps:
            outcome, passed = await self._take(step)
            outcomes.append(outcome)
            if passed and step.case.raises is None:
                working.setdefault(kind_of(step.case.call), step.case)
            # At once, to meet the same worker. A case is not repeated: it may count on the state that it finds.
            if passed and step.made_up:
                again, _ = await self._take(replace(step, name=f"repeat {step.case.call}"))
                outcomes.append(again)
        ran = (item for item in outcomes if item.ms and not isinstance(item.failure, BadArguments))
        self._judge_latency([item.delivery for item in ran if item.delivery])
        # Before the faults, which end the worker that has had every call.
        if faults:
            await self._watch_idle()
        for kind, target in {kind_of(step.case.call): step.case.call for step in steps if faults}.items():
            if target == HARNESS.name:
                self.add(f"faults {target}", Status.SKIPPED, "a harness has no worker, and never falls back")
            elif kind not in working:
                self.add(f"faults {target}", Status.SKIPPED, "no call answered, so none could show a recovery")
            else:
                for fault in Fault:
                    await self._inject(fault, working[kind])
        # Once each, since every new worker may fail in the same way.
        unseen = {described(failure): failure for _, failure in self.line.tap.take_unseen(self.line.plugin)}
        if unseen:
            said = f"it failed while no call was waiting: {'; '.join(unseen)}"
            self.add("idle", Status.FAILED, said, failure=next(iter(unseen.values())))

    async def _watch_idle(self) -> None:
        workers = self.line.services.plugins.pool.workers
        if await keeps_busy([worker for worker in workers if worker.spec.plugin == self.line.plugin]):
            self.add("idle", Status.FAILED, f"between calls it keeps using over its limit of {IDLE_SHARE:.0%} of a CPU")

    async def _take(self, step: Step) -> tuple[Outcome, bool]:
        outcome = await self._call(step.case)
        problem, ms = self._unanswered() or unmet(step.case, outcome), outcome.ms
        if problem is None:
            did = "raised as expected" if outcome.failure else "answered"
            self.add(step.name, Status.PASSED, f"{did} in {ms:.1f} ms" if ms else did, ms)
            return outcome, True
        if step.made_up and kind_of(step.case.call) == "tool":
            given = one_line(repr(step.case.arguments))
            problem += f"\nThe arguments {given} were made up. If they do not suit it, write a case: see --cases."
        # Past a missing stub, the traceback is only httpx's.
        failure = None if self.network.unanswered else outcome.failure
        self.add(step.name, Status.FAILED, problem, ms, failure)
        return outcome, False

    def _judge_latency(self, deliveries: list[Delivery]) -> None:
        if not deliveries:
            self.add("latency", Status.SKIPPED, "no call ran in a worker")
        elif late := [item for item in deliveries if _reason(item.error) is Reason.TIMEOUT]:
            said = dict.fromkeys(f"{item.target} outlasted its {item.timeout_ms} ms" for item in late)
            self.add("latency", Status.FAILED, "; ".join(said))
        else:
            worst = max(deliveries, key=lambda item: item.ms / item.timeout_ms)
            said_worst = f"{worst.target}, with {worst.ms:.1f} ms of {worst.timeout_ms} ms"
            self.add("latency", Status.PASSED, f"nearest to its timeout was {said_worst}")

    async def _inject(self, fault: Fault, case: Case) -> None:
        target, slots = case.call, await self._slots()
        struck = case
        if target == SANDBOX.name:
            # The builtin is to run it, so it is harmless. With a shorter limit, a hang would be the command's own.
            opts = {"timeout_ms": max(slots.choice(SANDBOX).timeout_ms.value, DEFAULT_TIMEOUT_MS)}
            struck = case.model_copy(update={"arguments": {"program": "echo", "argv": ["hello"], "opts": opts}})
        self.line.tap.armed[target] = fault
        outcome = await self._call(struck)
        self.line.tap.armed.clear()
        name, ms = f"{fault} {target}", outcome.ms
        if not (outcome.delivery and outcome.delivery.fault and _reason(outcome.failure) is fault.reason):
            instead = described(outcome.failure) if outcome.failure else outcome.error or "it answered"
            self.add(name, Status.FAILED, f"its worker failed before the fault: {instead}", ms, outcome.failure)
            return
        due, met = self._effect(target, slots, outcome, outcome.delivery)
        if not met:
            instead = outcome.error or f"{outcome.by} answered"
            self.add(name, Status.FAILED, f"expected that {due}, but: {instead}", ms)
            return
        # Its answer may differ by now, so only its return is asked for.
        if problem := unmet(Case(call=target), after := await self._call(case)):
            self.add(name, Status.FAILED, f"{due}, but the plugin did not recover: {problem}", ms, after.failure)
        else:
            self.add(name, Status.PASSED, f"{due}, and the plugin answered again", ms)

    def _effect(self, target: str, slots: Occupancy, outcome: Outcome, delivery: Delivery) -> tuple[str, bool]:
        """What a fault should lead to, and whether it did."""
        if kind_of(target) == "tool":
            results = [event for event in outcome.events if isinstance(event, ToolResult)]
            return "the model got an error result", [result.error for result in results] == [True]
        if target not in SLOTS:
            return "only that call failed", outcome.by is None
        policy = slots.choice(SLOTS[target]).on_failure.value
        can_act = delivery.spec.access.can_act or not self.line.services.plugins.pool.confining
        if policy is FailurePolicy.ERROR:
            return "the call was an error, as the policy says", outcome.by is None
        if policy is FailurePolicy.AUTO and target == SANDBOX.name and can_act:
            return "the call was an error, since the command may have run", outcome.by is None
        return "the builtin answered", outcome.by == BUILTIN

    async def _call(self, case: Case) -> Outcome:
        # Each call is judged alone: an open breaker would hide it.
        project = (await self._slots()).caller.agent.project
        self.line.services.plugins.health.breaker(self.line.plugin, project.id).succeeded()
        self.network.unanswered.clear()
        self.prepare(case)
        return await self.line.call(case.call, case.arguments or {})

    async def _slots(self) -> Occupancy:
        return await slots_for(self.line.services, self.line.request, ignore)

    def _unanswered(self) -> str | None:
        requests = self.network.unanswered
        return (
            f'{requests[0]}\nA cases file gives stubs under "http", and further hosts under "hosts".'
            if requests
            else None
        )


def _reason(failure: PepeError | None) -> Reason | None:
    return failure.reason if isinstance(failure, PluginFailure) else None
