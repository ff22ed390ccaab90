"""History in the form that a strict provider takes. The stored messages are never changed."""

import hashlib
import itertools
import json
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any

from pepe.protocol.messages import INTERRUPTED, Message, text_of
from pepe.protocol.text import clip, reminder
from pepe.supervisor.models.dialect import Dialect
from pepe.supervisor.models.lenient import Object, as_object, as_objects, as_text

PROVIDER = "_provider"
"""On an assistant message: its `origin`, and the `fields` and `calls` that go back to that provider alone."""

_AFTER_RESULTS = "I have the results."
_OPENING = "Continue."
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_STRICT = json.JSONDecoder(parse_constant=int)  # int() refuses NaN and Infinity


def on_the_wire(messages: Sequence[Message], origin: str, dialect: Dialect) -> list[Message]:
    """One system message, then user and assistant by turns, with each call followed by its result.

    A longer history starts with the same messages as a shorter one, so the provider's prompt cache holds.
    """
    start = next((at for at, message in enumerate(messages) if not _is_system(message)), len(messages))
    system = "\n\n".join(filter(None, map(text_of, messages[:start])))
    writer = _Writer(origin, dialect)
    if not dialect.needs_reasoning:
        writer.messages = _plain_start(messages[start:])
    for assistant, rest in _exchanges(messages[start + len(writer.messages) :]):
        if assistant:
            writer.add_assistant(assistant, [message for message in rest if message.get("role") == "tool"])
        for message in rest:
            if message.get("role") != "tool":
                writer.add_user(_user_content(message))
    return [{"role": "system", "content": system}, *writer.messages] if system else writer.messages


def _plain_start(messages: Sequence[Message]) -> list[Message]:
    """The first messages, while they are text from the user and the assistant by turns, which needs no mending."""
    plain = []
    for message, role in zip(messages, itertools.cycle(("user", "assistant"))):
        text = message.get("content")
        if message.get("role") != role or type(text) is not str or not text or text.isspace():
            break
        if "tool_calls" in message or PROVIDER in message:
            break
        plain.append({"role": role, "content": text})
    return plain


def _is_system(message: Message) -> bool:
    return message.get("role") in ("system", "developer")


def _exchanges(messages: Sequence[Message]) -> Iterator[tuple[Message | None, list[Message]]]:
    """Each assistant message with all that follows it up to the next. Ids are compared only within one of these."""
    assistant: Message | None = None
    rest: list[Message] = []
    for message in messages:
        if message.get("role") != "assistant":
            rest.append(message)
        elif text_of(message).strip() or as_objects(message.get("tool_calls")):
            yield assistant, rest
            assistant, rest = message, []
    yield assistant, rest


def _user_content(message: Message) -> str | list[Object]:
    parts = as_objects(message.get("content"))
    if not _is_system(message) and any(part.get("type") != "text" for part in parts):
        return [{key: part[key] for key in ("type", as_text(part.get("type"))) if key in part} for part in parts]
    text = text_of(message)
    if not text.strip():
        return ""
    return reminder(text) if _is_system(message) else text


class _Writer:
    def __init__(self, origin: str, dialect: Dialect) -> None:
        self.messages: list[Message] = []
        self._origin = origin
        self._dialect = dialect
        self._ids: set[str] = set()

    def add_user(self, content: str | list[Object]) -> None:
        if not content:
            return
        if self._last_role() == "tool":
            self._append_assistant({"role": "assistant", "content": _AFTER_RESULTS})
        if self._last_role() == "user":
            content = _joined(self.messages.pop()["content"], content)
        self.messages.append({"role": "user", "content": content})

    def add_assistant(self, message: Message, results: Sequence[Message]) -> None:
        extras = as_object(message.get(PROVIDER))
        if extras.get("origin") != self._origin:
            extras = {}
        text = text_of(message) if text_of(message).strip() else ""
        if not self.messages:
            self.add_user(_OPENING)
        if self._last_role() == "assistant":
            text = "\n\n".join(filter(None, (self.messages.pop()["content"], text)))
        written: Message = {"role": "assistant", "content": text}
        if self._dialect.takes_reasoning:
            written = {**as_object(extras.get("fields")), **written}
        self._append_assistant(written)
        outputs: defaultdict[str, deque[str]] = defaultdict(deque)
        for result in results:
            outputs[str(result.get("tool_call_id"))].append(text_of(result) or "(no output)")
        for call in as_objects(message.get("tool_calls")):
            stored_id = str(call.get("id"))
            sent = self._call(call, as_object(as_object(extras.get("calls")).get(stored_id)))
            written.setdefault("tool_calls", []).append(sent)
            output = outputs[stored_id].popleft() if outputs[stored_id] else INTERRUPTED
            self.messages.append({"role": "tool", "tool_call_id": sent["id"], "content": output})
        if self._dialect.needs_signatures and "tool_calls" in written:
            written["tool_calls"][0].setdefault("extra_content", _NO_SIGNATURE)

    def _last_role(self) -> str | None:
        return self.messages[-1]["role"] if self.messages else None

    def _append_assistant(self, message: Message) -> None:
        if self._dialect.needs_reasoning and not message.get("reasoning_content"):
            message["reasoning_content"] = " "
        self.messages.append(message)

    def _call(self, call: Object, theirs: Object) -> Object:
        function = as_object(call.get("function"))
        name = re.sub(r"[^A-Za-z0-9_-]", "_", as_text(function.get("name"))[:64]) or "unnamed"
        sent = {
            "id": self._claim_id(as_text(theirs.get("id")), as_text(call.get("id"))),
            "type": "function",
            "function": {"name": name, "arguments": _object_text(function.get("arguments"))},
        }
        if theirs.get("extra_content") and self._dialect.takes_reasoning:
            sent["extra_content"] = theirs["extra_content"]
        return sent

    def _claim_id(self, theirs: str, ours: str) -> str:
        """The provider's own id, else the stored one, else one made from the call's place in the history."""
        short = self._dialect.short_ids
        fitting = (
            theirs if not short or _SHORT_ID.fullmatch(theirs) else "",
            ours if (_SHORT_ID if short else _PORTABLE_ID).fullmatch(ours) else "",
        )
        chosen = next((candidate for candidate in fitting if candidate and candidate not in self._ids), "")
        while not chosen or chosen in self._ids:
            chosen = hashlib.sha256(f"{len(self._ids)} {chosen}".encode()).hexdigest()[:9]
        self._ids.add(chosen)
        return chosen


def _joined(first: str | list[Object], second: str | list[Object]) -> str | list[Object]:
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    sides = ([{"type": "text", "text": side}] if isinstance(side, str) else side for side in (first, second))
    return [part for side in sides for part in side]


def _object_text(arguments: Any) -> str:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, default=str)
    if text.strip() in ("", "null"):
        return "{}"
    try:
        if isinstance(_STRICT.decode(text), dict):
            return text
    except (ValueError, RecursionError):
        pass
    return unreadable(text)


def unreadable(arguments: str) -> str:
    """What stands in history for arguments that are not a JSON object."""
    return json.dumps({"unreadable": clip(arguments, 300)}, ensure_ascii=False)
