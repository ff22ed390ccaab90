"""Which of a graph's tools the gate will refuse when nobody can be asked."""

from collections.abc import Collection, Iterator, Mapping

from pepe.protocol.tools import is_listed
from pepe.protocol.wording import first_few
from pepe.supervisor.config.view import Agent, Config
from pepe.supervisor.graphs.checks_structure import keys_of, reached
from pepe.supervisor.graphs.definition import AgentNode, Graph, Node, ParallelNode, ToolNode, VerifierNode
from pepe.supervisor.graphs.problem import Problem
from pepe.supervisor.permissions.gate import FREE, covers
from pepe.supervisor.tools.registry import BUILTIN_NAMES, listed_by
from pepe.supervisor.tools.tool import Tool

_FROM_OUTSIDE = ("fetch_url", "web_search")


def warnings(graph: Graph, config: Config, allow: Collection[str], tools: Mapping[str, Tool]) -> Iterator[Problem]:
    agents = {node.id: agent for node in graph.nodes if (agent := graph.agent(config, node))}
    nodes = [node for node in graph.nodes if node.id in agents]
    keys = {node.id: keys_of(node) for node in nodes}
    readers: dict[str, list[str]] = {}
    for node_id, read in keys.items():
        for key in read:
            readers.setdefault(key, []).append(node_id)
    certain = reached(readers, (node.id for node in nodes if _brings_outside(node, agents[node.id], config, tools)))
    possible = reached(readers, [*certain, *(node.id for node in nodes if _may_browse(node, agents[node.id]))])
    for node in nodes:
        if graph.outside:
            cause = "the run that wrote this graph had read outside content"
        elif sources := sorted(keys[node.id] & certain):
            cause = f"{{{{{sources[0]}}}}} holds outside content"
        elif isinstance(node, ToolNode) and (sources := sorted(keys[node.id] & possible)):
            cause = f"{{{{{sources[0]}}}}} may hold outside content"
        else:
            cause = None
        if text := _refusal(node, agents[node.id], allow, cause):
            yield Problem(node.id, text, warning=True)


def _brings_outside(node: Node, agent: Agent, config: Config, tools: Mapping[str, Tool]) -> bool:
    if not isinstance(node, ToolNode):
        return isinstance(node, ParallelNode)
    if node.tool in BUILTIN_NAMES:
        return node.tool in _FROM_OUTSIDE
    plugin = tools[node.tool].plugin if node.tool in tools else None
    return not (plugin and config.plugin(plugin, agent.project).trusted_output)


def _may_browse(node: Node, agent: Agent) -> bool:
    return isinstance(node, AgentNode | VerifierNode) and any(
        tool in (*_FROM_OUTSIDE, "delegate") or tool not in BUILTIN_NAMES for tool in listed_by(agent)
    )


def _refusal(node: Node, agent: Agent, allow: Collection[str], taint: str | None) -> str | None:
    """A model chooses its own tools, so of its node only the approvals that taint suspends can be told."""
    entry, has = agent.entry, listed_by(agent)
    called = [node.tool] if isinstance(node, ToolNode) else has if isinstance(node, AgentNode | VerifierNode) else []
    gated = [tool for tool in called if is_listed(tool, has) and tool not in FREE and not is_listed(tool, allow)]
    approved = [tool for tool in gated if covers(entry.auto_approve, tool)]
    if isinstance(node, ToolNode) and gated and not approved:
        return (
            f"Unattended, {node.tool} is refused, since {agent.handle} does not have it pre-approved. "
            f"Run or schedule the graph with `--allow {node.tool}`."
        )
    suspended = [tool for tool in approved if not covers(entry.trust_untrusted_content, tool)]
    if not taint or not suspended:
        return None
    named = first_few(suspended)
    return (
        f"Unattended, {named} can be refused: {taint}, which suspends pre-approval. "
        f"Run or schedule the graph with `--allow {suspended[0] if len(suspended) == 1 else 'TOOL'}`."
    )
