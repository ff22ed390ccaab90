"""Whether a graph's edges and references lead anywhere, and in an order that can work."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache

from pepe.protocol.errors import suggest
from pepe.protocol.text import one_line
from pepe.supervisor.graphs.definition import END, Graph, Node, VerifierNode, texts_of
from pepe.supervisor.graphs.placeholders import BUILT_IN, LITERAL_BRACES, Reference, parse, references
from pepe.supervisor.graphs.problem import Problem

# Finding the nearest name costs as much as there are names, so a file full of faults gets only so many hints.
_HINTS = 100
_CANDIDATES = 1000

Edges = Mapping[str, Collection[str]]


def problems(graph: Graph, unread: Collection[str]) -> Iterator[Problem]:
    read: dict[str, list[Reference]] = {}
    for node in graph.nodes:
        read[node.id] = []
        for place, text in texts_of(node):
            faults: list[str] = []
            read[node.id] += references(parse(text, faults))
            yield from (Problem(node.id, f"In {one_line(place, 80)}, {fault}") for fault in faults)
    names = _Names(graph, unread)
    dangling = list(names.of_targets())
    yield from dangling
    yield from names.of_references(read)
    if graph.entry in graph.by_id:
        # With an edge missing, what is said of the order could be only an echo of that fault.
        yield from _Order(graph).problems(read, whole=not unread and not dangling)


def keys_of(node: Node) -> set[str]:
    return {reference.key for _, text in texts_of(node) for reference in references(parse(text, []))}


def reached(edges: Edges, starts: Iterable[str], avoiding: str | None = None) -> set[str]:
    found, waiting = set(), list(starts)
    while waiting:
        if (step := waiting.pop()) not in found and step != avoiding:
            found.add(step)
            waiting += edges.get(step, ())
    return found


class _Names:
    def __init__(self, graph: Graph, unread: Collection[str]) -> None:
        self._graph = graph
        self._ids = dict.fromkeys([*graph.by_id, *unread])
        self._hints = _HINTS

    def _near(self, name: str, known: list[str]) -> str:
        self._hints -= 1
        return suggest(name, known[:_CANDIDATES]) if self._hints >= 0 else ""

    def of_targets(self) -> Iterator[Problem]:
        entry, targets = self._graph.entry, [END, *self._ids]
        if entry and self._ids and entry not in self._ids:
            yield Problem(None, f"'entry' is {entry[:80]!r}, which is no node.{self._near(entry, targets[1:])}")
        for node in self._graph.nodes:
            ways = node.verdicts if isinstance(node, VerifierNode) else {"next": node.next or END}
            for way, target in ways.items():
                if target != END and target not in self._ids:
                    fault = f"{way[:80]!r} leads to {target[:80]!r}, which is no node."
                    yield Problem(node.id, fault + self._near(target, targets))

    def of_references(self, read: Mapping[str, list[Reference]]) -> Iterator[Problem]:
        keys = [*BUILT_IN, *self._ids, *self._graph.state]
        known = set(keys)
        for node_id, found in read.items():
            for key in dict.fromkeys(reference.key for reference in found if reference.key not in known):
                hint = self._near(key, keys) or f" {LITERAL_BRACES}"
                yield Problem(node_id, f"{Reference(key)} names no node and no key of 'state'.{hint}")


class _Order:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._onward = {node.id: set(node.targets) for node in graph.nodes}
        self._back: dict[str, set[str]] = {}
        for source, targets in self._onward.items():
            for target in targets:
                self._back.setdefault(target, set()).add(source)
        self._without = cache(lambda node_id: reached(self._onward, [graph.entry], node_id))
        self._leading_to = cache(lambda node_id: reached(self._back, [node_id]))

    def problems(self, read: Mapping[str, list[Reference]], whole: bool) -> Iterator[Problem]:
        graph, reachable = self._graph, self._without(None)
        for node in graph.nodes:
            if node.id in reachable:
                strict = dict.fromkeys(reference.key for reference in read[node.id] if reference.fallback is None)
                for key in strict:
                    if key in graph.by_id and key not in graph.state:
                        yield from self._of_reference(node.id, key, whole)
            elif whole and not node.id.startswith("#"):
                yield Problem(node.id, f"No path leads here from {graph.entry!r}, so it never runs.", warning=True)
        if whole and END not in reachable:
            yield Problem(None, "No path ends, so every run fails at its step limit.", warning=True)

    def _of_reference(self, node_id: str, key: str, whole: bool) -> Iterator[Problem]:
        remedy = f"Write {{{{{key}?}}}}, or give it a value in 'state'."
        only_after = key in self._without(None) and key not in self._without(node_id)
        if only_after or (whole and not (key in self._without(node_id) and key in self._leading_to(node_id))):
            yield Problem(node_id, f"{Reference(key)} cannot have a value when this node first runs. {remedy}")
        elif whole and node_id in self._without(key):
            yield Problem(node_id, f"A run that comes here without passing {key!r} fails. {remedy}", warning=True)
