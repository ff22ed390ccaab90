"""A client's JSON, within limits. A legal 20 MiB body can hold millions of values, so they are counted first."""

import json
from typing import Any, NoReturn

from pepe.protocol.limits import MESSAGE_VALUES, NESTING
from pepe.supervisor.server.refusal import Refusal

_LONGEST_INTEGER = 20


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")


def _integer(digits: str) -> float:
    # int() takes quadratic time.
    return int(digits) if len(digits) <= _LONGEST_INTEGER else float(digits)


_DECODER = json.JSONDecoder(parse_int=_integer, parse_constant=_no_constant)


def object_in(body: bytes) -> dict[str, Any]:
    """In UTF-8, UTF-16 or UTF-32, with or without a byte order mark. Raises Refusal."""
    try:
        return object_of(body.decode(json.detect_encoding(body)))
    except UnicodeDecodeError as error:
        raise Refusal(
            400, "invalid_json", f"The body is not valid Unicode at byte {error.start}. Send UTF-8."
        ) from None


def object_of(text: str) -> dict[str, Any]:
    """Raises Refusal. Its strings may hold lone surrogates."""
    if _marks(text) > MESSAGE_VALUES and _has_too_many_values(text):
        raise Refusal(400, "too_complex", f"The body has more than {MESSAGE_VALUES:,} values.")
    try:
        value = _DECODER.decode(text)
    except ValueError as error:
        raise Refusal(400, "invalid_json", f"The body is not valid JSON: {error}.") from None
    except RecursionError:
        raise _too_deep() from None
    if not isinstance(value, dict):
        raise Refusal(400, "invalid_json", "The body must be a JSON object.")
    level: list[Any] = [value]
    for _ in range(NESTING):
        inner = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
        if not (level := [item for item in inner if isinstance(item, dict | list)]):
            return value
    raise _too_deep()


def _marks(text: str) -> int:
    """Every value but the outermost follows one of these."""
    return sum(map(text.count, ",[{"))


def _has_too_many_values(text: str) -> bool:
    unescaped = text.replace("\\\\", "").replace('\\"', "")
    # A value has two quotes at most, and so has its key.
    return unescaped.count('"') > 4 * MESSAGE_VALUES or _marks("".join(unescaped.split('"')[::2])) > MESSAGE_VALUES


def _too_deep() -> Refusal:
    return Refusal(400, "too_complex", f"The body is nested more than {NESTING} levels deep.")
