"""Rewriting a tool's JSON Schema in the part of that language which providers accept.

The server still checks the arguments, so a schema may come out looser than it went in.
"""

from typing import Any
from urllib.parse import unquote

from pepe.protocol.slots import WrongShape

Schema = dict[str, Any]

_NODES = 2000
_DEPTH = 24
_KEPT = """
    type title description enum default format pattern required minimum maximum exclusiveMinimum exclusiveMaximum
    multipleOf minLength maxLength minItems maxItems uniqueItems
""".split()  # noqa: SIM905
_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", dict: "object", list: "array"}
_IMPLIED_BY = {"properties": "object", "additionalProperties": "object", "items": "array", "prefixItems": "array"}
_PLAIN = [{"type": name} for name in ("string", "number", "boolean", "object")]
_ANYTHING = [*_PLAIN, {"type": "array", "items": {"anyOf": _PLAIN}}]


def mended(schema: Any) -> Schema:
    """Raises WrongShape for one that cannot be mended."""
    try:
        top = _Mender(schema).mend({"type": "object", **schema}, (), 0)
    except (TypeError, AttributeError, ValueError) as error:
        raise WrongShape("its schema is malformed") from error
    # Providers refuse a choice at the top, so the parameters of every alternative are offered together.
    for choice in top.pop("anyOf", ()):
        top["properties"] = {**choice.get("properties", {}), **top.get("properties", {})}
    return {"properties": {}, **top}


class _Mender:
    def __init__(self, root: Any) -> None:
        self._root = root
        self._nodes = 0

    def mend(self, given: Any, within: tuple[str, ...], depth: int) -> Schema:
        """`within` are the references that led here."""
        schema, within = self._flattened(given, within, depth)

        def inner(value: Any) -> Schema:
            return self.mend(value, within, depth + 1)

        if "const" in schema:
            schema["enum"] = [schema["const"]]
        kept = {key: schema[key] for key in _KEPT if key in schema}
        if not isinstance(required := kept.pop("required", []), list):
            required = []
        choices = schema.get("anyOf") or schema.get("oneOf")
        kinds = [kept.pop("type")] if isinstance(kept.get("type"), str) else kept.pop("type", None) or _implied(schema)
        if len(kinds) > 1:
            about: Schema = {key: kept[key] for key in ("title", "description", "default") if key in kept}
            rest = {key: value for key, value in schema.items() if key not in about}
            return {**about, "anyOf": [inner(_narrowed(rest, kind)) for kind in kinds]}
        if choices:
            kept["anyOf"] = [inner({"type": kinds[0], **choice} if kinds else choice) for choice in choices]
        if not kinds:
            return {"anyOf": _ANYTHING, **kept}
        kept["type"] = kinds[0]
        if kinds == ["array"]:
            items = schema.get("prefixItems") or schema.get("items", {})
            kept["items"] = inner({"anyOf": items} if isinstance(items, list) else items)
        if kinds == ["object"]:
            kept |= self._members(schema, required, within, depth + 1)
        return kept

    def _members(self, schema: Schema, required: list[Any], within: tuple[str, ...], depth: int) -> Schema:
        given = schema.get("properties") or {}
        properties = {name: self.mend(value, within, depth) for name, value in given.items() if value is not False}
        members = {"properties": properties, "required": [name for name in required if name in properties]}
        found: Schema = {key: value for key, value in members.items() if value}
        if (others := schema.get("additionalProperties")) is not None:
            found["additionalProperties"] = others if isinstance(others, bool) else self.mend(others, within, depth)
        return found

    def _flattened(self, given: Any, within: tuple[str, ...], depth: int) -> tuple[Schema, tuple[str, ...]]:
        """A copy with `$ref` and `allOf` written out."""
        self._nodes += 1
        if self._nodes > _NODES or depth > _DEPTH:
            raise WrongShape("its schema is too large or too deep once its references are written out")
        schema: Schema = {} if isinstance(given, bool) else {**given}
        parts, reached = list(schema.pop("allOf", ())), within
        if (reference := schema.pop("$ref", None)) is not None:
            target = self._target(reference)
            # A value that holds its own kind is spelt out once, and below that given only its type.
            parts.append({key: target[key] for key in ("type",) if key in target} if reference in within else target)
            reached = within = (*within, reference)
        for part in parts:
            flat, through = self._flattened(part, within, depth + 1)
            schema, reached = _merged(flat, schema), (*reached, *through[len(within) :])
        return schema, reached

    def _target(self, reference: str) -> Schema:
        if reference != "#" and not reference.startswith("#/"):
            raise WrongShape("its schema refers to another document")
        found = self._root
        try:
            for step in unquote(reference).split("/")[1:]:
                found = found[int(step) if isinstance(found, list) else step.replace("~1", "/").replace("~0", "~")]
        except LookupError:
            raise WrongShape("its schema refers to a part that it does not have") from None
        return found if isinstance(found, dict) else {}


def _implied(schema: Schema) -> list[str]:
    by_keyword = [kind for key, kind in _IMPLIED_BY.items() if key in schema][:1]
    return by_keyword or list(dict.fromkeys(_type_of(value) for value in schema.get("enum", ())))


def _type_of(value: Any) -> str:
    return _TYPES.get(type(value), "null")


def _narrowed(schema: Schema, kind: str) -> Schema:
    if kind == "null":
        return {"type": kind}
    fitting = (kind, "integer") if kind == "number" else (kind,)
    values = [value for value in schema.get("enum", ()) if _type_of(value) in fitting]
    rest = {key: value for key, value in schema.items() if key != "enum"}
    return {**rest, "type": kind, **({"enum": values} if values else {})}


def _merged(base: Schema, over: Schema) -> Schema:
    merged = {**base, **over}
    if "properties" in base and "properties" in over:
        merged["properties"] = {**base["properties"], **over["properties"]}
    if "required" in base and "required" in over:
        merged["required"] = list(dict.fromkeys([*base["required"], *over["required"]]))
    return merged
