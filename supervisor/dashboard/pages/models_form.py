"""A model connection's fields. Whatever can hold a secret is write-only."""

import re
from collections.abc import Mapping
from typing import Any

from pepe.protocol.errors import UsageError
from pepe.supervisor.config import connections
from pepe.supervisor.config.durations import milliseconds, time_text
from pepe.supervisor.config.schema import ModelEntry
from pepe.supervisor.config.secrets import is_secret, is_secret_name
from pepe.supervisor.config.view import Connection
from pepe.supervisor.dashboard.forms import Field, Form, Kind
from pepe.supervisor.dashboard.pages.agents_shared import on_offer
from pepe.supervisor.dashboard.sheets import Group
from pepe.supervisor.dashboard.visit import Visit

_HEADER = "headers."
_TIMES = ("timeout_ms", "idle_timeout_ms")
_KEY_HELP = "`${VAR}`, `file:PATH` or `exec:COMMAND`. A key itself goes to a private file."
_LIMIT_NAMES = {"": "Find out", "max_tokens": "max_tokens", "max_completion_tokens": "max_completion_tokens"}


def _default(key: str) -> Any:
    return ModelEntry.model_fields[key].default


def _may_hold_a_secret(url: str) -> bool:
    return bool(re.search(r"[@?]|^\s*exec:", url))


def address_field(visit: Visit, stored: str = "", described: str = "") -> Field:
    if _may_hold_a_secret(stored) or _may_hold_a_secret(visit.value("base_url")):
        about = "It may hold a secret, so it is not shown."
        return Field("base_url", "Base URL", Kind.SECRET, about, placeholder=described, required=not stored)
    return Field("base_url", "Base URL", placeholder="https://api.openai.com/v1", required=True)


def key_field(placeholder: str) -> Field:
    return Field("api_key", "API key", Kind.SECRET, _KEY_HELP, placeholder=placeholder, cues=["variable's name"])


MODEL = Field("model", "Model", help="The provider's name for it.", required=True)
WINDOW = Field("context_window", "Context window", Kind.INTEGER, "In tokens.", None, str(_default("context_window")))
PRICES = (
    Field("input_price", "Input price", Kind.NUMBER, placeholder="Unknown"),
    Field("output_price", "Output price", Kind.NUMBER, placeholder="Unknown"),
    Field("cached_input_price", "Cached input price", Kind.NUMBER, placeholder="The input price"),
)


def _header_name(text: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", text, re.ASCII):
        raise UsageError("Write a header's name alone, such as X-Title.")
    return text


def _phrases(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def _header_fields(visit: Visit, headers: Mapping[str, str]) -> list[Field]:
    """One that was removed since the page was made still has its field, so that an edit of it is not lost unsaid."""
    gone = [key.removeprefix(_HEADER) for key in visit.posted if key.startswith(_HEADER)]
    fields = []
    for name in dict.fromkeys([*headers, *gone]):
        value = headers.get(name)
        hidden = value is None or is_secret(name, value) or is_secret_name(name)
        hidden = hidden or visit.services.secrets.mask(value or "") != value
        kind, shown = (Kind.SECRET, "Set. Type to replace it") if hidden else (Kind.TEXT, "")
        fields.append(Field(_HEADER + name, name, kind, placeholder=shown if value else ""))
    fields += [
        Field("header_name", "New header", placeholder="X-Title", parse=_header_name),
        Field("header_value", "Its value", Kind.SECRET, "It may be a reference, as a key may."),
    ]
    dropping = Field("dropped_headers", "Remove headers", Kind.CHECKS, choices={name: name for name in headers})
    return [*fields, dropping] if headers else fields


def groups(visit: Visit, connection: Connection) -> list[Group]:
    config, entry = visit.config, connection.entry
    owner = connections.owner_of(config, connection.name)
    about = connections.describe(config, connection, owner)
    others = on_offer([item.name for item in config.visible_connections(owner) if item.name != connection.name])
    limit, idle = (time_text(_default(key)) for key in _TIMES)
    provider = [
        address_field(visit, entry.base_url, about.base_url),
        MODEL,
        key_field("Set. Type to replace it" if entry.api_key else "None"),
        *([Field("no_key", "Remove the key", Kind.FLAG, f"It is now: {about.api_key}")] if entry.api_key else []),
    ]
    calls = [
        WINDOW,
        Field("max_tokens", "Longest reply", Kind.INTEGER, "In tokens.", placeholder="The provider's"),
        Field("temperature", "Temperature", Kind.NUMBER, "An agent's own wins.", placeholder="The provider's"),
        Field("fallbacks", "Fallbacks", Kind.LIST, f"In order, with commas between. {others}", cues=["fallback"]),
        Field("timeout_ms", "Longest request", placeholder=limit, parse=milliseconds),
        Field("idle_timeout_ms", "Longest silence", placeholder=idle, parse=milliseconds),
        Field("require_redaction", "Require redaction", Kind.FLAG, "Refuse agents that have no redaction hook."),
    ]
    overflow = "One a line: more wording by which this server says that a prompt is too long."
    quirks = [
        Field("api", "Protocol", Kind.SELECT, choices={_default("api"): "OpenAI Chat Completions"}),
        Field("max_tokens_field", "Name of the reply limit", Kind.SELECT, choices=_LIMIT_NAMES),
        Field("stream_usage", "Ask for token counts", Kind.FLAG, "Missing counts are estimated."),
        Field("overflow_phrases", "Overflow phrases", Kind.AREA, overflow, parse=_phrases),
    ]
    return [
        Group("Provider", provider),
        Group("Calls", calls),
        Group("Prices", PRICES, f"In {config.document.currency} for a million tokens. Budgets count only these."),
        Group("Headers", _header_fields(visit, entry.headers)),
        Group("Compatibility", quirks),
    ]


def read(entry: ModelEntry) -> dict[str, Any]:
    values = entry.model_dump(exclude_unset=True)
    return {
        **values,
        **{key: time_text(values[key]) for key in _TIMES if key in values},
        **{_HEADER + name: value for name, value in entry.headers.items()},
        "api": entry.api,
        "stream_usage": entry.stream_usage,
        "overflow_phrases": "\n".join(entry.overflow_phrases),
    }


def changed_fields(form: Form) -> dict[str, Any]:
    """As `save_connection` takes them. What is removed counts as changed, so that a change meanwhile is noticed."""
    changes, values = form.changes, form.values
    removed = [_HEADER + name for name in values.get("dropped_headers", ())]
    for name in [*removed, "api_key"] if values.get("no_key") else removed:
        if changes.get(name):
            form.errors[name] = "Either type a new value or remove it."
        elif name in form.fields:
            changes[name] = None
    headers = {name.removeprefix(_HEADER): value for name, value in changes.items() if name.startswith(_HEADER)}
    if values["header_name"] and values["header_value"]:
        headers[values["header_name"]] = values["header_value"]
    elif values["header_name"] or values["header_value"]:
        form.errors["header_value" if values["header_name"] else "header_name"] = "A header needs a name and a value."
    fields = {key: value for key, value in changes.items() if key in ModelEntry.model_fields}
    return {**fields, "headers": headers} if headers else fields
