"""Reading JSON whose shape is only a promise: a value of the wrong type counts as absent."""

import json
from typing import Any

from pepe.protocol import limits
from pepe.protocol.text import well_formed

Object = dict[str, Any]


def as_object(value: Any) -> Object:
    return value if isinstance(value, dict) else {}


def as_objects(value: Any) -> list[Object]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value <= 2**31 else None


def whole(text: str) -> str:
    """Rejoin characters whose two UTF-16 halves came in separate pieces, and replace halves that stay alone."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def storable(value: Any) -> Any:
    """The value without lone surrogates. Raises ValueError if strict JSON cannot hold it, or it is nested too deep."""
    level = [value]
    for _ in range(limits.NESTING + 1):
        level = [inner for outer in level for inner in _inside(outer)]
        if not level:
            text = json.dumps(value, ensure_ascii=False, allow_nan=False)
            return value if well_formed(text) == text else json.loads(whole(text))
    raise ValueError(f"values are nested more than {limits.NESTING} deep")


def _inside(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else []
