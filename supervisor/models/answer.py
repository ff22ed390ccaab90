"""One answer, put together from the frames of a stream."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pepe.protocol import limits
from pepe.protocol.messages import Message
from pepe.supervisor.models.calls import CallFragments
from pepe.supervisor.models.faults import Fault, Kind
from pepe.supervisor.models.history import PROVIDER
from pepe.supervisor.models.lenient import Object, as_count, as_object, as_objects, as_text, storable, whole
from pepe.supervisor.models.reply import Call
from pepe.supervisor.models.tokens import estimate_text

MAX_CHARACTERS = 4 * limits.MIB
MAX_CALLS = 256
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_RARE = frozenset({*_REASONING_FIELDS, "refusal", "reasoning_details", "extra_content", "tool_calls"})
_GROWING_DETAILS = ("text", "summary")
_AT_LIMIT = ("length", "max_tokens", "model_length")


@dataclass(frozen=True)
class Counts:
    """Tokens as the provider reported them. None is unknown."""

    input: int | None = None
    output: int | None = None
    cached: int = 0


class Answer:
    def __init__(self, on_text: Callable[[str], None]) -> None:
        self.finish_reason = ""
        self.counts = Counts()
        self.characters = 0
        self._on_text = on_text
        self._text: list[str] = []
        self._half = ""
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[tuple[Object, dict[str, list[str]]]] = []
        self._extra: Object = {}
        self._fragments = CallFragments()

    @property
    def truncated(self) -> bool:
        return self.finish_reason in _AT_LIMIT

    @property
    def estimated_tokens(self) -> int:
        """Of all that has come so far, reasoning and calls included."""
        text = "".join(self._text)
        return estimate_text(text) + (max(self.characters - len(text), 0) + 3) // 4

    def take(self, frame: Object) -> None:
        """Add a chunk of a stream, or a whole reply from a server that does not stream."""
        choices = frame.get("choices")
        if not (type(choices) is list and choices and type(choice := choices[0]) is dict):
            choice = next(iter(as_objects(choices)), {})
        groq = frame.get("x_groq")
        if usage := frame.get("usage") or choice.get("usage") or (groq and as_object(groq).get("usage")):
            self._take_usage(usage)
        if reason := choice.get("finish_reason"):
            self.finish_reason = as_text(reason).lower() or self.finish_reason
        if isinstance(delta := choice.get("delta"), dict):
            self._take_delta(delta)
        elif message := as_object(choice.get("message")):
            calls = [{**call, "index": index} for index, call in enumerate(as_objects(message.get("tool_calls")))]
            self._take_delta({**message, "tool_calls": calls})

    def close(self, origin: str) -> tuple[Message, str, tuple[Call, ...]]:
        """The message for history, its text and its calls. `origin` names the provider that may see the extras."""
        if self._half:
            self._show(whole(self._half))
        text = "".join(self._text)
        opened = [call for call in self._fragments.calls if not call.is_echo()]
        calls = tuple(call.close(at_limit=self.truncated and call is opened[-1]) for call in opened)
        message: Message = {"role": "assistant", "content": text}
        if calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for call in calls
            ]
        theirs = {
            call.id: {"id": source.provider_id, "extra_content": source.extra}
            for call, source in zip(calls, opened, strict=True)
        }
        if (fields := self._fields()) or theirs:
            try:
                message[PROVIDER] = storable({"origin": origin, "fields": fields, "calls": theirs})
            except ValueError as error:
                raise Fault(Kind.OUTAGE, f"the reply cannot be stored: {error}") from None
        return message, text, calls

    def _fields(self) -> Object:
        fields: Object = {name: "".join(pieces) for name, pieces in self._reasoning.items()}
        if self._details:
            fields["reasoning_details"] = [
                {**fixed, **{key: "".join(pieces) for key, pieces in growing.items()}}
                for fixed, growing in self._details
            ]
        if self._extra:
            fields["extra_content"] = self._extra
        return fields

    def _take_usage(self, reported: Any) -> None:
        if usage := as_object(reported):
            cached = as_object(usage.get("prompt_tokens_details")).get("cached_tokens")
            read, written, total = (as_count(usage.get(f"{name}_tokens")) for name in ("prompt", "completion", "total"))
            if read and total and total - read > (written or 0):
                written = total - read  # reasoning is billed as output, and some count it only in the total
            # No prompt has zero tokens: that is how some gateways say that they did not count.
            self.counts = Counts(
                read or self.counts.input,
                written or self.counts.output,
                as_count(cached or usage.get("prompt_cache_hit_tokens")) or self.counts.cached,
            )

    def _take_delta(self, delta: Object) -> None:
        content = delta.get("content")
        if isinstance(content, str) and _RARE.isdisjoint(delta):
            if content:
                self._take_text(content)
            return
        parts = (as_text(part.get("text")) for part in as_objects(content))
        if text := as_text(content) or "".join(parts) or as_text(delta.get("refusal")):
            self._take_text(text)
        for name in _REASONING_FIELDS:
            if isinstance(piece := delta.get(name), str):
                self._grow(len(piece))
                self._reasoning.setdefault(name, []).extend(filter(None, [piece]))
        for detail in as_objects(delta.get("reasoning_details")):
            self._take_detail(detail)
        if extra := as_object(delta.get("extra_content")):
            self._grow(len(json.dumps(extra)))
            self._extra.update(extra)
        for fragment in as_objects(delta.get("tool_calls")):
            self._grow(self._fragments.add(fragment))
            if len(self._fragments.calls) > MAX_CALLS:
                raise Fault(Kind.RUNAWAY, f"the reply holds more than {MAX_CALLS} tool calls")

    def _take_text(self, text: str) -> None:
        self._grow(len(text))
        if (text := self._half + text).isascii():
            self._show(text)
            return
        # The first half of a UTF-16 pair waits for the second.
        text, self._half = (text[:-1], text[-1]) if "\ud800" <= text[-1] <= "\udbff" else (text, "")
        if text:
            self._show(whole(text))

    def _show(self, text: str) -> None:
        self._text.append(text)
        self._on_text(text)

    def _take_detail(self, detail: Object) -> None:
        """Fragments of one block follow each other and share its index. An encrypted block comes whole."""
        last = self._details[-1][0] if self._details else None
        if last is None or "data" in last or any(last.get(key) != detail.get(key) for key in ("index", "type")):
            self._details.append(({key: detail[key] for key in ("index", "type") if key in detail}, {}))
            self._grow(len(json.dumps(self._details[-1][0])))
        fixed, growing = self._details[-1]
        for key, value in detail.items():
            if key in _GROWING_DETAILS and isinstance(value, str):
                self._grow(len(value))
                growing.setdefault(key, []).append(value)
            elif value not in (None, "", fixed.get(key)):
                self._grow(len(key) + len(json.dumps(value)))
                fixed[key] = value

    def _grow(self, characters: int) -> None:
        self.characters += characters
        if self.characters > MAX_CHARACTERS:
            raise Fault(Kind.RUNAWAY, f"the reply is over {MAX_CHARACTERS} characters", "Set max_tokens on it.")
