"""Taking a run from node to node. A step is one transaction: its record, its value, and where the run is now."""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pepe.protocol.errors import PepeError
from pepe.protocol.events import Emit
from pepe.protocol.text import clip, well_formed
from pepe.sandbox.tasks import to_the_end
from pepe.supervisor.config.presence import SERVER
from pepe.supervisor.graphs import questions
from pepe.supervisor.graphs.checks import rights
from pepe.supervisor.graphs.claims import Claim, Lost, stopping
from pepe.supervisor.graphs.definition import END, Graph, Node
from pepe.supervisor.graphs.nodes import PERFORM, Asking, Outcome, Perform, Visit
from pepe.supervisor.graphs.records import OnStep, Status, Step, Terms, Wait, listed_outside, outside_of
from pepe.supervisor.graphs.values import MOST_CHARACTERS, Value, Values
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.database import StoreError
from pepe.supervisor.store.graph_runs import NOBODY, StepRow

SHOWN_CHARACTERS = 2000


class Engine:
    """That of one run in one process. `terms` are the whole of the run's, those that were stored included."""

    def __init__(
        self, services: Services, claim: Claim, graph: Graph, values: Values, terms: Terms, on_step: OnStep, emit: Emit
    ) -> None:
        self.graph = graph
        self._services = services
        self._claim = claim
        self._values = values
        self._terms = terms
        self._on_step = on_step
        self._emit = emit
        self._grants: defaultdict[str, set[str]] = defaultdict(set)
        self._fault: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()

    async def run(self, taking: dict[str, Any] | None = None, first: Perform | None = None) -> None:
        """Until the run stops. Raises Lost if someone else has changed it, and whatever interrupted it.

        `taking` are the changes that claim it. With `first`, which stands in for the present node, they are written
        with that step, so an answer is never taken without being stored.
        """
        work, watch = asyncio.create_task(self._steps(taking or {}, first)), asyncio.create_task(self._watch())
        endings: list[asyncio.Future[Any]] = [work, self._fault]
        try:
            try:
                await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            finally:
                work.cancel()
                watch.cancel()
                await to_the_end(asyncio.gather(work, watch, return_exceptions=True))
            if work.cancelled() and self._fault.done():
                raise self._fault.result()
            work.result()
        except Lost:
            raise
        except BaseException as cause:
            with suppress(Lost, StoreError):
                await self._let_go(by_itself=isinstance(cause, asyncio.CancelledError))
            raise

    async def hand_off(self, taking: dict[str, Any], first: Perform | None) -> None:
        """Store no more than `taking` and `first`, and leave the rest to a server. Raises Lost."""
        leaving = {**taking, "owner": NOBODY, "claim": None}
        await (self._step(first, leaving) if first else self._claim.write(leaving))

    async def _steps(self, taking: dict[str, Any], first: Perform | None) -> None:
        if first:
            await self._step(first, taking)
        elif taking:
            await self._claim.write(taking)
        while self._claim.row.status == Status.RUNNING:
            await self._step(None, {})

    async def _step(self, perform: Perform | None, taking: dict[str, Any]) -> None:
        row, graph = self._claim.row, self.graph
        node, began = graph.node(row.node or ""), time.perf_counter()
        step = Step(row.id, row.steps + 1, node.id, node.type, self._values.visits[node.id] + 1, time.time())
        if perform is None:
            self._on_step(step)
        visit = None
        try:
            visit = self._visit(node, checked=perform is None)
            outcome = await (perform or PERFORM[node.type])(visit, node)
            if isinstance(outcome, Outcome) and len(outcome.value) > MOST_CHARACTERS:
                raise PepeError(f"Its value is over {MOST_CHARACTERS:,} characters. Work on it in a file instead.")
        except StoreError:
            raise  # no fault of the node's: the run can go on once there is room
        except Exception as error:
            reason = str(error) if isinstance(error, PepeError) else f"Internal error: {error!r}"
            await self._store(replace(step, error=self._shown(reason)), began, visit, Outcome("", None), taking)
            return
        if isinstance(outcome, Asking):
            waiting = self._stopping(Status.WAITING_HUMAN, outcome.question, Wait.ANSWER)
            await self._claim.write(waiting | self._tainting(visit.taint))
        else:
            await self._store(step, began, visit, outcome, taking)

    def _visit(self, node: Node, *, checked: bool) -> Visit:
        """What a person has settled acts on nothing, so it needs no right but that the graph has an owner."""
        config = self._services.file.current()
        agent = self.graph.agent(config, node if checked else None)
        if (checked or agent is None) and (refusal := rights(self.graph, node, config)):
            raise PepeError(refusal)
        assert agent
        outside, grants = self.graph.outside.union(self._terms.outside), self._grants[agent.id]
        return Visit(self._services, config, agent, self._terms, self._values, grants, self._mark, self._emit, outside)

    async def _store(
        self, step: Step, began: float, visit: Visit | None, outcome: Outcome, taking: dict[str, Any]
    ) -> None:
        text, outside = well_formed(outcome.value), visit.taint if visit else frozenset()
        value = Value(text, outside, bool(outside) and not outcome.own_words, self.graph.node(step.node))
        masked = self._masked(text)
        step = replace(
            step,
            finished=True,
            ms=round((time.perf_counter() - began) * 1000, 3),
            asked=self._shown(visit.asked if visit else ""),
            reply=clip(masked, SHOWN_CHARACTERS),
            verdict=outcome.verdict,
            next=None if outcome.next == END else outcome.next,
            skipped=outcome.skipped,
            outside=outside,
            traces=tuple(visit.traces if visit else ()),
        )
        stored = {**vars(step), "outside": listed_outside(outside)}
        # Masked now, since whoever reads the history may not know this process's secrets.
        record = json.dumps({"step": stored, "quoted": value.quoted, "masked": None if masked == text else masked})
        changes = {**taking, "steps": step.number, **self._tainting(outside), **self._after(step, text)}
        await self._claim.write(changes, StepRow(step.number, step.node, record, text, self._values.learned()))
        self._values.put(value)
        self._on_step(step)

    def _after(self, step: Step, value: str) -> dict[str, Any]:
        if step.error is not None:
            return self._stopping(Status.FAILED, f"Node {step.node}: {step.error}")
        if step.next is None:
            return {**self._stopping(Status.DONE, value), "node": None}
        if step.number >= self.graph.max_steps:
            said = f"The run reached its limit of {step.number} steps before node {step.next}."
            remedy = "Mend the loop, or raise the graph's max_steps."
            return {**self._stopping(Status.FAILED, f"{said} {remedy}"), "node": step.next}
        return {"node": step.next, "acting": None, "attempts": 0}

    def _stopping(self, status: Status, text: str, waits_for: Wait | None = None) -> dict[str, Any]:
        return stopping(status, self._masked(text), reports=self._terms.reports, waits_for=waits_for)

    def _tainting(self, outside: frozenset[Outside]) -> dict[str, Any]:
        """Whoever is shown the run's question or result takes on all of this."""
        return {"outside": json.dumps(listed_outside(outside | outside_of(json.loads(self._claim.row.outside))))}

    def _masked(self, text: str) -> str:
        return well_formed(self._services.secrets.mask(text))

    def _shown(self, text: str) -> str:
        return clip(self._masked(text), SHOWN_CHARACTERS)

    async def _mark(self, started: Sequence[str], outside: frozenset[Outside]) -> None:
        try:
            await self._claim.write({"acting": json.dumps(started), **self._tainting(outside)})
        except Exception as error:
            # Raised here, it would become the tool's result and the node would go on. `run` cancels it instead.
            self._give_up(error)
            await asyncio.Future()

    async def _watch(self) -> None:
        await self._claim.until_lost()
        self._give_up(Lost())

    def _give_up(self, error: Exception) -> None:
        if not self._fault.done():
            self._fault.set_result(error)

    async def _let_go(self, *, by_itself: bool) -> None:
        """What a server lets go of, the next one takes up. Anywhere else, whoever interrupted meant it to stop."""
        row = self._claim.row
        if row.status != Status.RUNNING or row.claim != self._claim.token:
            return
        changes: dict[str, Any]
        if row.acting:
            question = questions.cut_off(row.node, json.loads(row.acting))
            changes = self._stopping(Status.WAITING_HUMAN, question, Wait.DECISION)
        elif by_itself and self._services.presence.is_mine(SERVER):
            changes = {}
        else:
            changes = self._stopping(Status.WAITING_HUMAN, questions.stopped(row.node), Wait.RESUME)
        await self._claim.write({"owner": NOBODY, **changes})
