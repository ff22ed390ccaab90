"""What can be called in a plugin, and made-up arguments for each."""

import math
from typing import Any, get_args

from pepe.protocol.channels import REQUIRED
from pepe.protocol.description import Description
from pepe.protocol.events import OBSERVABLE, Event
from pepe.protocol.hooks import Stage
from pepe.protocol.slots import MEMORY
from pepe.supervisor.turn.by_hand import EXAMPLES

Arguments = dict[str, Any]

MEMORY_FILES = {"MEMORY.md": "- The team drinks green tea.\n- We deploy on Tuesdays.\n", "USER.md": "Zoë, in Porto.\n"}

_CALL = {"id": "call_1", "type": "function", "function": {"name": "list_dir", "arguments": "{}"}}
# With a message whose content is null, which is where code that assumes text goes wrong.
_CONVERSATION = [
    {"role": "system", "content": "You are an assistant."},
    {"role": "user", "content": "What is in this folder?"},
    {"role": "assistant", "content": None, "tool_calls": [_CALL]},
    {"role": "tool", "tool_call_id": "call_1", "content": "notes.md"},
    {"role": "assistant", "content": "One file, notes.md."},
    {"role": "user", "content": "Thank you."},
]
_BY_TARGET: dict[str, Any] = {
    **EXAMPLES,
    "compaction": {"messages": _CONVERSATION},
    "transform:context": {"messages": _CONVERSATION},
    **{f"hook:{stage}": {"text": "Write to zoe@example.com about the café."} for stage in get_args(Stage)},
}
_BY_FORMAT = {
    "date": "2030-01-02",
    "date-time": "2030-01-02T03:04:05Z",
    "time": "03:04:05",
    "duration": "PT1M",
    "email": "zoe@example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "uuid4": "00000000-0000-4000-8000-000000000000",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
}
_EVENT_FIELDS = {str: "sample", str | None: "sample", int: 1, float: 1.0, bool: False}
_EVENT_VALUES = {
    "diff": "--- sample\n+++ sample\n@@ -1,1 +1,1 @@\n-tea\n+coffee\n",
    "arguments": "{}",
    "stop": "answered",
    "slot": MEMORY.name,
    "stage": "inbound",
    "verdict": "simple",
}
# The schema is the plugin's, so it cannot be allowed to ask for a value of any size.
_LONGEST_TEXT = 1000
_MOST_VALUES = 1000


def targets(offers: Description) -> list[str]:
    """`index` is first, since a search may need it."""
    return [
        *["index"] * offers.has_index,
        *([offers.slot] if offers.slot else []),
        *(f"tool:{tool.name}" for tool in offers.tools),
        *(f"hook:{stage}" for stage in get_args(Stage) if offers.has_hook),
        *["transform:context"] * offers.has_transform,
        *(f"event:{name}" for name in (OBSERVABLE if "*" in offers.events else offers.events)),
        *(f"channel:{name}" for name in REQUIRED if offers.channel),
        *["channel:handshake"] * offers.has_handshake,
    ]


def sample(target: str, offers: Description) -> Arguments:
    for tool in offers.tools:
        if target == f"tool:{tool.name}":
            return dict(_object(tool.parameters, _MOST_VALUES))
    return dict(_BY_TARGET.get(target, {}))


def sample_event(name: str) -> Arguments:
    """As an observer is given it."""
    kind = next(kind for kind in Event.__subclasses__() if kind.type == name)
    fields = {key: _EVENT_VALUES.get(key, _EVENT_FIELDS.get(hint)) for key, hint in kind.__annotations__.items()}
    return {"run_id": "sample", **kind(**fields).to_json()}


def _value(schema: Any, room: int) -> Any:
    if not isinstance(schema, dict):
        return None
    if "const" in schema:
        return schema["const"]
    for key in ("examples", "enum"):
        if listed := _list(schema, key):
            return listed[0]
    if choices := _list(schema, "anyOf") or _list(schema, "oneOf"):
        return _value(next((choice for choice in choices if choice != {"type": "null"}), None), room)
    kind = schema.get("type")
    if kind == "object":
        return _object(schema, room)
    if kind == "array":
        count = min(int(_within(1, schema, "minItems", "maxItems")), room)
        return [_value(schema.get("items"), room // max(count, 1))] * count
    if kind == "string":
        length = min(int(_within(len("sample"), schema, "minLength", "maxLength")), _LONGEST_TEXT)
        return _BY_FORMAT.get(str(schema.get("format"))) or "sample".ljust(length, "s")[:length]
    if kind in ("integer", "number"):
        return _number(schema)
    return False if kind == "boolean" else None


def _object(schema: Arguments, room: int) -> Arguments:
    """Only what is required: a default is a value that the author knows to work."""
    properties, required = schema.get("properties", {}), _list(schema, "required")
    return {name: _value(inner, room) for name, inner in properties.items() if name in required}


def _number(schema: Arguments) -> float:
    value = _within(1, schema, "minimum", "maximum")
    above, below = _bound(schema, "exclusiveMinimum", -math.inf), _bound(schema, "exclusiveMaximum", math.inf)
    if not above < value < below:
        low, high = max(above, _bound(schema, "minimum", above)), min(below, _bound(schema, "maximum", below))
        value = (low + high) / 2 if high - low < 2 else low + 1 if value <= above else high - 1
    return math.ceil(value) if schema["type"] == "integer" else value


def _within(value: float, schema: Arguments, least: str, most: str) -> float:
    return min(max(value, _bound(schema, least, -math.inf)), _bound(schema, most, math.inf))


def _bound(schema: Arguments, key: str, default: float) -> float:
    value: Any = schema.get(key)
    return value if type(value) in (int, float) and abs(value) < 2**63 else default


def _list(schema: Arguments, key: str) -> list[Any]:
    return schema[key] if isinstance(schema.get(key), list) else []
