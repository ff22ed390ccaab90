"""Everything that can be known to be wrong with a graph before it runs."""

from collections.abc import Collection, Iterator, Mapping
from itertools import chain

from pepe.protocol.errors import suggest
from pepe.protocol.tools import is_listed
from pepe.supervisor.config.view import Config
from pepe.supervisor.graphs.definition import Graph, Node, ToolNode
from pepe.supervisor.graphs.problem import Problem
from pepe.supervisor.slots.services import Services
from pepe.supervisor.tools.registry import all_tools, listed_by
from pepe.supervisor.tools.tool import Tool

BARRED = {
    "delegate": "Use a parallel node.",
    "run_graph": "Put that graph's nodes into this one.",
    "run_code": "Use run_script.",
    "schedule_task": "Schedule the graph itself, with `pepe graph schedule`.",
    "watch": "Set the watch outside the graph, with `pepe watch`.",
}


def rights(graph: Graph, node: Node, config: Config) -> str | None:
    """Why this node may not run under this config, or None. Asked at import, and again before each step."""
    owner, agent = graph.agent(config), graph.agent(config, node)
    if owner is None:
        return "The agent that owns this graph has been removed."
    if agent is None:
        return "Its agent has been removed. Name another, and import the graph again."
    if agent.id != owner.id and all(peer.id != agent.id for peer in config.routes(owner)):
        return (
            f"{owner.handle} may not name {agent.name}, which is not in its can_message. "
            f"The operator can allow it with `pepe agent route {owner.handle} {agent.name}`."
        )
    if not isinstance(node, ToolNode):
        return None
    if node.tool in BARRED:
        return f"A tool node cannot call {node.tool}. {BARRED[node.tool]}"
    if not is_listed(node.tool, has := listed_by(agent)):
        return f"{agent.handle} does not have the tool {node.tool!r}.{suggest(node.tool, has)} See `pepe tools`."
    # A route lets the owner ask a peer. It does not lend the peer's tools, with arguments that the peer never saw.
    if not is_listed(node.tool, listed_by(owner)):
        return (
            f"{owner.handle} owns this graph and does not have the tool {node.tool!r}. "
            f"Give it that tool, or ask {agent.name} in an agent node."
        )
    return None


async def tools_for(services: Services, graph: Graph) -> Mapping[str, Tool]:
    """What `problems` needs. Plugins and servers are looked at only if a node calls one."""
    named = {node.tool for node in graph.nodes if isinstance(node, ToolNode)} - BARRED.keys()
    return services.builtin_tools if named <= services.builtin_tools.keys() else await all_tools(services)


def problems(graph: Graph, config: Config, tools: Mapping[str, Tool], unread: Collection[str] = ()) -> list[Problem]:
    """Errors and warnings. `unread` are the ids of nodes too broken to be in the graph, which others may still name."""
    from pepe.supervisor.graphs import checks_structure

    found = chain(checks_structure.problems(graph, unread), _of_rights_and_calls(graph, config, tools))
    warnings = () if unread else unattended(graph, config, tools=tools)
    return list(dict.fromkeys([*found, *warnings]))


def unattended(
    graph: Graph, config: Config, allow: Collection[str] = (), tools: Mapping[str, Tool] | None = None
) -> list[Problem]:
    """Warnings of tools that the gate will refuse when nobody can be asked. `allow` are approved for the run."""
    from pepe.supervisor.graphs.checks_unattended import warnings

    return list(warnings(graph, config, allow, tools or {}))


def _of_rights_and_calls(graph: Graph, config: Config, tools: Mapping[str, Tool]) -> Iterator[Problem]:
    from pepe.supervisor.graphs.checks_calls import faults

    owned = graph.agent(config) is not None  # if not, the reader has said so
    for node in graph.nodes:
        if owned and (refusal := rights(graph, node, config)):
            yield Problem(node.id, refusal)
        elif owned and isinstance(node, ToolNode) and node.tool not in tools:
            yield Problem(
                node.id, f"Nothing offers the tool {node.tool!r}.{suggest(node.tool, tools)} See `pepe tools`."
            )
        if isinstance(node, ToolNode) and node.tool in tools and node.tool not in BARRED:
            yield from (Problem(node.id, fault) for fault in faults(node, tools[node.tool]))
