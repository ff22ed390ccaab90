"""What each type of node does. `PERFORM` has a row for each."""

import asyncio
import json
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pepe.protocol.errors import PepeError, UsageError
from pepe.protocol.events import Emit, Event, Hop, RunStarted, Tainted, ToolCall, ToolDenied
from pepe.protocol.text import one_line
from pepe.protocol.tools import is_listed
from pepe.supervisor.config.view import Agent, Config
from pepe.supervisor.delegation import workers
from pepe.supervisor.graphs import templates, verdicts
from pepe.supervisor.graphs.definition import AgentNode, HumanNode, Node, ParallelNode, ToolNode, VerifierNode, texts_of
from pepe.supervisor.graphs.placeholders import parse, references
from pepe.supervisor.graphs.questions import SKIPPED
from pepe.supervisor.graphs.records import Terms
from pepe.supervisor.graphs.values import MOST_CHARACTERS, Values
from pepe.supervisor.models.reply import Call
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.sessions.state import SessionState
from pepe.supervisor.slots.services import Services
from pepe.supervisor.tools.registry import listed_by
from pepe.supervisor.turn.request import Stop, TurnRequest, TurnResult
from pepe.supervisor.turn.run import run_turn, run_with
from pepe.supervisor.turn.state import Turn

WITHHELD = frozenset({"run_graph", "schedule_task", "watch"})
"""Through these a run could start runs without end. No agent in it has them, however it is reached."""
_ALLOW_WITH = "pepe graph run --allow"
_REMEMBERED_CALLS = 10


@dataclass(frozen=True)
class Outcome:
    """`own_words` are a person's."""

    value: str
    next: str | None
    verdict: str | None = None
    own_words: bool = False
    skipped: bool = False


@dataclass(frozen=True)
class Asking:
    question: str


@dataclass
class Visit:
    """One node at work. It gathers what the step will record, so that a failure has it too.

    `mark` stores what has been started. `grants` are those that a person has given this agent in earlier nodes.
    """

    services: Services
    config: Config
    agent: Agent
    terms: Terms
    values: Values
    grants: set[str]
    mark: Callable[[Sequence[str], frozenset[Outside]], Awaitable[None]]
    surface: Emit
    outside: frozenset[Outside]
    asked: str = ""
    traces: list[str] = field(default_factory=list)
    denial: str | None = None
    _call: ToolCall | None = None
    _started: deque[str] = field(default_factory=lambda: deque(maxlen=_REMEMBERED_CALLS))
    _acts: int = 0
    _read: set[str] = field(default_factory=set)

    @property
    def taint(self) -> frozenset[Outside]:
        """`outside`, and what a turn has read that has not ended, or has failed."""
        return self.outside.union(map(Outside, self._read - {outside.source for outside in self.outside}))

    async def prompt(self, template: str) -> str:
        values = self.values.for_model(self.config, self.agent)
        text, used = await asyncio.to_thread(templates.render, template, values)
        self.outside |= self.values.taint_of(used)
        return text

    def request(self, prompt: str) -> TurnRequest:
        tools = listed_by(self.agent)
        return TurnRequest(
            prompt,
            agent=self.agent.id,
            project=self.agent.project.id,
            allow=[name for name in self.terms.allow if is_listed(name, tools)],
            before_acting=self._before_acting,
            person=self.terms.person,
            source=self.terms.source,
            session=SessionState(grants=self.grants, vault=self.values.vault),
            outside=self.outside,
            relay=replace(self.terms.relay, withheld=self.terms.relay.withheld | WITHHELD, allow_with=_ALLOW_WITH),
        )

    async def turn(self, request: TurnRequest) -> TurnResult:
        result = await run_turn(self.services, request, self.emit)
        self.outside |= result.outside
        if result.stop is not Stop.ANSWERED:
            raise PepeError(f"{self.agent.handle} stopped without an answer ({result.stop}).")
        return result

    def emit(self, event: Event) -> None:
        if isinstance(event, RunStarted | Hop):
            self.traces.append(event.run_id)
        elif isinstance(event, Tainted):
            self._read.add(event.source)
        elif isinstance(event, ToolCall):
            self._call = event
        elif isinstance(event, ToolDenied):
            self.denial = event.reason
        self.surface(event)

    async def _before_acting(self, name: str) -> None:
        call = f"{name} {self._call.arguments}" if self._call and self._call.name == name else name
        self._started.append(one_line(call, 300))
        self._acts += 1
        earlier = self._acts - len(self._started)
        await self.mark([*([f"({earlier} earlier calls)"] if earlier else []), *self._started], self.taint)


async def _agent(visit: Visit, node: AgentNode) -> Outcome:
    visit.asked = await visit.prompt(node.prompt)
    return Outcome((await visit.turn(visit.request(visit.asked))).content, node.next)


