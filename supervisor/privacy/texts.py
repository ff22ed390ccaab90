"""Every text of a message, and whose it is."""

import json
from collections.abc import Callable
from enum import StrEnum
from typing import Any

from pepe.protocol.messages import NOTE, Message

_NOT_TEXT = ("type", "data", "file_data")


class Kind(StrEnum):
    """A token is ours only in what a model or Pepe wrote."""

    OUTSIDE = "outside"
    OURS = "ours"
    ARGUMENTS = "arguments"


Text = tuple[Kind, str]
Change = Callable[[Kind, str], str]


def texts_of(message: Message) -> list[Text]:
    texts: list[Text] = []

    def collect(kind: Kind, text: str) -> str:
        texts.append((kind, text))
        return text

    rewritten(message, collect)
    return texts


def rewritten(message: Message, change: Change) -> Message:
    """A copy with each of its texts changed: its content or the parts of that, and its calls' arguments."""
    kind = Kind.OURS if message.get("role") == "assistant" or message.get(NOTE) else Kind.OUTSIDE
    copy, content = dict(message), message.get("content")
    if content:
        copy["content"] = change(kind, content) if isinstance(content, str) else _part(content, kind, change)
    if isinstance(calls := message.get("tool_calls"), list):
        copy["tool_calls"] = [_call(call, change) for call in calls]
    return copy


def _part(value: Any, kind: Kind, change: Change, key: str = "") -> Any:
    if isinstance(value, list):
        return [_part(item, kind, change) for item in value]
    if isinstance(value, dict):
        return {name: _part(item, kind, change, name) for name, item in value.items()}
    if not isinstance(value, str) or key in _NOT_TEXT or (key in ("url", "image_url") and value.startswith("data:")):
        return value
    return change(kind, value)


def _call(call: Any, change: Change) -> Any:
    if not (isinstance(call, dict) and isinstance(function := call.get("function"), dict)):
        return call
    arguments = function.get("arguments")
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, default=str)
    return {**call, "function": {**function, "arguments": change(Kind.ARGUMENTS, text)}}
