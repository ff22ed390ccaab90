"""The cases file, format version 1: an author's own calls, and the surroundings that they need."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import httpx
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from pepe.protocol import limits
from pepe.protocol.errors import UsageError, suggest
from pepe.protocol.text import one_line
from pepe.supervisor.config.parse import read_value
from pepe.supervisor.config.values import Host, Milliseconds, Name, Text, Whole

VERSION = 1
_WANTED = {
    "int_type": "write a whole number, without quotes",
    "string_type": "write text in double quotes",
    "string_too_short": "write a value, or remove the key",
    "list_type": "write a list, in [ ]",
    "dict_type": "write an object, in { }",
    "model_type": "write an object, in { }",
}


def _url(value: str) -> str:
    try:
        url = httpx.URL(value)
        if url.scheme in ("http", "https") and url.host:
            return value
    except (httpx.InvalidURL, ValueError):
        pass
    raise ValueError("write a whole URL, such as https://api.example.com/search")


def _headers(value: dict[str, str]) -> dict[str, str]:
    if not all(re.fullmatch(r"[!-9;-~]+", name) and re.fullmatch(r"[ -~]*", text) for name, text in value.items()):
        raise ValueError("write each header's name and value in ASCII, on one line")
    return value


Headers = Annotated[dict[str, str], AfterValidator(_headers)]


class _Part(BaseModel):
    """An unknown key is an error, since a misspelt expectation would pass without having been checked."""

    model_config = ConfigDict(frozen=True, strict=True, defer_build=True, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in value:
            if key not in known and not key.startswith(("$", "_", "//")):
                raise ValueError(f"there is no key {key!r}.{suggest(key, known) or ' Use ' + ', '.join(known)}")
        # Only these two can mean a null.
        return {key: item for key, item in value.items() if item is not None or key in ("returns", "json")}


class Stub(_Part):
    """Answers a request for this URL that has at least its query parameters and its `request_headers`."""

    url: Annotated[str, AfterValidator(_url)]
    method: Text | None = None
    request_headers: Headers = Field(default_factory=dict)
    status: Annotated[Whole, Field(ge=200, le=599)] = 200
    headers: Headers = Field(default_factory=dict)
    json_body: Any = Field(None, alias="json")
    text: str = ""

    @model_validator(mode="after")
    def _one_body(self) -> Self:
        if {"json_body", "text"} <= self.model_fields_set:
            raise ValueError("it has both json and text; remove one")
        return self


class Case(_Part):
    """With no expectation, any answer that fits the contract passes."""

    call: Text
    name: Text | None = None
    arguments: dict[str, Any] | None = None
    returns: Any = None
    contains: Text | None = None
    raises: str | None = None
    http: list[Stub] = Field(default_factory=list)
    model_replies: list[Text] = Field(default_factory=list)

    @model_validator(mode="after")
    def _one_outcome(self) -> Self:
        if self.raises is not None and {"returns", "contains"} & self.model_fields_set:
            raise ValueError("it expects both an answer and an error; remove raises, or returns and contains")
        return self


class Terms(_Part):
    """What an operator would give the plugin. A secret is the dummy value itself, and never a reference."""

    settings: dict[str, Any] = Field(default_factory=dict)
    secrets: dict[Name, Text] = Field(default_factory=dict)
    hosts: list[Host] = Field(default_factory=list)


class Cases(Terms):
    version: Whole
    timeout_ms: Milliseconds | None = None
    memory_files: dict[Literal["MEMORY.md", "USER.md", "people.md"], str] | None = None
    model_replies: list[Text] = Field(default_factory=list)
    http: list[Stub] = Field(default_factory=list)
    cases: list[Case] = Field(default_factory=list)


P = TypeVar("P", bound=_Part)


def read_cases(path: Path) -> Cases:
    try:
        with open(path, "rb") as file:
            raw = read_value(file.read(limits.CONFIG_BYTES + 1), str(path))
    except OSError as error:
        raise UsageError(f"Cannot read the cases file {path}: {error.strerror}.") from error
    if not isinstance(raw, dict) or raw.get("version") is None:
        raise UsageError(f'{path} must hold one object with a version, such as {{"version": 1, "cases": []}}.')
    if type(raw["version"]) in (int, float) and raw["version"] != VERSION:
        raise UsageError(f"{path} has format version {raw['version']}, and this Pepe reads only version {VERSION}.")
    return validated(Cases, raw, str(path))


def validated(part: type[P], raw: Any, what: str) -> P:
    try:
        return part.model_validate(raw)
    except ValidationError as error:
        raise UsageError("\n".join(f"{what}: {_explain(problem)}" for problem in error.errors()[:10])) from None


def _explain(problem: ErrorDetails) -> str:
    location, given = problem["loc"], problem["input"]
    if problem["type"] == "missing":
        return f"{_place(location[:-1])} has no {location[-1]!r}; add it."
    fix = _WANTED.get(problem["type"]) or problem["msg"].removeprefix("Value error, ").replace("Input", "it", 1)
    fix += "" if fix.endswith("?") else "."
    if isinstance(given, dict):
        return f"in {_place(location)}, {fix}"
    shown = one_line(json.dumps(given, ensure_ascii=False, default=repr), 60)
    if location[-1] == "[key]":
        return f"{_place(location[:-2])} cannot have the key {shown}; {fix}"
    return f"{_place(location)} cannot be {shown}; {fix}"


def _place(location: Sequence[int | str]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in location)
    return "".join(steps).lstrip(".") or "the outer object"