async def _verifier(visit: Visit, node: VerifierNode) -> Outcome:
    visit.asked = f"{await visit.prompt(node.prompt)}\n\n{verdicts.instruction(node.verdicts)}"
    first = await visit.turn(visit.request(visit.asked))
    value = last = first.content
    if (word := verdicts.read(value, node.verdicts)) is None:
        again = replace(visit.request(verdicts.reminder(node.verdicts)), history=first.messages, only_tools=())
        last = (await visit.turn(again)).content
        # The reasons are in the first reply, and the node that is sent back needs them.
        value, word = f"{value}\n\n{last}".strip(), verdicts.read(last, node.verdicts)
    if word is None:
        raise PepeError(
            f"Asked twice, {visit.agent.handle} gave none of the verdicts {', '.join(node.verdicts)}. "
            f"Its reply ended: {one_line(visit.services.secrets.mask(last)[-120:])!r}"
        )
    return Outcome(value, node.verdicts[word], word)


async def _human(visit: Visit, node: HumanNode) -> Asking:
    visit.asked, used = await asyncio.to_thread(templates.render, node.ask, visit.values.for_person())
    visit.outside |= visit.values.taint_of(used)
    return Asking(visit.asked)


async def _parallel(visit: Visit, node: ParallelNode) -> Outcome:
    tasks = [await visit.prompt(task) for task in node.tasks]
    visit.asked = "\n\n".join(tasks)
    answers = await workers.delegate(
        visit.services,
        visit.agent,
        tasks,
        outside=visit.outside,
        relay=visit.request("").relay,
        emit=visit.emit,
        on_usage=visit.surface,
    )
    visit.outside = visit.outside.union(*(answer.outside for answer in answers))
    if all(answer.error for answer in answers):
        raise PepeError(f"Every task failed. The first: {answers[0].error}")
    return Outcome(workers.combined(answers), node.next)


async def _tool(visit: Visit, node: ToolNode) -> Outcome:
    values = visit.values.for_tool(visit.config, visit.agent, node.tool)
    arguments, used = await asyncio.to_thread(templates.render_arguments, node.tool, node.args, values)
    visit.outside |= visit.values.taint_of(used)
    call = Call(node.id, node.tool, json.dumps(arguments, ensure_ascii=False))
    visit.asked = f"{call.name} {call.arguments}"

    async def work(turn: Turn) -> str:
        if node.tool not in turn.toolbox.tools:
            withheld = node.tool in turn.request.relay.withheld
            cause = "is withheld inside a graph" if withheld else "is not available. See `pepe doctor`"
            raise PepeError(f"The tool {node.tool} {cause}.")
        # With room to spare, a tool that pages its result gives all of it, or so much that the node fails.
        # Nothing is restored: no model wrote these arguments, and a value that is quoted for a shell must stay so.
        turn.toolbox = replace(turn.toolbox, whole=2 * MOST_CHARACTERS, restore=lambda tool, given: given)
        (result,) = await turn.run_tools([call])
        if visit.denial:
            raise PepeError(visit.denial)
        return result.output

    request = visit.request(f"Node {node.id}: {node.tool}")
    result = await run_with(visit.services, request, work, visit.emit, needs_model=False)
    visit.outside |= result.outside
    return Outcome(result.content, node.next)


Perform = Callable[[Visit, Any], Awaitable[Outcome | Asking]]
PERFORM: dict[str, Perform] = {
    AgentNode.type: _agent,
    VerifierNode.type: _verifier,
    HumanNode.type: _human,
    ParallelNode.type: _parallel,
    ToolNode.type: _tool,
}


def answered(answer: str, own_words: bool) -> Perform:
    """In place of a human node's asking."""

    async def perform(visit: Visit, node: HumanNode) -> Outcome:
        await _human(visit, node)
        return Outcome(answer, node.next, own_words=own_words)

    return perform


def skipped(node: Node, value: str | None, own_words: bool) -> Perform:
    """In place of a node that was cut off. Raises UsageError if it would not say where to go on."""
    outcome = Outcome(value or SKIPPED, node.next, own_words=own_words, skipped=True)
    if isinstance(node, VerifierNode):
        if (word := verdicts.read(value or "", node.verdicts)) is None:
            choices = ", ".join(f"`skip {word}`" for word in node.verdicts)
            raise UsageError(f"Node {node.id} is a verifier, so it is skipped with a verdict: {choices}.")
        outcome = replace(outcome, next=node.verdicts[word], verdict=word)

    async def perform(visit: Visit, node: Node) -> Outcome:
        for _, template in texts_of(node):
            visit.outside |= visit.values.taint_of(reference.key for reference in references(parse(template)))
        return outcome

    return perform
