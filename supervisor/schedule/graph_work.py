"""A graph as scheduled work. Its run outlives a process, so how it stands is read from the graph's records."""

import asyncio
import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from pepe.protocol.errors import UsageError
from pepe.supervisor.config.view import Agent
from pepe.supervisor.graphs import library, runs
from pepe.supervisor.graphs.definition import AgentNode, Graph, ParallelNode, ToolNode, VerifierNode, to_json
from pepe.supervisor.graphs.nodes import WITHHELD
from pepe.supervisor.graphs.reports import chat_command
from pepe.supervisor.schedule.attempt import CUT_SHORT, SOURCE, Attempt, Described, Outcome
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.graph_runs import GraphRuns
from pepe.supervisor.store.schedules import Firing, Status, Work
from pepe.supervisor.tools.registry import listed_by

_SEARCHED = 100


class GraphWork:
    def find(self, services: Services, agent: Agent, name: str) -> str:
        return library.find(services, agent, name).id

    def describe(self, services: Services, agent: Agent, work: Work) -> Described:
        graph, config, tools = _stored(services, work).graph, services.file.current(), []
        for node in graph.nodes:
            if isinstance(node, ToolNode):
                tools.append(node.tool)
            elif isinstance(node, AgentNode | VerifierNode) and (actor := graph.agent(config, node)):
                tools += listed_by(actor)
        return Described(graph.name, [name for name in tools if name not in WITHHELD], _digest(graph), graph)

    async def run(self, attempt: Attempt) -> Outcome:
        services, given = attempt.services, attempt.job.terms
        stored = await asyncio.to_thread(_stored, services, given.work)
        # It may have been replaced since it was described.
        allow = attempt.allow if _digest(stored.graph) == given.approved else ()
        terms = runs.Terms(allow=allow, outside=attempt.outside, relay=attempt.relay, source=SOURCE)
        run = await runs.start(
            services, stored, given.work.text, terms, lambda step: attempt.link(step.run_id), attempt.emit
        )
        return await asyncio.to_thread(_outcome, services, run)

    async def abandon(self, services: Services, row: Firing) -> None:
        if row.run_id:
            with suppress(runs.Conflict):  # it ended first
                await runs.cancel(services, row.run_id)

    def follow(self, services: Services, work: Work, row: Firing) -> Outcome | None:
        if (run_id := row.run_id or _unlinked(services, work, row)) is None:
            return None
        try:
            return _outcome(services, runs.find(services, run_id))
        except UsageError:
            return Outcome(Status.INTERRUPTED, f"Its run {run_id} has been pruned, so how it ended is unknown.")


def answer_with(services: Services, row: Firing) -> str | None:
    """The chat command for the question that the row shows, if the run still asks it."""
    stored = GraphRuns(services.database).get(row.run_id) if row.run_id and row.status is Status.WAITING else None
    return chat_command(runs.Run.of(stored)) if stored and stored.stopped_at == row.ended_at else None


def _stored(services: Services, work: Work) -> library.StoredGraph:
    if stored := library.by_id(services, work.id or ""):
        return stored
    raise UsageError("Its graph has been removed.")


def _unlinked(services: Services, work: Work, row: Firing) -> str | None:
    """The run that was stored just before a crash kept its id from the row."""
    for run in reversed(GraphRuns(services.database).latest(_SEARCHED, graph_id=work.id)):
        if run.started_at >= row.started_at and json.loads(run.terms).get("schedule") == row.schedule_id:
            return run.id
    return None


def _digest(graph: Graph) -> str:
    return hashlib.sha256(json.dumps(to_json(graph), sort_keys=True).encode()).hexdigest()


def _outcome(services: Services, run: runs.Run) -> Outcome:
    if run.status is runs.Status.RUNNING:
        return Outcome(Status.RUNNING)
    denials, notes = [], []
    faults: dict[str, list[str]] = {}
    for step in runs.history(services, run.id):
        events = list(_events(services, step.traces))
        # Only a node's last visit counts: a loop may well run a check until it passes.
        faults[step.node] = [] if step.error else list(_faults(step, events))
        for event in events:
            if event["type"] == "tool_denied":
                denials.append(event["reason"])
            elif event["type"] == "done" and event["stop"] in CUT_SHORT:
                notes.append(f"Node {step.node}: {CUT_SHORT[event['stop']]}")
        if step.skipped:
            notes.append(f"Node {step.node} was cut off, and skipped.")
    notes += [fault for found in faults.values() for fault in found]
    status, text = (Status.OK if run.status is runs.Status.DONE else Status(run.status)), run.output or run.error or ""
    if run.question is not None:
        answer = "" if run.waits_for is runs.Wait.RESUME else ' "ANSWER"'
        text = f"{run.question}\n\nTo go on: pepe graph resume {run.id}{answer}"
    return Outcome(
        status, text, [*notes, *denials], run.outside, len(denials), run.stopped_at or run.updated_at, run.id
    )


def _faults(step: runs.Step, events: Iterable[dict[str, Any]]) -> Iterator[str]:
    """Those that became part of the node's value, so that the run went on."""
    for event in events:
        if step.type == ToolNode.type and event["type"] == "tool_result" and event["error"]:
            yield f"Node {step.node}: {event['name']} failed: {event['output'].removeprefix('Error: ')}"
        elif step.type == ParallelNode.type and event["type"] == "error":
            yield f"Node {step.node}: a task failed: {event['reason']}"


def _events(services: Services, traces: Iterable[str]) -> Iterator[dict[str, Any]]:
    """With those of the agents that were messaged."""
    waiting, seen = list(traces), set()
    while waiting:
        if (trace := waiting.pop(0)) not in seen:
            seen.add(trace)
            events = services.traces.events(trace)
            waiting += [event["run_id"] for event in events if event["type"] == "hop"]
            yield from events
