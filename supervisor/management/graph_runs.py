"""What `run_graph` and `inspect_graph_run` do. An agent reaches only its own runs, and resumes none."""

import asyncio
from contextlib import suppress

from pepe.protocol.errors import ToolError, UsageError
from pepe.protocol.events import Event, Hop, RunStarted, Tainted, Usage
from pepe.protocol.text import clip, one_line
from pepe.supervisor.delivery import targets
from pepe.supervisor.graphs import library, runs
from pepe.supervisor.graphs.reports import chat_command, resume_command
from pepe.supervisor.graphs.runs import Run, Status, Step, Terms
from pepe.supervisor.management.graph_changes import carrying, owner
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.tools.tool import Output, ToolContext

_STEP_CHARACTERS = 600


async def start(ctx: ToolContext, name: str, input_: str) -> Output:
    services = ctx.slots.services
    stored = await asyncio.to_thread(library.find, services, owner(ctx), name)
    read: set[str] = set()

    def follow(event: Event) -> None:
        if isinstance(event, RunStarted):
            ctx.slots.caller.emit(Hop(event.agent, event.run_id))
        elif isinstance(event, Tainted):
            read.add(event.source)
        elif isinstance(event, Usage):
            ctx.peer_usage(event)

    terms = Terms(person=ctx.person, outside=ctx.taint.sources, relay=ctx.relay)
    outside = stored.graph.outside
    try:
        run = await runs.start(services, stored, input_, terms, emit=follow)
        outside |= run.outside
    finally:
        # A node that failed or was stopped may already have put what it read into the workspace.
        known = {item.source for item in outside | ctx.taint.sources}
        outside |= {Outside(source) for source in read - known}
        carrying(ctx, "", outside)
    return carrying(ctx, _standing(ctx, run), outside | _of_error(run), error=run.status is Status.FAILED)


async def inspect(ctx: ToolContext, run_id: str) -> Output:
    services, agent, run = ctx.slots.services, owner(ctx), None
    with suppress(UsageError):
        run = await asyncio.to_thread(runs.find, services, run_id)
    # The same words whether or not another agent has such a run.
    if run is None or (run.project_id, run.agent_id) != (agent.project.id, agent.id):
        latest = await asyncio.to_thread(runs.listed, services, agent_id=agent.id, limit=5)
        known = ", ".join(f"{item.id} ({item.status})" for item in latest) or "none"
        raise ToolError(f"You have no run {one_line(run_id, 80)!r}. Your latest: {known}.")
    steps = await asyncio.to_thread(runs.history, services, run.id)
    graph = await asyncio.to_thread(runs.definition, services, run.id)
    text = "\n\n".join([_standing(ctx, run), *(["Steps:", *map(_step, steps)] if steps else [])])
    return carrying(ctx, text, graph.outside | run.outside | _of_error(run))


def _of_error(run: Run) -> frozenset[Outside]:
    """An error can quote a provider, a hook or a harness, none of which has tainted the node."""
    return frozenset([Outside(f"graph {run.graph}")] if run.error else [])


def _answering(ctx: ToolContext, run: Run) -> str:
    here = ctx.request.chat
    if here and not targets.unanswerable(ctx.slots.services, owner(ctx), here):
        return f"{chat_command(run)} (an approver sends it in this chat, and what follows then comes here)"
    return resume_command(run)


def _standing(ctx: ToolContext, run: Run) -> str:
    head = f"Run {run.id} of {run.graph}"
    if run.status is Status.DONE:
        return f"{head} is done. Its result:\n{run.output}"
    if run.status is Status.FAILED:
        return f"{head} failed. {run.error}"
    if run.status is Status.WAITING_HUMAN:
        return (
            f"{head} is not finished: it waits for a human at node {run.node} (waiting_human). You cannot answer for "
            "them, and running the graph again would start a second run. Pass on the question, and the command that "
            f"answers it: {_answering(ctx, run)}\nThe question:\n{run.question}"
        )
    if run.abandoned:
        return f"{head} lost its process at node {run.node}. The operator can continue it: {resume_command(run)}"
    return f"{head} is {run.status}, at node {run.node}."


def _step(step: Step) -> str:
    verdict = f", verdict {step.verdict}" if step.verdict else ""
    return f"{step.number}. {step.node} ({step.type}{verdict}):\n{clip(step.error or step.reply, _STEP_CHARACTERS)}"
