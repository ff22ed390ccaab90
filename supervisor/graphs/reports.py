"""Telling a run's `deliver` target how it has stopped."""

from pepe.protocol.errors import PepeError
from pepe.supervisor.delivery import targets
from pepe.supervisor.graphs.claims import Claim
from pepe.supervisor.graphs.records import Delivery, Run, Status, Wait
from pepe.supervisor.slots.services import Services


def resume_command(run: Run) -> str:
    words = {Wait.ANSWER: ' "YOUR ANSWER"', Wait.DECISION: " DECISION"}
    return f"pepe graph resume {run.id}{words.get(run.waits_for or Wait.RESUME, '')}"


def _report(run: Run) -> str:
    if run.status is Status.DONE:
        return run.output or f"The graph {run.graph} is done, and its last node gave no text."
    if run.status is Status.WAITING_HUMAN:
        return f"The graph {run.graph} is waiting.\n\n{run.question}\n\nTo go on: {resume_command(run)}"
    return f"The graph {run.graph} failed. {run.error}\n\nSee: pepe graph inspect {run.id}"


async def deliver(services: Services, claim: Claim) -> None:
    """If a report is owed. It is noted only afterwards, so a crash between the two sends it twice rather than never."""
    run = Run.of(claim.row)
    if not run.deliver or run.delivery is not Delivery.PENDING:
        return
    try:
        agent = services.file.current().agent(run.agent_id, run.project_id)
        await targets.deliver(services, agent, run.deliver, _report(run))
    except Exception as error:
        reason = str(error) if isinstance(error, PepeError) else f"Internal error: {error!r}"
        await settle(claim, Delivery.FAILED, services.secrets.mask(reason))
    else:
        await settle(claim, Delivery.DELIVERED)


async def settle(claim: Claim, delivery: Delivery, error: str | None = None) -> None:
    await claim.write({"owner": None, "attempts": 0, "delivery": delivery, "delivery_error": error})
