"""The contract of a plugin's channel: what it declares, is given and may answer. The types are public."""

import json
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypedDict

from pepe.protocol.secret_names import is_secret_setting
from pepe.protocol.slots import WrongShape
from pepe.protocol.text import one_line

REQUIRED = ("verify", "parse", "deliver")
MOST_MESSAGES = 100
MOST_ATTACHMENTS = 20
MOST_SETTINGS = 32
ID_CHARACTERS = 400
TEXT_CHARACTERS = 100_000
RESPONSE_CHARACTERS = 65_536
LONGEST_RETRY_SECONDS = 86_400
_SETTING_NAME = re.compile("[a-z][a-z0-9_]{0,39}")

Algorithm = Literal["sha1", "sha256", "sha384", "sha512"]


class Declaration(TypedDict, total=False):
    """A module's `channel`. `settings` and `secrets` have a line of help for each key of a channel's `config`."""

    settings: dict[str, str]
    secrets: dict[str, str]
    optional: list[str]
    text_limit: int


class WebhookRequest(TypedDict):
    """Header names are in lower case. `config` has the channel's settings, without its secrets."""

    channel: str
    config: dict[str, str]
    headers: dict[str, str]
    query: dict[str, str]
    body: bytes


class InboundMessage(TypedDict):
    """`id` is the same each time that the platform delivers it. With no `chat`, it is direct and from its sender's."""

    id: str | int
    sender: str | int
    text: NotRequired[str | None]
    chat: NotRequired[str | int | None]
    thread: NotRequired[str | int | None]
    sender_name: NotRequired[str | None]
    direct: NotRequired[bool | None]
    mentioned: NotRequired[bool | None]
    quoted: NotRequired[str | None]
    attachments: NotRequired[list[str] | None]


class WebhookResponse(TypedDict, total=False):
    """It has `text` or `json`, which decides its media type."""

    status: Literal[200, 201, 202, 204]
    text: str
    json: Any


class ParseResult(TypedDict, total=False):
    messages: list[InboundMessage]
    response: WebhookResponse


class OutboundMessage(TypedDict):
    """One piece of plain text. `key` is the same for each attempt at it."""

    channel: str
    config: dict[str, str]
    key: str
    chat: str
    thread: str | None
    text: str


class Retry(TypedDict):
    retry_after: float


class Refused(TypedDict):
    error: str


def declaration(value: Any) -> Declaration:
    """With every key filled in."""
    given = _fields(value, "channel", Declaration.__annotations__)
    settings, secrets = _settings(given, "settings"), _settings(given, "secrets")
    optional, limit = given.get("optional", []), given.get("text_limit", 2000)
    if not isinstance(optional, list | tuple) or any(name not in (*settings, *secrets) for name in optional):
        raise WrongShape("'optional' of channel must list names from its settings and secrets")
    if type(limit) is not int or not 100 <= limit <= TEXT_CHARACTERS:
        raise WrongShape(f"'text_limit' of channel must be a whole number from 100 to {TEXT_CHARACTERS}")
    return Declaration(settings=settings, secrets=secrets, optional=sorted(set(optional)), text_limit=limit)


def _settings(given: dict[str, Any], kind: str) -> dict[str, str]:
    named = given.get(kind, {})
    if not isinstance(named, dict) or len(named) > MOST_SETTINGS or any(type(x) is not str for x in named.values()):
        raise WrongShape(f"{kind!r} of channel must be a dict of up to {MOST_SETTINGS} names, each with a line of help")
    for name in named:
        if not (isinstance(name, str) and _SETTING_NAME.fullmatch(name)):
            raise WrongShape(f"a name in {kind!r} of channel must be up to 40 lower-case letters, digits and _")
        # The name decides what is withheld, so that a new version cannot declare a secret to be a setting.
        if kind == "secrets" and not is_secret_setting(name):
            raise WrongShape(f"the secret {name} needs 'secret', 'token', 'key' or 'password' in its name")
        if kind == "settings" and is_secret_setting(name):
            raise WrongShape(f"the setting {name} is named like a secret, and would be withheld; rename it")
    return {name: one_line(text) for name, text in named.items()}


def verified(value: Any) -> bool | Retry:
    if type(value) is bool:
        return value
    if retry := _retry(value):
        return retry
    raise WrongShape(f"verify must return True or False, not {_type_of(value)}")


def parsed(value: Any) -> ParseResult | Retry:
    if retry := _retry(value):
        return retry
    given = _fields(value, "the answer", ParseResult.__annotations__) if type(value) is dict else {"messages": value}
    messages = given.get("messages", [])
    if type(messages) is not list or len(messages) > MOST_MESSAGES:
        raise WrongShape(f"parse must return a list of up to {MOST_MESSAGES} messages")
    checked = ParseResult(messages=[_message(item, f"message {at}") for at, item in enumerate(messages)])
    if "response" in given:
        checked["response"] = _response(given["response"])
    return checked


