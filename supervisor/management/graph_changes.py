"""What `manage_graph` does. An agent reaches only its own graphs."""

import asyncio
import json
from collections.abc import Collection, Mapping
from typing import Any

from pepe.protocol.errors import ToolError, UsageError
from pepe.protocol.text import one_line
from pepe.supervisor.config.view import Agent
from pepe.supervisor.graphs import library
from pepe.supervisor.graphs.definition import as_written
from pepe.supervisor.management.authority import acting
from pepe.supervisor.permissions.person import Caution
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.graphs import Graphs
from pepe.supervisor.store.schedules import Job, Schedules
from pepe.supervisor.tools.tool import Output, ToolContext

MOST_BY_CHAT = 200
_NAMED = 5


def owner(ctx: ToolContext) -> Agent:
    return acting(ctx, ctx.slots.services.file.current())


def carrying(ctx: ToolContext, text: str, outside: Collection[Outside], *, error: bool = False) -> Output:
    """A result that brings this outside content into the caller's run. It emits, so it is not for a thread."""
    sources = sorted(outside, key=lambda item: item.source)
    for item in sources:
        ctx.taint.add(item)
    return Output(text, error, sources[0] if sources else None)


def schedules_of(services: Services, stored: library.StoredGraph) -> list[Job]:
    jobs = Schedules(services.database).jobs(stored.project_id, stored.agent_id)
    return [job for job in jobs if job.terms.work.id == stored.id]


async def remove_graph(services: Services, stored: library.StoredGraph) -> list[Job]:
    """Returns its schedules. They are disabled and keep their history, where they would only fail."""
    jobs = await asyncio.to_thread(schedules_of, services, stored)
    for job in jobs:
        await Schedules(services.database).disable(job.id)
    await library.remove(services, stored)
    return jobs


def caution(ctx: ToolContext, action: str, name: str) -> Caution | None:
    """Changing a graph changes the schedules that run it, and those may be the operator's."""
    services, agent = ctx.slots.services, owner(ctx)
    try:
        stored = library.find(services, agent, name)
    except UsageError:
        if action == "remove":
            raise
        return None
    jobs = [job for job in schedules_of(services, stored) if job.terms.allow or not job.by_chat]
    if not jobs:
        return None
    notes = [f"{job.id} runs it at {job.expression}, and delivers to {job.terms.deliver}." for job in jobs[:_NAMED]]
    if action == "import" and (allowed := sorted({tool for job in jobs for tool in job.terms.allow})):
        notes.append(f"The approval of {', '.join(allowed)} lapses with a change, until `pepe cron allow` renews it.")
    if action == "import":
        does, remedy = "replaces", "Import it under another name, or leave this to the operator's `pepe graph import`."
    else:
        does, remedy = "removes", f"The operator can do it with `pepe graph remove {agent.handle} {stored.name}`."
    reason = f"it {does} the graph {stored.name}, which the operator has scheduled"
    return Caution(reason, remedy, json.dumps([stored.id, *((job.id, job.terms.allow) for job in jobs)]), "", (*notes,))


async def listed(ctx: ToolContext) -> Output:
    found = await asyncio.to_thread(library.listed, ctx.slots.services, owner(ctx))
    lines = (f"{stored.name}: {len(stored.graph.nodes)} nodes" for stored in found)
    # A name is its author's text too.
    return carrying(ctx, "\n".join(lines) or "You have no graphs.", {o for item in found for o in item.graph.outside})


async def get(ctx: ToolContext, name: str) -> Output:
    services = ctx.slots.services
    graph = (await asyncio.to_thread(library.find, services, owner(ctx), name)).graph
    written = as_written(graph, services.file.current())
    # Under the names that an import takes.
    names = {"name": "graph_name", "state": "initial_state"}
    fields = {names.get(key, key): value for key, value in written.items() if key != "agent"}
    return carrying(ctx, services.secrets.mask(json.dumps(fields, ensure_ascii=False)), graph.outside)


async def store(ctx: ToolContext, name: str, definition: Mapping[str, Any]) -> Output:
    services, agent = ctx.slots.services, owner(ctx)
    await _require_agreed(ctx, "import", name)
    names = await asyncio.to_thread(Graphs(services.database).names, agent.id)
    if len(names) >= MOST_BY_CHAT and name.lower() not in names:
        raise ToolError(f"You have {MOST_BY_CHAT} graphs, the most that chat can make. Remove one first.")
    done = await library.import_graph(services, definition, owner=agent, overwrite=True, outside=ctx.taint.sources)
    lines = [f"{'Replaced' if done.replaced else 'Imported'} the graph {done.stored.name}."]
    if done.stored.graph.outside:
        lines.append("This run has read outside content, so every run of the graph will count as having read it too.")
    return Output("\n".join([*lines, *(f"Warning: {warning}" for warning in done.warnings)]))


async def remove(ctx: ToolContext, name: str) -> Output:
    services, agent = ctx.slots.services, owner(ctx)
    await _require_agreed(ctx, "remove", name)
    stored = await asyncio.to_thread(library.find, services, agent, name)
    stopped = await remove_graph(services, stored)
    disabled = f" Its schedules are disabled: {', '.join(job.id for job in stopped)}." if stopped else ""
    return Output(f"Removed the graph {stored.name}. Runs that have started can still finish.{disabled}")


async def _require_agreed(ctx: ToolContext, action: str, name: str) -> None:
    """A question can stay open for long, and a schedule can be added meanwhile."""
    now = await asyncio.to_thread(caution, ctx, action, name)
    if now and now != ctx.agreed:
        raise ToolError(f"The schedules of {one_line(name, 80)} changed meanwhile, so nothing was done. Try again.")
