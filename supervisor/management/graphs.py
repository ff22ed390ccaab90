"""The tools for an agent's own graphs. Their work is imported on need, since this loads at every start."""

from typing import Any

from pepe.protocol.signature import JsonObject
from pepe.supervisor.management.authority import needed, one_of
from pepe.supervisor.permissions.person import Caution
from pepe.supervisor.tools.tool import Output, ToolContext, needs_yes


def _caution(ctx: ToolContext, action: str, graph_name: str | None = None, **fields: Any) -> Caution | None:
    from pepe.supervisor.management import graph_changes

    if one_of(action, "action", ("list", "get", "import", "remove")) == "list":
        return None
    name = needed(graph_name, "graph_name", action)
    return None if action == "get" else graph_changes.caution(ctx, action, name)


@needs_yes(_caution)
async def manage_graph(
    ctx: ToolContext,
    action: str,
    graph_name: str | None = None,
    entry: str | None = None,
    nodes: list[JsonObject] | None = None,
    initial_state: JsonObject | None = None,
    max_steps: int | None = None,
) -> Output:
    """Manage your graphs: stored workflows of several steps. Read the docs page graph-format before an import.

    Args:
        action: list, get, import (replaces one of that name) or remove.
        entry: The first node's id.
    """
    from pepe.supervisor.management import graph_changes

    if action == "list":
        return await graph_changes.listed(ctx)
    name = needed(graph_name, "graph_name", action)
    if action == "get":
        return await graph_changes.get(ctx, name)
    if action == "remove":
        return await graph_changes.remove(ctx, name)
    given = {"name": name, "entry": entry, "nodes": nodes, "state": initial_state, "max_steps": max_steps}
    return await graph_changes.store(ctx, name, {key: value for key, value in given.items() if value is not None})


async def run_graph(ctx: ToolContext, graph_name: str, input: str = "") -> Output:
    """Run one of your graphs until it ends or waits for a human."""
    from pepe.supervisor.management.graph_runs import start

    return await start(ctx, graph_name.strip(), input)


async def inspect_graph_run(ctx: ToolContext, run_id: str) -> Output:
    """Get the status and history of a run of one of your graphs."""
    from pepe.supervisor.management.graph_runs import inspect

    return await inspect(ctx, run_id.strip())
