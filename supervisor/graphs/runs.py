"""Starting, resuming, cancelling and looking at runs of graphs."""

import asyncio
import json
import os
import time
from contextlib import suppress
from dataclasses import replace

from pepe.protocol.errors import UsageError
from pepe.protocol.events import Emit, ignore
from pepe.protocol.text import one_line, well_formed
from pepe.sandbox.tasks import to_the_end
from pepe.supervisor.graphs import questions, reports, templates
from pepe.supervisor.graphs.claims import Claim, Lost, claiming, is_held
from pepe.supervisor.graphs.continuing import check_allowed, go_on, report_again
from pepe.supervisor.graphs.definition import Graph, from_json, to_json
from pepe.supervisor.graphs.engine import Engine
from pepe.supervisor.graphs.library import StoredGraph
from pepe.supervisor.graphs.questions import Decision
from pepe.supervisor.graphs.records import Conflict, Delivery, OnStep, Run, Status, Step, Terms, Wait, listed_outside
from pepe.supervisor.graphs.values import MOST_CHARACTERS, Values
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.graph_runs import NOBODY, GraphRuns, RunRow

__all__ = [
    "Conflict",
    "Delivery",
    "OnStep",
    "Run",
    "Status",
    "Step",
    "Terms",
    "Wait",
    "cancel",
    "definition",
    "find",
    "history",
    "listed",
    "resume",
    "start",
    "stop_of",
]

_OPEN = (Status.RUNNING, Status.WAITING_HUMAN)


def unwatched(step: Step) -> None:
    pass


async def start(
    services: Services,
    graph: StoredGraph,
    input: str = "",
    terms: Terms | None = None,
    on_step: OnStep = unwatched,
    emit: Emit = ignore,
) -> Run:
    """Returns once the run is done, failed, cancelled or waiting. `emit` is given the events of its nodes' turns.

    Cancelling the task does not end the run: under a server it goes on later, and elsewhere it waits for a resume.
    """
    terms, config, frozen, now = terms or Terms(), services.file.current(), graph.graph, time.time()
    check_allowed(config, frozen, terms)
    services.secrets.learn_from(config)
    run_id = f"grun_{os.urandom(6).hex()}"
    given = {key: (text, listed_outside(())) for key, text in templates.built_in(config, run_id, now).items()}
    given["input"] = _bounded(input, "input"), listed_outside(terms.outside)
    owner = frozen.project_id, frozen.agent_id
    row = RunRow(run_id, graph.id, frozen.name, *owner, terms.stored(), Status.RUNNING, frozen.entry, now, now)
    with claiming(services, row) as claim, suppress(Lost):
        claim.row, began_with = replace(row, **claim.mine), json.dumps(given)
        await to_the_end(claim.store.add(claim.row, json.dumps(to_json(frozen)), began_with).future())
        await Engine(services, claim, frozen, Values(frozen, began_with, ()), terms, on_step, emit).run()
        with suppress(Lost):  # its question was answered while it was being delivered
            await reports.deliver(services, claim)
        return Run.of(claim.row)
    return await asyncio.to_thread(find, services, run_id)


async def resume(
    services: Services,
    run_id: str,
    answer: str | None = None,
    terms: Terms | None = None,
    on_step: OnStep = unwatched,
    emit: Emit = ignore,
    *,
    asked_before: float | None = None,
    hand_off: bool = False,
    stop: str | None = None,
) -> Run:
    """Returns as `start` does. Raises Conflict, and changes nothing, if the run is over or someone else came first.

    `asked_before` is when the answer was given, by default now. It is not taken for a question that came later.
    With `hand_off` it returns once the answer is stored, and a server goes on with the run.
    With `stop`, from `stop_of`, nothing is done unless the run still stands where it did then.
    """
    terms, asked_before = terms or Terms(), asked_before or time.time()
    answer = _bounded(answer, "answer") if answer and answer.strip() else None
    row = await asyncio.to_thread(_row, services, run_id)
    if answer and row.status == Status.WAITING_HUMAN and await asyncio.to_thread(_moved, services, row, asked_before):
        raise _too_late(row, answer)
    while True:
        if stop is not None and stop != stop_of(row):
            raise _too_late(row, answer)
        with claiming(services, row) as claim, suppress(Lost):
            await _resume(services, claim, answer, terms, on_step, emit, hand_off)
            return Run.of(claim.row)
        seen, row = row, await asyncio.to_thread(_row, services, run_id)
        if claim.row.claim == claim.token:
            # It was ours, until it was cancelled or, while we reported its question, answered.
            return Run.of(row if claim.row.status == Status.RUNNING else claim.row)
        # The delivery of a question writes to the run too, and is no answer.
        if not (row.status == seen.status == Status.WAITING_HUMAN and row.steps == seen.steps):
            raise _too_late(row, answer)


