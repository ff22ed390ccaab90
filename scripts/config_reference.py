"""docs/config-reference.md, from the schema and the line under each of its fields."""

import ast
import inspect
import json
import re
from collections.abc import Iterator, Sequence
from enum import Enum
from functools import cache
from itertools import pairwise
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from reference_tables import table

from pepe.supervisor.config.schema import Document
from pepe.supervisor.platforms.providers import BUILTIN, adapter_type

Model = type[BaseModel]

_OPENING = """# Config reference

Every key of `config.json`. [Configuration](configuration.md) says how the file is read, and which setting wins.
`make docs` writes this page from the schema in `supervisor/config/`.

A key that ends in `_ms` is in milliseconds, and one that ends in `_mb` in MiB. A map is an object whose keys you
choose, and `*` in a path stands for such a key. A key with no default is unset until you set it."""
_PLAIN = {str: "text", int: "integer", float: "number", bool: "boolean", Any: "any"}
_BOUNDS = {"ge": "from {:,}", "gt": "over {:,}", "le": "up to {:,}", "pattern": "matching `{}`"}


def page() -> str:
    parts = [_OPENING]
    for model, paths in places().items():
        parts.append(f"## {_title(model)}")
        if model is not Document:
            parts.append(f"At {', '.join(f'`{path}`' for path in paths)}.")
        rows = [_row(model, key, field) for key, field in model.model_fields.items()]
        parts.append(table(("Key", "Type", "Default", "Meaning"), rows))
    parts += ["## Channel providers", "At `channels.*.config`. Each is a text.", _providers()]
    return "\n\n".join(parts) + "\n"


def places() -> dict[Model, list[str]]:
    """Each kind of object in the file, with every path at which it stands."""
    found: dict[Model, list[str]] = {}
    for model, path in _within(Document, ""):
        found.setdefault(model, []).append(path.lstrip("."))
    return found


def meaning(model: Model, key: str) -> str:
    owner = next(base for base in model.__mro__ if key in inspect.get_annotations(base))
    if key not in _docstrings(owner):
        raise LookupError(f"{owner.__name__}.{key} has no meaning. Write one as a docstring on the line under it.")
    return _docstrings(owner)[key]


@cache
def _docstrings(model: Model) -> dict[str, str]:
    return {
        field.target.id: after.value.value
        for field, after in pairwise(ast.parse(inspect.getsource(model)).body[0].body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def _within(kind: Any, path: str) -> Iterator[tuple[Model, str]]:
    if _is_a(kind, BaseModel):
        yield kind, path
        for key, field in kind.model_fields.items():
            yield from _within(field.annotation, f"{path}.{key}")
    else:
        for part in get_args(kind):
            yield from _within(part, path + {dict: ".*", list: "[]"}.get(get_origin(kind), ""))


def _is_a(kind: Any, base: type) -> bool:
    return isinstance(kind, type) and issubclass(kind, base)


def _title(model: Model) -> str:
    names = {"Document": "Top level", "McpEntry": "MCP server", "PluginTerms": "Plugin in a project"}
    return (
        names.get(model.__name__)
        or " ".join(re.findall("[A-Z][a-z]+", model.__name__.removesuffix("Entry"))).capitalize()
    )


def _row(model: Model, key: str, field: FieldInfo) -> tuple[str, ...]:
    # What an unset key comes to is decided where it is used, so the meaning has to say it.
    text, _, stated = meaning(model, key).partition(" Default: ")
    return f"`{key}`", _type(field.annotation, field.metadata), stated.removesuffix(".") or _default(field), text


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    return "" if value is None else f"`{json.dumps({} if isinstance(value, BaseModel) else value)}`"


def _type(kind: Any, rules: Sequence[Any] = ()) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _type(parts[0], [*parts[1:], *rules])
    if origin in (Union, UnionType):
        return " or ".join(_type(part, rules) for part in parts if part is not NoneType)
    if origin in (list, dict):
        return f"{'list' if origin is list else 'map'} of {_type(parts[-1])}"
    if origin is Literal or _is_a(kind, Enum):
        return " or ".join(f"`{value}`" for value in parts or [member.value for member in kind])
    if _is_a(kind, BaseModel):
        return f"[{_title(kind)}](#{_title(kind).lower().replace(' ', '-')})"
    return " ".join([_PLAIN[kind], *_bounds(kind, rules)])


def _bounds(kind: type, rules: Sequence[Any]) -> Iterator[str]:
    flat = [one for rule in rules for one in (rule.metadata if isinstance(rule, FieldInfo) else [rule])]
    found = {name: getattr(rule, name) for rule in flat for name in _BOUNDS if getattr(rule, name, None) is not None}
    if kind is int and "gt" in found:
        found["ge"] = found.pop("gt") + 1
    for name, words in _BOUNDS.items():
        if name in found:
            value = found[name]
            text = words.format(int(value) if isinstance(value, float) and value.is_integer() else value)
            yield text.replace(f"{2**31:,}", "2³¹")
    if any(getattr(rule, "min_length", 0) for rule in flat):
        yield "(not empty)"


def _providers() -> str:
    rows = [
        (f"[`{name}`]({name}.md)", f"`{setting.key}`", "required" if setting.required else "", setting.help)
        for name in BUILTIN
        for setting in adapter_type(name).settings
    ]
    return table(("Provider", "Key", "Default", "Meaning"), rows)
