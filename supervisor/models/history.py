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


class Wording:
    """Words the requests of one conversation. Of a history that has only grown, it reads only the end again.

    Its messages must not be changed in place from one request to the next.
    """

    def __init__(self) -> None:
        self._read: list[Message] = []
        self._writer: _Writer | None = None
        """As it stood before the last message of `_read`, which opens an exchange."""

    def on_the_wire(self, messages: Sequence[Message], origin: str, dialect: Dialect) -> list[Message]:
        """One system message, then user and assistant by turns, with each call followed by its result.

        A longer history starts with the same messages as a shorter one, so the provider's prompt cache holds.
        """
        start = next((at for at, message in enumerate(messages) if not _is_system(message)), len(messages))
        system, said = "\n\n".join(filter(None, map(text_of, messages[:start]))), list(messages[start:])
        last = next((at for at in reversed(range(len(said))) if _opens_exchange(said[at])), 0)
        writer = self._up_to(last, said, origin, dialect).copy()
        writer.add(said[last:])
        return [{"role": "system", "content": system}, *writer.messages] if system else writer.messages

    def _up_to(self, last: int, said: list[Message], origin: str, dialect: Dialect) -> "_Writer":
        writer, known, self._writer = self._writer, len(self._read) - 1, None
        if not (writer and known > 0 and writer.is_for(origin, dialect) and said[: known + 1] == self._read):
            writer = _Writer(origin, dialect)
            writer.messages = [] if dialect.needs_reasoning else _plain_start(said[:last])
            known = len(writer.messages)
        writer.add(said[known:last])
        self._writer, self._read = writer, said[: last + 1]
        return writer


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


def _opens_exchange(message: Message) -> bool:
    """An assistant's message with nothing in it is left out."""
    return message.get("role") == "assistant" and bool(
        text_of(message).strip() or as_objects(message.get("tool_calls"))
    )


def _exchanges(messages: Sequence[Message]) -> Iterator[tuple[Message | None, list[Message]]]:
    """Each assistant message with all that follows it up to the next. Ids are compared only within one of these."""
    assistant: Message | None = None
    rest: list[Message] = []
    for message in messages:
        if message.get("role") != "assistant":
            rest.append(message)
        elif _opens_exchange(message):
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

    def is_for(self, origin: str, dialect: Dialect) -> bool:
        return (origin, dialect) == (self._origin, self._dialect)

    def copy(self) -> "_Writer":
        """The two share their messages, which are replaced but never changed once they are written."""
        other = _Writer(self._origin, self._dialect)
        other.messages, other._ids = self.messages.copy(), self._ids.copy()
        return other

    def add(self, messages: Sequence[Message]) -> None:
        for assistant, rest in _exchanges(messages):
            if assistant:
                self.add_assistant(assistant, [message for message in rest if message.get("role") == "tool"])
            for message in rest:
                if message.get("role") != "tool":
                    self.add_user(_user_content(message))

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
