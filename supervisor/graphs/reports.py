"""Telling a run's targets how it has stopped."""

from dataclasses import replace

from pepe.protocol.errors import UsageError
from pepe.supervisor.delivery import results
from pepe.supervisor.graphs.claims import Claim
from pepe.supervisor.graphs.records import Delivery, Run, Status, Wait
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.graph_runs import NOBODY


def resume_command(run: Run) -> str:
    words = {Wait.ANSWER: ' "YOUR ANSWER"', Wait.DECISION: " DECISION"}
    return f"pepe graph resume {run.id}{words.get(run.waits_for or Wait.RESUME, '')}"


def chat_command(run: Run) -> str | None:
    """It names the step that asks, so that it cannot answer a later question."""
    words = {Wait.ANSWER: "YOUR ANSWER", Wait.DECISION: "DECISION", Wait.RESUME: "retry"}
    return f"/answer {run.id}/{run.steps + 1} {words[run.waits_for]}" if run.waits_for else None


def key_of(run_id: str, stopped_at: float | None) -> tuple[object, ...]:
    return "graph", run_id, stopped_at


def as_it_stands(services: Services, run: Run) -> Run:
    """With what the outbox knows of a report that it has."""
    if run.delivery is Delivery.PENDING and (now := results.standing(services, key_of(run.id, run.stopped_at))):
        return replace(run, delivery=Delivery(now.fate), delivery_error=now.error)
    return run


def _report(run: Run) -> str:
    if run.status is Status.DONE:
        return run.output or f"The graph {run.graph} is done, and its last node gave no text."
    if run.status is Status.WAITING_HUMAN:
        return f"The graph {run.graph} is waiting.\n\n{run.question}\n\nTo go on: {resume_command(run)}"
    return f"The graph {run.graph} failed. {run.error}\n\nSee: pepe graph inspect {run.id}"


async def deliver(services: Services, claim: Claim, *, again: bool = False) -> None:
    """If a report is owed. With `again`, one that has failed in the outbox gets another try."""
    run = Run.of(claim.row)
    if not run.deliver or run.delivery is not Delivery.PENDING:
        return
    try:
        agent = services.file.current().agent(run.agent_id, run.project_id)
    except UsageError as error:
        await settle(claim, Delivery.FAILED, str(error))
        return
    report = results.Result(key_of(run.id, run.stopped_at), _report(run), chat_command(run))
    if run.answered_in and run.answered_in != run.deliver:
        await results.deliver(services, agent, run.answered_in, replace(report, key=(*report.key, "copy")))
    now = await results.deliver(services, agent, run.deliver, report, again=again)
    await settle(claim, Delivery(now.fate), now.error)


async def settle(claim: Claim, delivery: Delivery, error: str | None = None) -> None:
    """A pending one stays owned, so that a server comes back to note how it has ended."""
    owner = NOBODY if delivery is Delivery.PENDING else None
    await claim.write({"owner": owner, "attempts": 0, "delivery": delivery, "delivery_error": error})