async def _resume(
    services: Services, claim: Claim, answer: str | None, terms: Terms, on_step: OnStep, emit: Emit, hand_off: bool
) -> None:
    row, skip = claim.row, False
    held = await asyncio.to_thread(is_held, services, row.owner, row.claim)
    if row.status == Status.RUNNING:
        if held:
            raise _too_late(row, answer)
        if answer:
            raise Conflict(f"Run {row.id} has asked nothing: its process died. Resume it with no answer.")
    elif answer is None and row.waits_for != Wait.RESUME:
        if row.delivery in (Delivery.PENDING, Delivery.FAILED) and not held:
            await report_again(services, claim)
        elif row.waits_for == Wait.ANSWER:
            raise UsageError(f"Run {row.id} waits for an answer to: {one_line(row.text or '')}")
        elif row.waits_for is None:
            raise _too_late(row, answer)
        return
    elif row.waits_for is None:
        raise _too_late(row, answer)
    elif answer and row.waits_for != Wait.ANSWER:
        if row.waits_for == Wait.RESUME and answer.strip().lower() not in (Decision.RETRY, Decision.CANCEL):
            raise UsageError(f"Run {row.id} was only stopped, and has asked nothing. Resume it with no answer.")
        decision, answer = questions.decision(answer)
        if decision is Decision.CANCEL:
            await _cancel(claim)
            return
        skip = decision is Decision.SKIP
    await go_on(services, claim, terms, on_step, emit, answer=answer, skip=skip, hand_off=hand_off)


async def cancel(services: Services, run_id: str) -> Run:
    """For good. A process that is running it starts nothing more, and stops what it has started within a moment."""
    while True:
        row = await asyncio.to_thread(_row, services, run_id)
        if row.status not in _OPEN:
            raise Conflict(f"Run {row.id} is already over ({row.status}), so there is nothing to cancel.")
        with suppress(Lost):
            await _cancel(claim := Claim(services, row))
            return Run.of(claim.row)


async def _cancel(claim: Claim) -> None:
    cleared = dict.fromkeys(("owner", "claim", "acting", "waits_for", "text", "delivery", "delivery_error"))
    await claim.write({"status": Status.CANCELLED, "stopped_at": time.time(), **cleared})


def stop_of(run: Run | RunRow) -> str:
    """Tells one question from the next, even where a node is cut off twice with no step between."""
    return f"{run.steps}-{run.stopped_at}"


def find(services: Services, run_id: str) -> Run:
    """Raises UsageError. This blocks, as do the other ways of looking."""
    return _seen(services, _row(services, run_id))


def listed(
    services: Services,
    *,
    agent_id: str | None = None,
    project_id: str | None = None,
    graph_id: str | None = None,
    graph: str | None = None,
    status: str | None = None,
    limit: int = 50,
    offset: int = 0,
) -> list[Run]:
    """Newest first."""
    rows = GraphRuns(services.database).latest(
        limit, offset, agent_id=agent_id, project_id=project_id, graph_id=graph_id, graph=graph, status=status
    )
    return [_seen(services, row) for row in rows]


def history(services: Services, run_id: str, *, full: bool = False) -> list[Step]:
    """With `full`, no reply is cut."""
    store = GraphRuns(services.database)
    records = [json.loads(record) for record in store.records(run_id)]
    if full:
        values = store.values(run_id)
        for record in records:
            step = record["step"]
            step["reply"] = record["masked"] or values.get(step["number"], step["reply"])
    return [Step.from_json(record["step"]) for record in records]


def definition(services: Services, run_id: str) -> Graph:
    """The graph as it was when the run started."""
    return from_json(json.loads(GraphRuns(services.database).frozen(_row(services, run_id).id)[0]))


def _row(services: Services, run_id: str) -> RunRow:
    if row := GraphRuns(services.database).get(well_formed(run_id).strip().lower()):
        return row
    raise UsageError(f"There is no run {one_line(run_id, 80)!r}. See `pepe graph runs`.")


def _seen(services: Services, row: RunRow) -> Run:
    handed_off = (row.owner, row.claim) == (NOBODY, None)
    abandoned = row.status == Status.RUNNING and not (handed_off or is_held(services, row.owner, row.claim))
    return reports.as_it_stands(services, Run.of(row, abandoned=abandoned))


def _moved(services: Services, row: RunRow, since: float) -> bool:
    """Whether the run has finished a step since then."""
    steps = history(services, row.id) if row.updated_at > since else []
    return any(step.started_at + step.ms / 1000 > since for step in steps)


def _too_late(row: RunRow, answer: str | None) -> Conflict:
    state = {
        Status.RUNNING: "is already running: it was started or resumed elsewhere",
        Status.WAITING_HUMAN: f"was just resumed elsewhere, and now waits at node {row.node}",
    }.get(Status(row.status), f"is already over ({row.status})")
    unused = " Your answer was not used." if answer else ""
    return Conflict(f"Run {row.id} {state}.{unused} See `pepe graph inspect {row.id}`.")


def _bounded(text: str, what: str) -> str:
    if len(text) > MOST_CHARACTERS:
        raise UsageError(f"The {what} is over {MOST_CHARACTERS:,} characters. Save it to a file, and give its name.")
    return well_formed(text)
