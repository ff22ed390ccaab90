"""What a graph makes of its `{{input}}`."""

from pepe.supervisor.graphs.definition import Graph, texts_of
from pepe.supervisor.graphs.placeholders import Reference, parse


def input_references(graph: Graph) -> list[Reference]:
    parts = (part for node in graph.nodes for _, text in texts_of(node) for part in parse(text))
    return [part for part in parts if isinstance(part, Reference) and part.key == "input"]


def input_warnings(graph: Graph, given: str | None, named: str = "--input") -> list[str]:
    """`named` is what the input is called where it is given."""
    references = input_references(graph)
    if given and not references:
        return [f"No node of {graph.name} reads {{{{input}}}}, so the input has no effect."]
    if not given and any(reference.fallback is None for reference in references):
        return [f"{graph.name} reads {{{{input}}}}, which is empty without {named}."]
    return []
