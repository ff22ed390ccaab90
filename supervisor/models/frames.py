"""From the bytes of a reply to its JSON frames, whether the server streams or not."""

import codecs
import json
from collections.abc import Iterator, Sequence
from typing import Any

import pydantic_core

from pepe.protocol import limits
from pepe.supervisor.models.faults import Fault, Kind, fault_of
from pepe.supervisor.models.lenient import Object, as_objects
from pepe.supervisor.models.sse import EventParser, ServerEvent

_DECODER = json.JSONDecoder(strict=False)


class Frames:
    """Raises a Fault for a frame that reports an error. The first byte tells the format; Content-Type often lies."""

    def __init__(self, overflow_phrases: Sequence[str] = ()) -> None:
        self.done = False
        """The server has said that nothing but usage can follow."""
        self._overflow_phrases = overflow_phrases
        self._events = EventParser()
        self._first = b""
        self._whole = bytearray()

    def feed(self, chunk: bytes) -> Iterator[Object]:
        self._first = self._first or chunk.lstrip(b" \t\r\n" + codecs.BOM_UTF8)[:1]
        if self._first == b"<":
            raise Fault(Kind.REFUSED, "the reply is a web page", "Check its base_url, which often ends in /v1.")
        if self._first in (b"{", b"["):
            self._whole += chunk
        else:
            for event in self._events.feed(chunk):
                if (frame := _ordinary(event)) is None:
                    yield from self._frames_of(event)
                else:
                    yield frame
        if len(self._whole) + self._events.held > limits.MESSAGE_BYTES:
            raise Fault(Kind.RUNAWAY, f"one piece of the reply is over {limits.MESSAGE_BYTES // limits.MIB} MiB")

    def end(self) -> Iterator[Object]:
        if self._whole:
            for frame in self._frames_of(ServerEvent("", self._whole.decode("utf-8-sig", "replace"))):
                self.done = self.done or any("message" in choice for choice in as_objects(frame.get("choices")))
                yield frame
        for event in self._events.end():
            yield from self._frames_of(event)

    def _frames_of(self, event: ServerEvent) -> Iterator[Object]:
        if event.name == "error":
            raise fault_of(200, event.data, self._overflow_phrases)
        for value in self._values(event.data.strip()) if event.name != "ping" else ():
            for frame in as_objects(value if isinstance(value, list) else [value]):
                self._check(frame)
                yield frame

    def _values(self, data: str) -> Iterator[Any]:
        """Usually one. There are more when the server puts no blank line between its events."""
        position = 0
        while data.startswith(("{", "["), position):
            if data.startswith("[DONE]", position):
                self.done, position = True, position + len("[DONE]")
            else:
                try:
                    value, position = _DECODER.raw_decode(data, position)
                except (ValueError, RecursionError):
                    # To skip the frame would leave a hole in the answer.
                    raise Fault(Kind.OUTAGE, "the reply holds broken JSON") from None
                yield value
            while data[position : position + 1].isspace():
                position += 1

    def _check(self, frame: Object) -> None:
        if frame.get("error") or frame.get("object") == "error":
            raise fault_of(200, frame, self._overflow_phrases)
        for choice in as_objects(frame.get("choices")):
            if choice.get("error") or choice.get("finish_reason") in ("error", "network_error"):
                raise fault_of(200, choice.get("error") or "the reply ended in an error", self._overflow_phrases)


def _ordinary(event: ServerEvent) -> Object | None:
    """One object that reports no error, by a parser that is quicker and stricter. All else takes the long way."""
    name, data = event
    # Among escapes, only those from \u0060 to \u007f could spell the word.
    if name or not data.startswith("{") or "error" in data or "\\u006" in data or "\\u007" in data:
        return None
    try:
        value: Object = pydantic_core.from_json(data)
    except (ValueError, TypeError):
        return None
    return value
