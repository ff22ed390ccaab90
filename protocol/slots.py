"""The seven slots: the function that each calls, its timeout, and the shape of its answer."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NotRequired, TypedDict

from pepe.protocol.errors import PepeError, UsageError, suggest
from pepe.protocol.messages import Message

API = 1
BUILTIN = "builtin"
INDEX_TIMEOUT_MS = 600_000
TOOL_TIMEOUT_MS = 60_000


class FailurePolicy(StrEnum):
    AUTO = "auto"
    FALLBACK = "fallback"
    ERROR = "error"


class AgentInfo(TypedDict):
    id: str
    name: str
    project: str
    model: str | None
    models: list[str]
    tools: list[str]


class ModelInfo(TypedDict):
    name: str
    model: str
    context_window: int


class MemoryHit(TypedDict):
    file: str
    entry: str
    score: NotRequired[float | None]
    source: NotRequired[str | None]


class WebHit(TypedDict):
    title: NotRequired[str | None]
    url: NotRequired[str | None]
    snippet: str


class WrongShape(PepeError):
    """An answer does not fit its contract."""


def _expect(value: Any, kinds: tuple[type, ...], place: str, wanted: str) -> Any:
    # By exact type: to Python, True is an int.
    if type(value) not in kinds:
        raise WrongShape(f"{place} must be {wanted}, not {'None' if value is None else type(value).__name__}")
    return value


def _items(value: Any, kind: type, wanted: str) -> list[tuple[str, Any]]:
    items = _expect(value, (list, tuple), "the answer", "a list")
    return [(f"item {at}", _expect(item, (kind,), f"item {at}", wanted)) for at, item in enumerate(items)]


def _text(item: dict[str, Any], key: str, place: str) -> str:
    return str(_expect(item.get(key), (str,), f"{key!r} of {place}", "a string"))


def _text_or_none(item: dict[str, Any], key: str, place: str) -> str | None:
    return None if item.get(key) is None else _text(item, key, place)


def _score(item: dict[str, Any], place: str) -> float | None:
    if item.get("score") is None:
        return None
    score = float(_expect(item["score"], (int, float), f"'score' of {place}", "a number"))
    return score if math.isfinite(score) else None


def memory_hits(value: Any) -> list[MemoryHit]:
    return [
        MemoryHit(
            file=_text(item, "file", place),
            entry=_text(item, "entry", place),
            score=_score(item, place),
            source=_text_or_none(item, "source", place),
        )
        for place, item in _items(value, dict, "a dict with 'file' and 'entry'")
    ]


def web_hits(value: Any) -> list[WebHit]:
    return [
        WebHit(
            title=_text_or_none(item, "title", place),
            url=_text_or_none(item, "url", place),
            snippet=_text(item, "snippet", place),
        )
        for place, item in _items(value, dict, "a dict with 'snippet'")
    ]


def _pair(value: Any, wanted: str) -> tuple[Any, Any]:
    if len(_expect(value, (list, tuple), "the answer", wanted)) != 2:
        raise WrongShape(f"the answer must be {wanted}, not {len(value)} values")
    return value[0], value[1]


def command_result(value: Any) -> tuple[str, int]:
    output, status = _pair(value, "(output, exit_status)")
    if _expect(status, (int,), "exit_status", "an integer") < 0:
        raise WrongShape(f"exit_status must not be negative: report signal {-status} as {128 - status}")
    return _expect(output, (str,), "output", "a string"), status


def connection_names(value: Any) -> list[str]:
    return [name for _, name in _items(value, str, "a connection's name")]


def verdict(value: Any) -> bool:
    return bool(_expect(value, (bool,), "the answer", "True or False"))


def message_list(value: Any) -> list[Message]:
    for place, item in _items(value, dict, "a message dict"):
        if _text(item, "role", place) not in ("system", "developer", "user", "assistant", "tool"):
            raise WrongShape(f"'role' of {place} must be system, user, assistant or tool")
        _expect(item.get("content"), (str, list, type(None)), f"'content' of {place}", "a string")
    return list(value)


def harness_result(value: Any) -> tuple[str, list[Message]]:
    content, messages = _pair(value, "(final_content, all_messages)")
    return _expect(content, (str,), "final_content", "a string"), message_list(messages)


@dataclass(frozen=True)
class Slot:
    name: str
    function: str
    parameters: tuple[str, ...]
    timeout_ms: int
    builtin: str
    check: Callable[[Any], Any]


MEMORY = Slot("memory", "search", ("agent_name", "query", "opts"), 3_000, "substring search", memory_hits)
WEB_SEARCH = Slot("web_search", "search", ("query", "opts"), 20_000, "DuckDuckGo answers", web_hits)
SANDBOX = Slot("sandbox", "run", ("program", "argv", "opts"), 300_000, "command sandbox", command_result)
MODEL_SELECT = Slot("model_select", "chain_for", ("agent",), 2_000, "static chain", connection_names)
HEARTBEAT_INTERVAL = Slot("heartbeat_interval", "allowed", ("project",), 1_000, "always allows", verdict)
COMPACTION = Slot(
    "compaction", "compact", ("messages", "model", "agent", "session_key"), 60_000, "model summary", message_list
)
HARNESS = Slot("harness", "run", ("agent", "messages", "opts"), 1_800_000, "agent loop", harness_result)

SLOTS = {
    slot.name: slot for slot in (MEMORY, WEB_SEARCH, SANDBOX, MODEL_SELECT, HEARTBEAT_INTERVAL, COMPACTION, HARNESS)
}


def slot_named(name: str) -> Slot:
    if name not in SLOTS:
        raise UsageError(f"There is no slot {name!r}.{suggest(name, SLOTS)} The slots are {', '.join(SLOTS)}.")
    return SLOTS[name]
