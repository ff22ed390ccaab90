"""One run of a schedule, from its claim to its delivery."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace

from pepe.protocol.errors import PepeError
from pepe.protocol.events import Emit, Event, RunStarted, Tainted, ToolDenied, ignore
from pepe.protocol.text import clip, one_line, well_formed
from pepe.protocol.tools import is_listed
from pepe.supervisor.delivery import results
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.schedule import foresight, jobs
from pepe.supervisor.schedule.attempt import WITHHELD, Attempt, Outcome
from pepe.supervisor.schedule.graph_work import answer_with
from pepe.supervisor.schedule.kinds import GRAPH, KINDS
from pepe.supervisor.sessions.relay import Relay
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.database import StoreError
from pepe.supervisor.store.schedules import Delivery, Firing, Job, Report, Schedules, Status
from pepe.supervisor.tools.registry import listed_by

MOST_NOTES = 5
MOST_DENIALS = 20
RESULT_CHARACTERS = 100_000
_NOTE_CHARACTERS = 600
_HEADINGS = {
    Status.INCOMPLETE: "ran, but not in full",
    Status.WAITING: "waits for a person",
    Status.FAILED: "failed",
    Status.INTERRUPTED: "was interrupted",
    Status.CANCELLED: "was cancelled",
    Status.MISSED: "did not run",
}


class Observer:
    """Is told what has been stored."""

    def ended(self, job: Job, row: Firing) -> None:
        pass

    def delivered(self, job: Job, row: Firing) -> None:
        pass


class _Patience:
    """A model that rewords a refused call never repeats itself, so it would go on to its limit of steps."""

    def __init__(self) -> None:
        self.left = MOST_DENIALS
        self._limit = asyncio.timeout(None)

    def spend(self) -> None:
        self.left -= 1
        if self.left == 0 and not self._limit.expired():
            self._limit.reschedule(0)

    async def within(self, work: Awaitable[Outcome]) -> Outcome | None:
        """None if it ran out, and the work was cancelled."""
        try:
            async with self._limit:
                return await work
        except TimeoutError:
            if self._limit.expired():
                return None
            raise


@dataclass
class Run:
    """It holds a row that this process has claimed."""

    services: Services
    job: Job
    row: Firing
    observer: Observer

    async def carry_out(
        self, emit: Emit = ignore, relay: Relay | None = None, outside: Collection[Outside] = ()
    ) -> None:
        """Run it if it is yet to run, and deliver what is pending."""
        try:
            if self.row.status is Status.RUNNING:
                await self._work(emit, relay or Relay(), outside)
            if self.row.delivery is Delivery.PENDING:
                await self._deliver()
        except (asyncio.CancelledError, StoreError):
            with suppress(StoreError):
                await Schedules(self.services.database).release(self.row, self.services.presence.id)
            raise

    async def end(self, outcome: Outcome) -> bool:
        """False if another has settled the row, or the schedule is gone."""
        settled = concluded(self.services, self.row, outcome)
        delivery = None if settled.status is Status.RUNNING else Delivery.PENDING
        owner = self.services.presence.id if delivery else None
        stored = await self._store(replace(settled, delivery=delivery, delivery_error=None, owner=owner))
        if stored and delivery:
            self.observer.ended(self.job, self.row)
        return stored

    async def hold(self) -> bool:
        return await self._store(replace(self.row, owner=self.services.presence.id))

    async def _work(self, emit: Emit, relay: Relay, outside: Collection[Outside]) -> None:
        read, patience = {*outside, *map(Outside, self.job.terms.outside)}, _Patience()

        def follow(event: Event) -> None:
            if isinstance(event, Tainted):
                read.add(Outside(event.source))
            elif isinstance(event, RunStarted):
                patience.left = MOST_DENIALS
                if self.job.terms.work.kind != GRAPH:
                    self._link(event.run_id)
            emit(event)

        def denied(event: Event) -> None:
            if isinstance(event, ToolDenied):
                self._note(event.reason, denied=1)
                patience.spend()

        relay = replace(relay, withheld=relay.withheld | WITHHELD, schedule=self.job.id, denied=denied)
        try:
            outcome = await patience.within(self._attempt(follow, relay, frozenset(read))) or await self._give_up()
        except PepeError as error:
            outcome = Outcome(Status.FAILED, str(error))
        except Exception as error:
            asyncio.get_running_loop().call_exception_handler({"message": "a schedule failed", "exception": error})
            outcome = Outcome(Status.FAILED, f"It met an internal error ({type(error).__name__}).")
        await self.end(replace(outcome, outside={*outcome.outside, *read}))

    async def _attempt(self, emit: Emit, relay: Relay, outside: Collection[Outside]) -> Outcome:
        services, job = self.services, self.job
        agent, kind = jobs.require_agent(services.file.current(), job), KINDS[job.terms.work.kind]
        described = await asyncio.to_thread(kind.describe, services, agent, job.terms.work)
        allow = foresight.allowed(job, described)
        if job.terms.allow and not allow:
            self._note(foresight.lapsed(job))
        # A tool that was since taken from the agent is no reason to do nothing.
        allow = [name for name in allow if is_listed(name, [*listed_by(agent), *described.tools])]
        return await kind.run(Attempt(services, agent, job, allow, outside, relay, emit, self._link))

    async def _give_up(self) -> Outcome:
        await KINDS[self.job.terms.work.kind].abandon(self.services, self.row)
        return Outcome(Status.FAILED, f"It was stopped after {MOST_DENIALS} refused tool calls in one turn.")

    def _link(self, run_id: str) -> None:
        """Not awaited: writes go in order, so it is stored before anything that the work stores next."""
        if self.row.run_id is None:
            self.row = replace(self.row, run_id=run_id)
            Schedules(self.services.database).link(self.row)

    def _note(self, text: str, denied: int = 0) -> None:
        report = self.row.report
        notes = _capped(self.services.secrets.mask, [*report.notes, text])
        self.row = replace(self.row, report=replace(report, notes=notes, denied=report.denied + denied))
        if notes != list(report.notes):
            Schedules(self.services.database).link(self.row)

    async def _deliver(self) -> None:
        services, job, row = self.services, self.job, self.row
        try:
            agent = jobs.require_agent(services.file.current(), job)
        except PepeError as error:
            now = results.Standing(results.Fate.FAILED, one_line(str(error), _NOTE_CHARACTERS))
        else:
            result = results.Result(key_of(row), message(job, row), answer_with(services, row))
            now = await results.deliver(services, agent, job.terms.deliver, result, by_chat=job.by_chat)
        stored = await self._store(replace(row, delivery=Delivery(now.fate), delivery_error=now.error, owner=None))
        if stored and now.fate is not results.Fate.PENDING:
            self.observer.delivered(job, self.row)

    async def _store(self, row: Firing) -> bool:
        stored = await Schedules(self.services.database).update(row)
        self.row = stored or replace(row, delivery=None)
        return stored is not None


def key_of(row: Firing) -> tuple[object, ...]:
    """A graph's row has something new to say each time that it ends."""
    return "schedule", row.schedule_id, row.number, float(row.ended_at or 0)