def handshaken(value: Any) -> WebhookResponse | None:
    return None if value is None else _response(value)


def delivered(value: Any) -> Retry | Refused | None:
    if value is None:
        return None
    if retry := _retry(value):
        return retry
    if type(value) is dict and value.keys() == {"error"} and type(value["error"]) is str:
        return Refused(error=value["error"][:TEXT_CHARACTERS])
    raise WrongShape('deliver must return None, {"retry_after": seconds} or {"error": text}')


def _retry(value: Any) -> Retry | None:
    if type(value) is not dict or value.keys() != {"retry_after"}:
        return None
    if type(seconds := value["retry_after"]) not in (int, float) or not seconds >= 0:
        raise WrongShape("'retry_after' must be a number of seconds, 0 or more")
    return Retry(retry_after=min(seconds, LONGEST_RETRY_SECONDS))


def _message(value: Any, place: str) -> InboundMessage:
    given = _fields(value, place, InboundMessage.__annotations__)
    for key in ("id", "sender"):
        if key not in given:
            raise WrongShape(f"{place} has no {key!r}")
    for key, item in given.items():
        fits, wanted = _MESSAGE_FIELDS[key]
        if not fits(item):
            raise WrongShape(f"{key!r} of {place} must be {wanted}")
    message: InboundMessage = given  # type: ignore[assignment]
    return message


def _response(value: Any) -> WebhookResponse:
    given = _fields(value, "the response", WebhookResponse.__annotations__)
    status, bodies = given.get("status", 200), given.keys() & {"text", "json"}
    if type(status) is not int or status not in (200, 201, 202, 204):
        raise WrongShape("'status' of the response must be 200, 201, 202 or 204")
    if len(bodies) > (status != 204):
        raise WrongShape("the response has either 'text' or 'json', and with status 204 neither")
    try:
        body = json.dumps(given["json"], allow_nan=False) if "json" in given else given.get("text", "")
    except (TypeError, ValueError):
        raise WrongShape("'json' of the response must be what JSON can hold") from None
    if not _is_text(body, RESPONSE_CHARACTERS):
        raise WrongShape(f"the response's body must be text of up to {RESPONSE_CHARACTERS} characters")
    response: WebhookResponse = given  # type: ignore[assignment]
    return response


def _fields(value: Any, place: str, known: Collection[str]) -> dict[str, Any]:
    """Less those that are None."""
    if not isinstance(value, dict):
        raise WrongShape(f"{place} must be a dict, not {_type_of(value)}")
    for key in value:
        if key not in known:
            raise WrongShape(f"{place} has the unknown key {one_line(str(key), 40)!r}; use {', '.join(known)}")
    return {key: item for key, item in value.items() if item is not None}


def _type_of(value: Any) -> str:
    return "None" if value is None else type(value).__name__


def _is_text(value: Any, most: int) -> bool:
    return type(value) is str and len(value) <= most


def _is_id(value: Any) -> bool:
    return type(value) is int or (_is_text(value, ID_CHARACTERS) and value != "" and value.isprintable())


def _are_names(value: Any) -> bool:
    return type(value) is list and len(value) <= MOST_ATTACHMENTS and all(_is_text(x, ID_CHARACTERS) for x in value)


_Rule = tuple[Callable[[Any], bool], str]
_ID: _Rule = _is_id, f"a whole number, or 1 to {ID_CHARACTERS} printable characters"
_TEXT: _Rule = lambda value: _is_text(value, TEXT_CHARACTERS), f"text of up to {TEXT_CHARACTERS} characters"
_FLAG: _Rule = lambda value: type(value) is bool, "True or False"
_MESSAGE_FIELDS: dict[str, _Rule] = {
    **dict.fromkeys(("id", "sender", "chat", "thread"), _ID),
    **dict.fromkeys(("text", "quoted"), _TEXT),
    **dict.fromkeys(("direct", "mentioned"), _FLAG),
    "sender_name": (lambda value: _is_text(value, ID_CHARACTERS), f"text of up to {ID_CHARACTERS} characters"),
    "attachments": (_are_names, f"a list of up to {MOST_ATTACHMENTS} names"),
}


@dataclass(frozen=True)
class Function:
    parameter: str
    timeout_ms: int
    check: Callable[[Any], Any]


FUNCTIONS = {
    "verify": Function("request", 5_000, verified),
    "parse": Function("request", 5_000, parsed),
    "deliver": Function("message", 30_000, delivered),
    "handshake": Function("request", 5_000, handshaken),
}
