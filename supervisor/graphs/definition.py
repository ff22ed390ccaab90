"""What a graph is, and the form in which it is stored. Agents are bound by id, so a rename changes nothing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from pepe.protocol.errors import PepeError
from pepe.supervisor.config.view import Agent, Config
from pepe.supervisor.permissions.taint import Outside

VERSION = 1
END = "end"
MOST_NODES = 500
MOST_TASKS = 8
DEFAULT_STEPS = 25
MOST_STEPS = 100


@dataclass(frozen=True, kw_only=True)
class _Node:
    """`agent_id` is None where the graph's owner acts. `next` is None where the run ends."""

    type: ClassVar[str]
    id: str
    agent_id: str | None = None
    next: str | None = None

    @property
    def targets(self) -> tuple[str, ...]:
        """Where a run can go from here, which may be END."""
        return (self.next or END,)


@dataclass(frozen=True, kw_only=True)
class AgentNode(_Node):
    type = "agent"
    prompt: str


@dataclass(frozen=True, kw_only=True)
class VerifierNode(_Node):
    """`verdicts` leads from a word in lower case to a node's id, or to END."""

    type = "verifier"
    prompt: str
    verdicts: Mapping[str, str]

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(self.verdicts.values())


@dataclass(frozen=True, kw_only=True)
class HumanNode(_Node):
    type = "human"
    ask: str


@dataclass(frozen=True, kw_only=True)
class ParallelNode(_Node):
    type = "parallel"
    tasks: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class ToolNode(_Node):
    type = "tool"
    tool: str
    args: Mapping[str, Any] = field(default_factory=dict)


Node = AgentNode | VerifierNode | HumanNode | ParallelNode | ToolNode
NODE_TYPES: dict[str, type[Node]] = {
    kind.type: kind for kind in (AgentNode, VerifierNode, HumanNode, ParallelNode, ToolNode)
}


@dataclass(frozen=True, kw_only=True)
class Graph:
    """`state` holds initial values. `outside` is what had tainted the run that wrote it, and taints each of its own."""

    name: str
    project_id: str
    agent_id: str
    entry: str
    nodes: tuple[Node, ...]
    state: Mapping[str, str] = field(default_factory=dict)
    max_steps: int = DEFAULT_STEPS
    outside: frozenset[Outside] = frozenset()

    @cached_property
    def by_id(self) -> Mapping[str, Node]:
        return {node.id: node for node in self.nodes}

    @property
    def asks(self) -> bool:
        return any(isinstance(node, HumanNode) for node in self.nodes)

    def node(self, node_id: str) -> Node:
        return self.by_id[node_id]

    def agent(self, config: Config, node: Node | None = None) -> Agent | None:
        """The owner, or the agent that acts in a node. None once it is removed: a namesake is never taken for it."""
        wanted, project = (node and node.agent_id) or self.agent_id, config.find_project(self.project_id)
        found = project and (config.find_agent(wanted, project) or config.stand_in(project))
        return found if found and found.id == wanted else None


def edges_of(node: Node) -> list[tuple[str, str]]:
    """Each way on: its verdict, which only a verifier's has, and its target."""
    return list(node.verdicts.items()) if isinstance(node, VerifierNode) else [("", node.next or END)]


def texts_of(node: Node) -> Iterator[tuple[str, str]]:
    """Each of a node's templates, after the name of its field."""
    for name in ("prompt", "ask", "tasks", "args"):
        yield from texts_in(getattr(node, name, None), name)


def texts_in(value: Any, place: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield place, value
    elif isinstance(value, list | tuple):
        for position, item in enumerate(value):
            yield from texts_in(item, f"{place}[{position}]")
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from texts_in(item, f"{place}.{key}")


def to_json(graph: Graph) -> dict[str, Any]:
    """The stored form."""
    return {
        "version": VERSION,
        "name": graph.name,
        "project_id": graph.project_id,
        "agent_id": graph.agent_id,
        "entry": graph.entry,
        "nodes": [_node_to_json(node) for node in graph.nodes],
        "state": dict(graph.state),
        "max_steps": graph.max_steps,
        "outside": sorted(([item.source, item.spares] for item in graph.outside), key=str),
    }


def from_json(stored: Mapping[str, Any]) -> Graph:
    fields = dict(stored)
    if (version := fields.pop("version")) > VERSION:
        raise PepeError(
            f"The graph {stored.get('name')} has format version {version}, and this Pepe reads {VERSION}. Upgrade Pepe."
        )
    fields["nodes"] = tuple(_node_from_json(node) for node in fields["nodes"])
    fields["outside"] = frozenset(Outside(*item) for item in fields["outside"])
    return Graph(**fields)


def as_written(graph: Graph, config: Config) -> dict[str, Any]:
    """The graph as a file that imports again, with agents under their present names. A removed owner is left out."""
    owner, nodes = graph.agent(config), []
    for node in graph.nodes:
        written = _node_to_json(node)
        if written.pop("agent_id", None):
            agent = graph.agent(config, node)
            written["agent"] = agent.name if agent else node.agent_id
        nodes.append(written)
    head = {"name": graph.name, **({"agent": owner.handle} if owner else {}), "entry": graph.entry}
    return {
        **head,
        "max_steps": graph.max_steps,
        **({"state": dict(graph.state)} if graph.state else {}),
        "nodes": nodes,
    }


def _node_to_json(node: Node) -> dict[str, Any]:
    fields = {key: list(value) if isinstance(value, tuple) else value for key, value in vars(node).items()}
    return {"id": node.id, "type": node.type, **{key: value for key, value in fields.items() if value is not None}}


def _node_from_json(stored: Mapping[str, Any]) -> Node:
    fields: dict[str, Any] = {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}
    return NODE_TYPES[fields.pop("type")](**fields)
