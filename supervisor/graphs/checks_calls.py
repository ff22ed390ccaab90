"""Whether a tool node's arguments can work, as far as that is known before their values are."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from pepe.protocol.errors import suggest
from pepe.protocol.text import one_line
from pepe.supervisor.graphs.arguments import unsafe
from pepe.supervisor.graphs.definition import ToolNode
from pepe.supervisor.graphs.placeholders import parse, references
from pepe.supervisor.graphs.problem import MOST_SHOWN
from pepe.supervisor.tools.tool import Tool

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}


def faults(node: ToolNode, tool: Tool) -> Iterator[str]:
    # An MCP server may take parameters that its schema does not list.
    closed = {} if node.tool.startswith("mcp__") else {"additionalProperties": False}
    yield from _against({**closed, **tool.spec.parameters}, dict(node.args), "args")
    if node.tool == "run_script" and bool(node.args.get("code")) == bool(node.args.get("file")):
        yield "args needs either 'code' or 'file', and not both."
    yield from unsafe(node.tool, node.args)


def _against(schema: Mapping[str, Any], value: Any, place: str) -> Iterator[str]:
    """Types, choices and members. The tool checks the rest when it runs: a plugin's pattern must not run here."""
    if isinstance(value, str) and references(parse(value, [])):
        return
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        outcomes = [list(_against(choice, value, place)) for choice in choices]
        yield from outcomes[0] if all(outcomes) else ()
        return
    kind, shown = schema.get("type", ""), one_line(json.dumps(value, ensure_ascii=False), 60)
    if kind in _TYPES and type(value := _as_read(value, kind)) not in _TYPES[kind]:
        yield f"{place} must be of type {kind}, not {shown}."
    elif isinstance(allowed := schema.get("enum"), list) and value not in allowed:
        names = [str(item) for item in allowed]
        yield f"{place} must be one of {one_line(', '.join(names))}, not {shown}.{suggest(str(value), names)}"
    elif isinstance(value, list) and isinstance(schema.get("items"), dict):
        for position, item in enumerate(value):
            yield from _against(schema["items"], item, f"{place}[{position}]")
    elif isinstance(value, dict):
        yield from _of_members(schema, value, place)


def _as_read(value: Any, kind: str) -> Any:
    """A tool takes a quoted number, boolean or list, and a whole number written with a point."""
    if isinstance(value, str) and kind != "string":
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return value
    return int(value) if kind == "integer" and isinstance(value, float) and value.is_integer() else value


def _of_members(schema: Mapping[str, Any], value: dict[str, Any], place: str) -> Iterator[str]:
    known, required = schema.get("properties", {}), schema.get("required")
    if schema.get("additionalProperties") is False:
        for name in [name for name in value if name not in known][:MOST_SHOWN]:
            hint = suggest(name, known) or f" It takes: {one_line(', '.join(known)) or 'nothing'}."
            yield f"{place} has no parameter {one_line(name, 60)!r}.{hint}"
    for name in required if isinstance(required, list) else ():
        if isinstance(name, str) and name not in value:
            yield f"{place} lacks {one_line(name, 60)!r}, which is required."
    for name, inner in known.items():
        if value.get(name) is not None:
            yield from _against(inner, value[name], f"{place}.{one_line(name, 60)}")