def concluded(services: Services, row: Firing, outcome: Outcome) -> Firing:
    mask, before = services.secrets.mask, row.report
    notes = _capped(mask, [*outcome.notes, *before.notes])
    denied = max(before.denied, outcome.denied)
    outside = sorted({*before.outside, *(item.source for item in outcome.outside)})
    report = Report(clip(well_formed(mask(outcome.text)), RESULT_CHARACTERS), notes, denied, outside)
    status = Status.INCOMPLETE if outcome.status is Status.OK and notes else outcome.status
    ended_at = None if status is Status.RUNNING else outcome.at or time.time()
    return replace(row, status=status, ended_at=ended_at, run_id=outcome.run_id or row.run_id, report=report)


def message(job: Job, row: Firing) -> str:
    """What is delivered. The result of a run that went well stands alone."""
    heading = f"The schedule {job.name} ({job.id}) {_HEADINGS[row.status]}." if row.status in _HEADINGS else ""
    parts = [heading, row.report.text, *remarks(row)]
    return "\n\n".join(filter(None, parts)) or f"The schedule {job.name} ({job.id}) ran, and has nothing to say."


def remarks(row: Firing) -> list[str]:
    """But those that the error of a failed run already quotes."""
    said = [note for note in row.report.notes if row.status is not Status.FAILED or note not in row.report.text]
    if row.report.denied > 1:
        said.append(f"{row.report.denied:,} tool calls were refused in all.")
    return said


def _capped(mask: Callable[[str], str], notes: list[str]) -> list[str]:
    return list(dict.fromkeys(one_line(well_formed(mask(note)), _NOTE_CHARACTERS) for note in notes))[:MOST_NOTES]
