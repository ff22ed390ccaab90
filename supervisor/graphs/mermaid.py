"""A graph as a Mermaid flowchart. Users' text appears only in quoted labels, and there only as letters and entities."""

import re
from collections.abc import Sequence
from itertools import pairwise

from pepe.supervisor.graphs.definition import END, Graph, Node, ToolNode, edges_of

_SHAPES = {"agent": "[%s]", "verifier": "{%s}", "human": "[/%s/]", "parallel": "[[%s]]", "tool": "[(%s)]"}
# An underscore at a word's edge, or beside another, would be Markdown's emphasis.
_NOT_PLAIN = re.compile(r"[^\w -]|(?<![^\W_])_|_(?![^\W_])")
_MARK = "stroke:#2e7d32,stroke-width:3px"


def draw(graph: Graph, path: Sequence[str] = ()) -> str:
    """`path` is the ids of the nodes that a run visited, in order, and then END if it finished."""
    # Numbered, since an id such as `graph`, `class` or `o-x` means something to Mermaid.
    names = {END: "finish", **{node.id: f"n{number}" for number, node in enumerate(graph.nodes, 1)}}
    lines = ['begin(["start"])']
    lines += [names[node.id] + _SHAPES[node.type] % f'"{_label(node)}"' for node in graph.nodes]
    edges = [(node.id, word, target) for node in graph.nodes for word, target in edges_of(node)]
    if any(target == END for _, _, target in edges):
        lines.append('finish(["end"])')
    lines.append(f"begin --> {names[graph.entry]}")
    for source, word, target in edges:
        arrow = f'-->|"{_text(word)}"|' if word else "-->"
        lines.append(f"{names[source]} {arrow} {names[target]}")
    if visited := [names[step] for step in dict.fromkeys(path) if step in names]:
        steps = set(pairwise(path))
        taken = [0, *(number for number, (source, _, target) in enumerate(edges, 1) if (source, target) in steps)]
        lines += [f"classDef visited {_MARK}", f"class {','.join(visited)} visited"]
        lines.append(f"linkStyle {','.join(map(str, taken))} {_MARK}")
    return "\n    ".join(["flowchart TD", *lines])


def _label(node: Node) -> str:
    return f"{_text(node.id)}<br/>{_text(node.tool if isinstance(node, ToolNode) else node.type)}"


def _text(text: str) -> str:
    return _NOT_PLAIN.sub(lambda found: f"#{ord(found[0])};", text)
