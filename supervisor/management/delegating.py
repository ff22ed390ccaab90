"""The tool with which an agent hands tasks to read-only workers."""

from dataclasses import replace
from pathlib import Path

from pepe.supervisor.config.view import Agent
from pepe.supervisor.management.authority import acting
from pepe.supervisor.management.messaging import route
from pepe.supervisor.plugins.enabling import hooks_of
from pepe.supervisor.tools.tool import Output, ToolContext
from pepe.supervisor.turn.hooks import boundary_of


async def delegate(ctx: ToolContext, tasks: list[str], agent: str | None = None) -> Output:
    """Run up to 8 tasks in parallel on read-only workers, and get their answers. Each sees only its own task.

    Args:
        agent: one that you may message; by default, yourself
    """
    from pepe.supervisor.delegation import workers

    services, caller, request = ctx.slots.services, ctx.slots.caller, ctx.request
    own = acting(ctx, services.file.current())
    own_names = {name.lower() for name in (own.id, own.name, own.handle)}
    worker = own if not agent or agent.lower() in own_names else route(ctx, agent)[1]
    if worker is own and (boundary := boundary_of(caller, ctx.session.vault)):
        # A worker has a vault of its own, in which our tokens mean nothing. It masks the values again.
        tasks = [boundary.redactor.restore(task, values=True) for task in tasks]
    lacking = frozenset() if request.only_tools is None else workers.TOOLS.difference(request.only_tools)
    answers = await workers.delegate(
        services,
        worker,
        tasks,
        outside=ctx.taint.sources,
        relay=replace(ctx.relay, withheld=ctx.relay.withheld | lacking),
        folder=_folder_for(ctx, worker),
        context_files=request.context_files,
        model=request.model if worker is own else None,
        emit=caller.emit,
        on_usage=ctx.peer_usage,
    )
    for outside in sorted({item for answer in answers for item in answer.outside}, key=lambda item: item.source):
        ctx.taint.add(outside)
    return Output(workers.combined(answers), all(answer.error for answer in answers), workers.DELEGATION)


def _folder_for(ctx: ToolContext, worker: Agent) -> Path | None:
    """The caller's, unless that is its private workspace, or the worker would read it past the caller's redaction."""
    caller, place = ctx.slots.caller, ctx.slots.place
    redacts = ctx.redacted or boundary_of(caller, ctx.session.vault) is not None
    unguarded = redacts and not set(hooks_of(caller.agent)) <= set(hooks_of(worker))
    return None if unguarded or place.cwd == place.workspace else place.cwd
