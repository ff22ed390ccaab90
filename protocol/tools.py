"""A tool as the model sees it."""

import json
import re
import weakref
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from pepe.protocol.slots import WrongShape

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_SPEC_CHARACTERS = 32_768
_ENCODED: dict[int, str] = {}

# No plugin can take these. They include names that no builtin has yet, so that adding one breaks no plugin.
_RESERVED = """
    ask_user bash config_get config_set delegate docs doctor edit_file enable_tool end_session fetch_url goal
    inspect_graph_run list_dir manage_agent manage_channel manage_graph manage_mcp manage_plugin memory_search
    move_file read_file rename_agent run_graph run_script scan_skill schedule_task send_file send_to_agent
    set_route skill watch web_search write_file
"""
RESERVED_TOOLS = frozenset(_RESERVED.split())

MCP_TOOL = "mcp__"
MCP_PLUGIN = "mcp."
"""With a server's name after it, the name under which that server runs as a plugin. No real plugin's has a dot."""
MCP_OK, MCP_ERROR = "ok\n", "error\n"
"""One of these starts each answer of the MCP bridge."""


def server_of(tool: str) -> str | None:
    """The MCP server in `mcp__SERVER__TOOL` or `mcp__SERVER__*`."""
    server, separator, _ = tool.removeprefix(MCP_TOOL).partition("__")
    return server if separator and tool.startswith(MCP_TOOL) else None


def every_tool_of(server: str) -> str:
    return f"{MCP_TOOL}{server}__*"


def is_listed(tool: str, names: Collection[str]) -> bool:
    """By its own name, or as one of all the tools of its MCP server."""
    return tool in names or ((server := server_of(tool)) is not None and every_tool_of(server) in names)


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Any]

    def to_json(self) -> dict[str, Any]:
        return {"type": "function", "function": dict(vars(self))}

    @property
    def encoded(self) -> str:
        """`to_json` as text. Every step needs it, so it is kept for as long as the spec lives."""
        if id(self) not in _ENCODED:
            _ENCODED[id(self)] = json.dumps(self.to_json(), ensure_ascii=False, separators=(",", ":"))
            weakref.finalize(self, _ENCODED.pop, id(self), None)
        return _ENCODED[id(self)]


def checked_spec(value: Any) -> ToolSpec:
    """A worker's description of a tool. One that a provider would refuse fails every request, so it stops here."""
    if not isinstance(value, dict) or value.keys() != {"name", "description", "parameters"}:
        raise WrongShape("it is not described by a name, a description and parameters")
    spec = ToolSpec(**value)
    if not isinstance(spec.name, str) or not _NAME.fullmatch(spec.name):
        raise WrongShape("its name must be up to 64 ASCII letters, digits or '_', and not start with a digit")
    try:
        size = len(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise WrongShape("its schema is not JSON") from error
    if size > _SPEC_CHARACTERS:
        raise WrongShape(f"its description and schema are over {_SPEC_CHARACTERS} characters")
    _check_schema(spec.parameters)
    if not isinstance(spec.description, str) or spec.parameters.get("type") != "object":
        raise WrongShape("its parameters are not an object")
    return spec


def _check_schema(schema: Any) -> None:
    if not isinstance(schema, dict):
        raise WrongShape("its schema holds something that is not a schema")
    choices, properties = schema.get("anyOf") or schema.get("oneOf") or [], schema.get("properties", {})
    if not isinstance(choices, list) or not isinstance(properties, dict):
        raise WrongShape("its schema is malformed")
    if not choices and schema.get("type") not in ("string", "integer", "number", "boolean", "object", "array", "null"):
        raise WrongShape("a parameter has no type")
    if schema.get("type") == "array":
        _check_schema(schema.get("items"))
    for inner in (*choices, *properties.values()):
        _check_schema(inner)
