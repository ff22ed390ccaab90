"""A typed, documented function as a tool: its schema for the model, and checking the model's arguments."""

import inspect
import json
import keyword
import re
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pepe.protocol.errors import ToolError, suggest
from pepe.protocol.slots import WrongShape
from pepe.protocol.text import one_line
from pepe.protocol.tools import ToolSpec

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}
_ARGUMENTS_SECTION = re.compile(r"^(?:Args|Arguments|Parameters):\n((?:[ \t]+.*\n?)+)", re.MULTILINE)
_ARGUMENT = re.compile(r"(\w+)(?: \(.*?\))?:\s*(.*)")

JsonObject = typing.NewType("JsonObject", dict[str, Any])
"""For builtins, which must load without pydantic. A plugin's `dict[str, Any]` keeps pydantic's schema and checks."""


class BadArguments(ToolError):
    """The model's arguments do not fit the tool."""


@dataclass(frozen=True)
class _Parameter:
    name: str
    required: bool
    nullable: bool
    convert: Callable[[Any], Any]


class Signature:
    """Raises WrongShape for a function that cannot be a tool."""

    def __init__(self, function: Callable[..., Any]) -> None:
        description, notes = _split_docstring(inspect.getdoc(function) or "")
        declared = inspect.signature(function).parameters
        self.takes_ctx = "ctx" in declared
        self._parameters: dict[str, _Parameter] = {}
        properties = {}
        for name, parameter in declared.items():
            if name == "ctx" or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                continue
            if parameter.kind is parameter.POSITIONAL_ONLY:
                raise WrongShape(f"the parameter {name!r} is positional-only")
            annotation = _annotation(function, parameter)
            schema, convert = _plain(annotation) or _through_pydantic(name, annotation)
            # `from_` is how Python spells a parameter called `from`.
            public = name[:-1] if name.endswith("_") and keyword.iskeyword(name[:-1]) else name
            properties[public] = {**schema, "description": notes[name]} if name in notes else schema
            required = parameter.default is parameter.empty
            self._parameters[public] = _Parameter(name, required, type(None) in typing.get_args(annotation), convert)
        schema = {"type": "object", "properties": properties}
        if needed := [name for name, parameter in self._parameters.items() if parameter.required]:
            schema["required"] = needed
        self.spec = ToolSpec(function.__name__, description, schema)

    def bind(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Keyword arguments for the function. A null for an optional parameter means its default."""
        bound = {}
        problems = [
            f"There is no parameter {one_line(name, 60)!r}.{suggest(name, self._parameters)}"
            for name in arguments
            if name not in self._parameters
        ]
        for name, parameter in self._parameters.items():
            if arguments.get(name) is not None:
                try:
                    bound[parameter.name] = parameter.convert(arguments[name])
                except ValueError as error:
                    problems.append(f"{name!r} {error}.")
            elif parameter.required and parameter.nullable:
                bound[parameter.name] = None
            elif parameter.required:
                problems.append(f"{name!r} is required.")
        if problems:
            takes = ", ".join(
                name + ("" if item.required else " (optional)") for name, item in self._parameters.items()
            )
            raise BadArguments(f"{' '.join(problems[:10])} {self.spec.name} takes: {takes or 'no parameters'}.")
        return bound


def _split_docstring(text: str) -> tuple[str, dict[str, str]]:
    notes: dict[str, str] = {}
    if section := _ARGUMENTS_SECTION.search(text):
        name = None
        for line in inspect.cleandoc("\n" + section[1]).splitlines():
            if found := _ARGUMENT.fullmatch(line):
                name, notes[found[1]] = found[1], found[2]
            elif name:
                notes[name] += f" {line.strip()}"
        text = text[: section.start()] + text[section.end() :]
    return text.strip(), notes


def _annotation(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    if parameter.annotation is parameter.empty:
        return type(parameter.default) if type(parameter.default) in _SCALARS else str
    # One at a time, since the annotation of `ctx` often names a type that only a checker imports.
    holder = types.SimpleNamespace(__annotations__={"value": parameter.annotation})
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    try:
        return typing.get_type_hints(holder, namespace, include_extras=True)["value"]
    except Exception as error:
        raise WrongShape(f"the type of {parameter.name!r} cannot be resolved: {error}") from error


def _plain(annotation: Any) -> tuple[dict[str, Any], Callable[[Any], Any]] | None:
    """Scalars, JsonObject, and lists and optionals of them. A tool that takes no more needs no pydantic."""
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if isinstance(annotation, type) and annotation in _SCALARS:
        return {"type": _SCALARS[annotation]}, lambda value: _scalar(annotation, value)
    if origin is typing.Annotated and len(inner) == 2 and isinstance(inner[1], str) and (base := _plain(inner[0])):
        return {**base[0], "description": inner[1]}, base[1]
    if origin in (typing.Union, types.UnionType) and len(inner) == 2 and type(None) in inner:
        return _plain(inner[1] if inner[0] is type(None) else inner[0])
    if annotation is JsonObject:
        return {"type": "object", "additionalProperties": True}, lambda value: _scalar(dict, value)
    if origin is list and inner and (item := _plain(inner[0])):
        return {"type": "array", "items": item[0]}, lambda value: [item[1](each) for each in _scalar(list, value)]
    return None


def _scalar(kind: type, value: Any) -> Any:
    given = value
    if isinstance(value, str) and kind is not str:
        # Small models quote their numbers, booleans and lists.
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            value = given
    if kind is int and isinstance(value, float) and value.is_integer():
        return int(value)
    if kind is float and type(value) is int and abs(value) < 2**1023:
        return float(value)
    if type(value) is not kind:
        wanted = _SCALARS.get(kind, "object" if kind is dict else "array")
        raise ValueError(f"must be of type {wanted}, not {one_line(json.dumps(given), 60)}")
    return value


def _through_pydantic(name: str, annotation: Any) -> tuple[dict[str, Any], Callable[[Any], Any]]:
    import pydantic

    try:
        adapter = pydantic.TypeAdapter(_checkable(annotation))
        schema = adapter.json_schema()
    except pydantic.PydanticUserError as error:
        raise WrongShape(f"the type of {name!r} is not JSON-able: {one_line(error.message)}") from error

    def convert(value: Any) -> Any:
        try:
            return adapter.validate_json(json.dumps(value))
        except pydantic.ValidationError as error:
            problems = (f"{'.'.join(map(str, item['loc']))} {item['msg']}".strip() for item in error.errors()[:5])
            raise ValueError(f"is not valid: {'; '.join(problems)}") from error

    return _portable(schema, schema.pop("$defs", {}), ()), convert


def _checkable(annotation: Any, enclosing: tuple[Any, ...] = ()) -> Any:
    """On Python 3.11 pydantic takes only typing_extensions' TypedDict, so typing's are rebuilt as that."""
    import typing_extensions

    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if typing.is_typeddict(annotation) and type(annotation).__module__ == "typing":
        if annotation in enclosing:
            return dict[str, Any]
        hints = typing.get_type_hints(annotation, include_extras=True)
        fields = {key: _checkable(hint, (*enclosing, annotation)) for key, hint in hints.items()}
        make: Any = typing_extensions.TypedDict
        return make(annotation.__name__, fields, total=annotation.__total__)
    rebuilt = tuple(_checkable(item, enclosing) for item in inner)
    if rebuilt == inner:
        return annotation
    generic: Any = typing.Union if origin is types.UnionType else origin
    return generic[rebuilt if len(rebuilt) > 1 else rebuilt[0]]


def _portable(schema: Any, definitions: dict[str, Any], enclosing: tuple[str, ...]) -> Any:
    """The schema in the subset that strict providers take: no references, and a type for everything."""
    if not isinstance(schema, dict):
        return schema
    if reference := schema.get("$ref"):
        if reference in enclosing:
            return {"type": "object"}
        rest = {key: value for key, value in schema.items() if key != "$ref"}
        return _portable({**definitions[reference.rpartition("/")[2]], **rest}, definitions, (*enclosing, reference))
    result = {key: value for key, value in schema.items() if key not in ("title", "prefixItems", "discriminator")}
    if schema.get("type") == "array":
        choices = [
            item for at, item in enumerate(schema.get("prefixItems", [])) if item not in schema["prefixItems"][:at]
        ]
        result["items"] = schema.get("items") or ({"anyOf": choices} if choices else {})
    for key in {"items", "additionalProperties"} & result.keys():
        result[key] = _portable(result[key], definitions, enclosing)
    for key in {"anyOf", "oneOf"} & result.keys():
        result[key] = [_portable(item, definitions, enclosing) for item in result[key]]
    if "properties" in result:
        result["properties"] = {
            key: _portable(item, definitions, enclosing) for key, item in result["properties"].items()
        }
    if not {"type", "anyOf", "oneOf"} & result.keys():
        result["anyOf"] = [{"type": kind} for kind in ("string", "number", "boolean", "object")]
    return result
