"""Making a flow of the calls that several runs had in common."""

import asyncio
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from pepe.protocol.errors import UsageError
from pepe.protocol.events import ignore
from pepe.protocol.text import one_line
from pepe.supervisor.config.names import check_name
from pepe.supervisor.config.view import Agent
from pepe.supervisor.flows import proof
from pepe.supervisor.flows.fitness import why_unfit
from pepe.supervisor.permissions.gate import FREE, covers
from pepe.supervisor.privacy.settings import settings_of
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.flows import Flow, Flows
from pepe.supervisor.store.traces import Trace
from pepe.supervisor.tools.registry import tools_of
from pepe.supervisor.turn.by_hand import slots_for
from pepe.supervisor.turn.request import TurnRequest

_MOST_DIFFERENCES = 10
_IN_A_FOLDER = ("cli", "chat")


@dataclass(frozen=True)
class Promoted:
    flow: Flow
    notes: list[str]


async def promote(
    services: Services, agent: Agent, name: str, run_ids: Sequence[str], *, overwrite: bool = False
) -> Promoted:
    """A flow that is overwritten keeps its id, and so its schedules."""
    check_name("a flow", name)
    proofs = await asyncio.to_thread(_proofs, services, agent, run_ids)
    slots = await slots_for(services, TurnRequest("", agent.id, agent.project.id), ignore)
    tools, steps = await tools_of(slots), proofs[0].steps
    for number, step in enumerate(steps, 1):
        if cause := why_unfit(slots.caller.config, agent, tools, step):
            raise UsageError(f"These runs cannot become a flow: {step.tool}, their step {number}, {cause}.")
    proven_by = tuple(item.trace.id for item in proofs)
    flow = Flow(os.urandom(6).hex(), agent.project.id, agent.id, name, steps, proven_by, time.time())
    if (flow_id := await Flows(services.database).save(flow, overwrite=overwrite)) is None:
        raise UsageError(f"{agent.handle} already has a flow {name}. With --overwrite it is replaced.")
    return Promoted(replace(flow, id=flow_id), list(_notes(services, agent, flow, proofs)))


def _proofs(services: Services, agent: Agent, run_ids: Sequence[str]) -> list[proof.Proof]:
    traces = {trace.id: trace for trace in (_trace(services, agent, run_id) for run_id in run_ids)}
    if len(traces) < 2:
        raise UsageError(
            "A flow needs two or more different runs that made the same calls: --from ID,ID. "
            f"See `pepe traces --agent {agent.handle}`."
        )
    patterns = settings_of(services.file.current(), agent.project).custom
    replacements = [pattern.replace for pattern in patterns if pattern.replace is not None]
    first, *others = (proof.read(trace, services.traces.events(trace.id), replacements) for trace in traces.values())
    found = (line for other in others for line in proof.differences(first, other))
    if lines := list(islice(found, _MOST_DIFFERENCES + 1)):
        lines[_MOST_DIFFERENCES:] = ["and more"] * (len(lines) > _MOST_DIFFERENCES)
        raise UsageError("\n  ".join(["These runs did not make the same calls:", *lines]))
    return [first, *others]


def _trace(services: Services, agent: Agent, run_id: str) -> Trace:
    found = services.traces.starting_with(run_id.lower())
    if len(found) != 1:
        problem = "Several runs match" if found else "There is no run"
        raise UsageError(f"{problem} {one_line(run_id, 80)!r}. See `pepe traces --agent {agent.handle}`.")
    if (trace := found[0]).agent_id != agent.id:
        other = services.file.current().agent_by_id(trace.project_id, trace.agent_id)
        whose = f"{other.handle}: add --agent {other.handle}" if other else "an agent that has been removed"
        raise UsageError(f"Run {trace.id} is not one of {agent.handle}. It is of {whose}.")
    return trace


def _notes(services: Services, agent: Agent, flow: Flow, proofs: Sequence[proof.Proof]) -> Iterator[str]:
    if any(item.trace.source in _IN_A_FOLDER for item in proofs):
        workspace = services.file.home.workspace(agent.project.name, agent.name)
        yield (
            f"`pepe run` and `pepe chat` work in the folder that they start in, but a flow works in {workspace}. "
            f"To replay it in the current folder: pepe flow run {agent.handle} {flow.name} --here"
        )
    if sources := sorted({source for item in proofs for source in item.steered_by}):
        yield f"The model had read outside content ({', '.join(sources)}) before it wrote some steps. Read them."
    used = dict.fromkeys(step.tool for step in flow.steps)
    if asking := [tool for tool in used if tool not in FREE and not covers(agent.entry.auto_approve, tool)]:
        yield (
            f"Not pre-approved: {', '.join(asking)}. A replay asks at a terminal, and elsewhere needs "
            f"--allow {','.join(asking)}."
        )
