"""From the bytes of a config file to a checked document, with errors that name the place and the fix."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from pepe.protocol import limits
from pepe.protocol.encoding import decode
from pepe.protocol.errors import ConfigError, suggest
from pepe.protocol.slots import SLOTS
from pepe.protocol.text import one_line, well_formed
from pepe.supervisor.config.entry import Entry
from pepe.supervisor.config.schema import VERSION, Document

Raw = dict[str, Any]
E = TypeVar("E", bound=Entry)

_BLANK_BYTES = 1024
_SLOT_MAPS = ("slots", "slot_timeouts_ms", "slot_on_failure")
_MAY_HOLD_SECRETS = {
    "password_hash",
    "api_key",
    "config",
    "headers",
    "base_url",
    "settings",
    "env",
    "url",
    "args",
    "hash",
    "api_tokens",
}
_FIXES = {
    "int_type": "write a whole number, without quotes",
    "float_type": "write a number, without quotes",
    "bool_type": "write true or false, without quotes",
    "string_type": "write text in double quotes",
    "string_too_short": "write a value, or remove the key",
    "list_type": 'write a list, such as ["a", "b"]',
    "dict_type": 'write an object, such as {{"key": "value"}}',
    "model_type": 'write an object, such as {{"key": "value"}}',
    "greater_than": "write a number above {gt}",
    "greater_than_equal": "write a number of at least {ge}",
    "less_than_equal": "write a number of at most {le}",
    "string_pattern_mismatch": "use only letters, digits, '_' and '-'",
    "enum": "write {expected}",
    "literal_error": "write {expected}",
    "value_error": "{error}",
}


def read_json(data: bytes, path: Path) -> Raw:
    if len(data) < _BLANK_BYTES and not decode(data).strip():
        raise ConfigError(f"{path} is empty. Restore it, or delete it to start afresh.")
    raw = read_value(data, str(path))
    if not isinstance(raw, dict):
        raise ConfigError(f"{path} must hold one object, in {{ }}.")
    return raw


def read_value(data: bytes, what: str) -> Any:
    """JSON that a person wrote. `what` names it in an error."""
    if len(data) > limits.CONFIG_BYTES:
        raise ConfigError(f"{what} is over the limit of {limits.CONFIG_BYTES // limits.MIB} MiB. Make it smaller.")
    try:
        value = json.loads(decode(data), object_pairs_hook=_unique_keys, parse_constant=_refuse_constant)
        _check_values(value, 1)
    except json.JSONDecodeError as error:
        raise ConfigError(f"{what}, line {error.lineno}, column {error.colno}: {_syntax_fix(error)}.") from error
    except RecursionError as error:
        raise ConfigError(f"{what}: values are nested more than {limits.NESTING} deep.") from error
    except ValueError as error:
        raise ConfigError(f"{what}: {error}.") from error
    return value


def validate(raw: Raw, path: Path) -> Document:
    return checked(Document, raw, path, VERSION)


def checked(kind: type[E], raw: Raw, path: Path, newest: int) -> E:
    version = raw.get("version")
    if isinstance(version, int) and version > newest:
        raise ConfigError(f"{path} has format version {version}, and this Pepe reads {newest}. Upgrade Pepe.")
    try:
        return kind.model_validate(raw)
    except ValidationError as error:
        problems = [f"{path}: {_explain(problem, raw)}." for problem in error.errors()[:10]]
        # Not chained: pydantic's own message quotes the input, which may hold a key.
        raise ConfigError("\n".join(problems)) from None


def unknown_keys(entry: Entry, place: str = "") -> Iterator[str]:
    """A warning for each key that Pepe does not read."""
    known = _fields_of(type(entry))
    for key in entry.model_extra or ():
        if not key.startswith(("$", "_", "//")):
            yield f"unknown key {place}{key} has no effect.{suggest(key, known)}"
    for key in sorted(entry.model_fields_set & known):
        value = getattr(entry, key)
        if isinstance(value, str | list):  # asked first, since isinstance is slow for a model's class
            continue
        if isinstance(value, Entry):
            yield from unknown_keys(value, f"{place}{key}.")
        elif isinstance(value, dict):
            for name, item in value.items():
                if isinstance(item, Entry):
                    yield from unknown_keys(item, f"{place}{key}.{name}.")
                elif key.removeprefix("default_") in _SLOT_MAPS and name not in SLOTS:
                    yield f"unknown slot {place}{key}.{name} has no effect.{suggest(name, SLOTS)}"


@cache
def _fields_of(kind: type[Entry]) -> frozenset[str]:
    return frozenset(kind.model_fields)


def _unique_keys(pairs: list[tuple[str, Any]]) -> Raw:
    found: Raw = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is written twice in one object; merge the two")
        found[key] = value
    return found


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON; write a number or null")


def _check_values(value: Any, depth: int) -> None:
    if isinstance(value, str) and well_formed(value) != value:
        raise ValueError(f"{well_formed(value)[:20]!r} holds half of a \\u escape pair; remove it")
    if isinstance(value, float) and math.isinf(value):
        raise ValueError("a number is too large; write a smaller one")
    if isinstance(value, dict | list):
        if depth > limits.NESTING:
            raise RecursionError
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            if type(item) is not str or not item.isascii():  # nearly all of a large config is plain names
                _check_values(item, depth + 1)


def _syntax_fix(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    fixes = (
        (not rest.strip(), "it ends too early; close every { and ["),
        (rest.startswith("```"), "remove the ``` lines around it"),
        (rest.startswith(("//", "/*", "#")), "JSON has no comments; remove this one"),
        (
            "trailing comma" in error.msg or (before.endswith(",") and rest[:1] in "}]"),
            "remove the comma before the closing bracket",
        ),
        (rest[:1] in "'\u201c\u201d\u2018\u2019", 'use straight double quotes (")'),
        (rest[:1] in "\u00a0\u200b\ufeff", "remove the invisible character here"),
        (bool(re.match("True|False|None", rest)), "write true, false or null, in lower case"),
        ("escape" in error.msg, "write a backslash as \\\\"),
        ("control character" in error.msg, "close the string, or write a line break as \\n"),
        ("',' delimiter" in error.msg, "add a comma or a closing bracket before this"),
        ("Extra data" in error.msg, "remove what follows the closing }"),
    )
    return "not valid JSON: " + next((fix for applies, fix in fixes if applies), error.msg.lower())


def _explain(problem: ErrorDetails, raw: Raw) -> str:
    location = problem["loc"]
    if problem["type"] == "missing":
        owner = _place(location[:-1])
        return f"{owner} has no {location[-1]!r}; add it{_misspelling(raw, location)}"
    fix = _FIXES[problem["type"]].format(**problem.get("ctx", {})) if problem["type"] in _FIXES else problem["msg"]
    if location[-1] == "[key]":
        return f"{location[-2]!r} in {_place(location[:-2])} is not a valid name; {fix}"
    if _MAY_HOLD_SECRETS.intersection(location) or isinstance(problem["input"], dict) or "model_" in problem["type"]:
        return f"{_place(location)} has a wrong value; {fix}"
    return f"{_place(location)} cannot be {one_line(json.dumps(problem['input'], ensure_ascii=False), 60)}; {fix}"


def _misspelling(raw: Any, location: Sequence[int | str]) -> str:
    for step in location[:-1]:
        raw = raw[step]
    near = [key for key in raw if key != location[-1] and suggest(key, [str(location[-1])])]
    return f", or correct {near[0]!r}" if near else ""


def _place(location: Sequence[int | str]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in location).lstrip(".")
