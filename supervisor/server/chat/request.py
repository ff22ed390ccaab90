"""What a Chat Completions request asks for. A field that is not read here is ignored."""

from dataclasses import dataclass
from typing import Any

from pepe.supervisor.server.chat.formats import instruction_for
from pepe.supervisor.server.chat.messages import Messages, invalid, read_messages
from pepe.supervisor.server.json_body import object_in
from pepe.supervisor.server.keys import session_key
from pepe.supervisor.server.refusal import Refusal

MOST_TOKENS = 10_000_000
HOTTEST = 2

Fields = dict[str, Any]


@dataclass(frozen=True)
class ChatRequest:
    model: str | None
    messages: Messages
    session_key: str | None
    stream: bool
    include_usage: bool
    temperature: float | None
    max_tokens: int | None
    as_json: bool


def read_request(body: bytes, session_header: str | None) -> ChatRequest:
    """Raises Refusal. For a large body this blocks."""
    fields = object_in(body)
    _refuse_promises(fields)
    key = session_key(_name(fields, "user"), _session(fields, session_header))
    if not isinstance(model := fields.get("model"), str | None):
        raise invalid("model", "must be the name of an agent")
    if not isinstance(options := fields.get("stream_options") or {}, dict):
        raise invalid("stream_options", "must be an object")
    form = instruction_for(fields.get("response_format"))
    return ChatRequest(
        model or None,
        read_messages(fields.get("messages"), with_history=key is None, last_instruction=form),
        key,
        _flag(fields.get("stream"), "stream"),
        _flag(options.get("include_usage"), "stream_options.include_usage"),
        _temperature(fields.get("temperature")),
        _tokens(fields, "max_completion_tokens") or _tokens(fields, "max_tokens"),
        bool(form),
    )


def _refuse_promises(fields: Fields) -> None:
    """A program that sends one of these counts on a form of reply that an agent cannot promise."""
    for param, kept, said in (
        ("n", fields.get("n") in (None, 1), "An agent gives one answer. Leave n out, or send more requests."),
        *(
            (name, fields.get(name) in (None, "auto", "none"), f"An agent calls only its own tools. Leave {name} out.")
            for name in ("tool_choice", "function_call")
        ),
    ):
        if not kept:
            raise Refusal(400, "unsupported_value", said, param=param)


def _session(fields: Fields, header: str | None) -> str | None:
    named = _name(fields, "session_id")
    if named and header and named != header:
        raise invalid("session_id", "differs from the header X-Session-Id", " Send one of them.")
    return named or header


def _name(fields: Fields, param: str) -> str | None:
    if type(value := fields.get(param)) is int:
        return str(value)
    if not isinstance(value, str | None):
        raise invalid(param, "must be text")
    return value


def _flag(value: Any, param: str) -> bool:
    if not isinstance(value, bool | None):
        raise invalid(param, "must be true or false")
    return bool(value)


def _temperature(value: Any) -> float | None:
    if value is not None and not (type(value) in (int, float) and 0 <= value <= HOTTEST):
        raise invalid("temperature", f"must be a number from 0 to {HOTTEST}")
    return None if value is None else float(value)


def _tokens(fields: Fields, param: str) -> int | None:
    if (value := fields.get(param)) in (None, -1):  # clients of local servers send -1 for no limit
        return None
    if not (type(value) in (int, float) and 1 <= value <= MOST_TOKENS and value == int(value)):
        raise invalid(param, f"must be a whole number from 1 to {MOST_TOKENS:,}")
    return int(value)
