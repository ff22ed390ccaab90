"""The kinds of work that a schedule can hold."""

from pepe.protocol.errors import UsageError
from pepe.protocol.text import one_line
from pepe.supervisor.config.view import Agent
from pepe.supervisor.flows import library, replay
from pepe.supervisor.schedule.attempt import CUT_SHORT, SOURCE, Attempt, Described, Kind, Outcome
from pepe.supervisor.schedule.graph_work import GraphWork
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.flows import Flow
from pepe.supervisor.store.schedules import Firing, Status, Work
from pepe.supervisor.tools.registry import listed_by
from pepe.supervisor.turn.request import TurnRequest
from pepe.supervisor.turn.run import run_turn

PROMPT, FLOW, GRAPH = "prompt", "flow", "graph"
_UNATTENDED = (
    "This is a scheduled run. Nobody can answer a question, and your final reply is what gets delivered. "
    "Do the task now; do not try to schedule it."
)


class _Prompt:
    def find(self, services: Services, agent: Agent, name: str) -> None:
        return None

    def describe(self, services: Services, agent: Agent, work: Work) -> Described:
        if not work.text.strip():
            raise UsageError("The prompt is empty.")
        return Described(one_line(work.text, 60) or PROMPT, listed_by(agent))

    async def run(self, attempt: Attempt) -> Outcome:
        terms = attempt.job.terms
        request = TurnRequest(
            terms.work.text,
            attempt.agent.id,
            attempt.agent.project.id,
            instructions=_UNATTENDED,
            model=terms.model,
            allow=attempt.allow,
            source=SOURCE,
            outside=attempt.outside,
            relay=attempt.relay,
        )
        result = await run_turn(attempt.services, request, attempt.emit)
        notes = [CUT_SHORT[result.stop]] if result.stop in CUT_SHORT else []
        if result.truncated:
            notes.append("The reply was cut off at the model's limit of tokens.")
        return Outcome(Status.OK, result.content, notes, result.outside)

    async def abandon(self, services: Services, row: Firing) -> None:
        pass

    def follow(self, services: Services, work: Work, row: Firing) -> None:
        return None


class _Flow:
    def find(self, services: Services, agent: Agent, name: str) -> str:
        return library.find(services, agent, name).id

    def describe(self, services: Services, agent: Agent, work: Work) -> Described:
        flow = self._flow(services, work)
        return Described(flow.name, [step.tool for step in flow.steps])

    async def run(self, attempt: Attempt) -> Outcome:
        flow = self._flow(attempt.services, attempt.job.terms.work)
        result = await replay.run(
            attempt.services,
            flow,
            allow=attempt.allow,
            outside=attempt.outside,
            relay=attempt.relay,
            source=SOURCE,
            emit=attempt.emit,
        )
        return Outcome(Status.OK, result.content, outside=result.outside)

    async def abandon(self, services: Services, row: Firing) -> None:
        pass

    def follow(self, services: Services, work: Work, row: Firing) -> None:
        return None

    def _flow(self, services: Services, work: Work) -> Flow:
        if flow := library.by_id(services, work.id or ""):
            return flow
        raise UsageError("Its flow has been removed.")


KINDS: dict[str, Kind] = {PROMPT: _Prompt(), FLOW: _Flow(), GRAPH: GraphWork()}


def chosen(
    services: Services, agent: Agent, prompt: str | None, flow: str | None, graph: str | None, input_: str | None
) -> Work:
    """The one of these that was given. A flow or a graph goes by its name."""
    given = {kind: value for kind, value in ((PROMPT, prompt), (FLOW, flow), (GRAPH, graph)) if value is not None}
    if len(given) != 1:
        raise UsageError("A schedule runs one thing: give a prompt, a flow or a graph.")
    ((kind, value),) = given.items()
    if input_ and kind != GRAPH:
        raise UsageError(f"Only a graph takes an input, and this is a {kind}.")
    return Work(kind, prompt or input_ or "", KINDS[kind].find(services, agent, value))
