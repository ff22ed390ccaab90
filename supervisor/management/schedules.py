"""The tool that schedules work. Its work is imported on need, since this loads at every start."""

import asyncio
from typing import TYPE_CHECKING

from pepe.protocol.errors import ToolError
from pepe.protocol.text import clip
from pepe.supervisor.config.view import Scope
from pepe.supervisor.management.authority import acting, needed, one_of
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.tools.tool import Output, ToolContext

if TYPE_CHECKING:
    from pepe.supervisor.store.schedules import Job

_ACTIONS = ("create", "list", "run", "enable", "disable", "remove", "history")
_RUNS_SHOWN = 10
_RUN_CHARACTERS = 3000


async def schedule_task(
    ctx: ToolContext,
    action: str,
    id: str | None = None,
    name: str | None = None,
    schedule: str | None = None,
    prompt: str | None = None,
    flow: str | None = None,
    graph: str | None = None,
    input: str | None = None,
    timezone: str | None = None,
    model: str | None = None,
    deliver: str | None = None,
) -> Output:
    """Run a prompt, or one of your flows or graphs, on a recurring schedule.

    Args:
        action: create, list, run, enable, disable, remove or history.
        schedule: Five cron fields, such as "0 8 * * 1".
        prompt: The whole task: a run sees nothing of this conversation.
        input: For a graph.
        timezone: An IANA name.
        deliver: here (this chat, the default on a channel), log, or PROVIDER:CHAT.
    """
    from pepe.supervisor.delivery import targets
    from pepe.supervisor.schedule import jobs, kinds

    one_of(action, "action", _ACTIONS)
    services = ctx.slots.services
    agent = acting(ctx, services.file.current())
    if action == "list":
        return await asyncio.to_thread(_listing, ctx, Scope.of(agent))
    if action != "create":
        job = await asyncio.to_thread(jobs.find, services, Scope.of(agent), needed(id or name, "id", action))
        return await (_history(ctx, job) if action == "history" else _change(ctx, job, action))
    work = await asyncio.to_thread(kinds.chosen, services, agent, prompt or None, flow or None, graph or None, input)
    job = await jobs.add(
        services,
        agent,
        work,
        needed(schedule, "schedule", action),
        name=name,
        timezone=timezone or None,
        deliver=targets.for_turn(services, agent, deliver, ctx.request.chat, ctx.request.sender),
        model=model or None,
        by_chat=True,
        outside={outside.source for outside in ctx.taint.sources},
    )
    return await asyncio.to_thread(_outlook, ctx, job, "Added")


async def _change(ctx: ToolContext, job: "Job", action: str) -> Output:
    from pepe.supervisor.schedule import describing, history, jobs

    services = ctx.slots.services
    if not job.by_chat or job.terms.allow:
        whose = "has tools that the operator allowed" if job.by_chat else "is the operator's"
        raise ToolError(f"Sorry, {job.id} {whose}. Only the operator can {action} it: `pepe cron {action} {job.id}`.")
    if action == "enable":
        return await asyncio.to_thread(_outlook, ctx, await jobs.enable(services, job), "Enabled")
    if action == "run":
        if job.terms.work.kind == "graph" and "run_graph" in ctx.relay.withheld:
            raise ToolError(f"{job.id} runs a graph, and none can be started from here.")
        row = await history.run_now(services, job, relay=ctx.relay, outside=ctx.taint.sources)
        return _carrying(ctx, describing.run_text(job, row), {*row.report.outside})
    await (jobs.disable if action == "disable" else jobs.remove)(services, job)
    return Output(f"{action.capitalize()}d {job.id}.")


async def _history(ctx: ToolContext, job: "Job") -> Output:
    from pepe.supervisor.schedule import describing, history

    rows = await asyncio.to_thread(history.of, ctx.slots.services, job, _RUNS_SHOWN)
    text = "\n\n".join(clip(describing.run_text(job, row), _RUN_CHARACTERS) for row in rows)
    return _carrying(ctx, text or "It has not run yet.", {source for row in rows for source in row.report.outside})


def _listing(ctx: ToolContext, scope: Scope) -> Output:
    from pepe.supervisor.schedule import jobs

    found = jobs.listed(ctx.slots.services, scope)
    lines = (
        f"{job.id} {job.name!r}: a {job.terms.work.kind} at {job.expression!r} in {job.timezone}, "
        + ("disabled" if job.next_at is None else f"next {jobs.timetable(job).shown(job.next_at)}")
        + ("" if job.by_chat else " (the operator's)")
        for job in found
    )
    # A name is its author's text, and so carries what its author had read.
    sources = sorted({source for job in found for source in job.terms.outside})
    text = ctx.slots.services.secrets.mask("\n".join(lines))
    return Output(text or "You have no schedules.", outside=Outside(sources[0]) if sources else None)


def _outlook(ctx: ToolContext, job: "Job", done: str) -> Output:
    from pepe.supervisor.schedule import describing, foresight

    warnings = list(foresight.warnings(ctx.slots.services, job))
    if not foresight.is_served(ctx.slots.services):
        warnings.append(foresight.NO_SERVER)
    return Output(
        "\n".join([f"{done} {job.id}. {describing.next_times(job)}", f"Results go to {job.terms.deliver}.", *warnings])
    )


def _carrying(ctx: ToolContext, text: str, sources: set[str]) -> Output:
    outsides = [Outside(source) for source in sorted(sources)]
    for outside in outsides:
        ctx.taint.add(outside)
    return Output(text, outside=outsides[0] if outsides else None)
