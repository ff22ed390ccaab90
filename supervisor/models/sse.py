"""Server-sent events: bytes in, events out."""

import codecs
from typing import NamedTuple


class ServerEvent(NamedTuple):
    name: str
    data: str


class EventParser:
    """Splits bytes before it decodes them, since JSON may hold characters that `str` takes for line ends."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()
        self._name = b""
        self._after_cr = False

    @property
    def held(self) -> int:
        """The bytes of an unfinished event."""
        return len(self._line) + len(self._data)

    def feed(self, chunk: bytes) -> list[ServerEvent]:
        if not chunk:
            return []
        if (plain := self._plain(chunk)) is not None:
            return plain
        lines = chunk.removeprefix(b"\n" if self._after_cr else b"").splitlines(keepends=True)
        self._after_cr = chunk.endswith(b"\r")
        events: list[ServerEvent] = []
        for line in lines:
            self._line += line
            if line.endswith((b"\n", b"\r")):
                events += self._end_line()
        return events

    def end(self) -> list[ServerEvent]:
        """The last event, for servers that leave out the blank line after it."""
        return [*self._end_line(), *self._end_event()]

    def _plain(self, chunk: bytes) -> list[ServerEvent] | None:
        """Nearly every chunk is whole events of one data line each, which need no look at their lines."""
        if self._line or self._data or self._name or b"\r" in chunk or not chunk.startswith(b"data: "):
            return None
        data = chunk[6:-2].decode(errors="replace").split("\n\ndata: ")
        if not chunk.endswith(b"\n\n") or chunk.count(b"\n") != 2 * len(data):
            return None
        self._after_cr = False
        return [ServerEvent("", text) for text in data]

    def _end_line(self) -> list[ServerEvent]:
        line = bytes(self._line).rstrip(b"\r\n").removeprefix(codecs.BOM_UTF8)
        self._line.clear()
        if not line:
            return self._end_event()
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"event":
            self._name = value
        elif field == b"data":
            self._data += value + b"\n"
        elif field == b"error":  # llama.cpp's own field
            self._name = field
            self._data += value + b"\n"
        return []

    def _end_event(self) -> list[ServerEvent]:
        name, data = self._name, self._data
        self._name, self._data = b"", bytearray()
        return [ServerEvent(name.decode(errors="replace"), data[:-1].decode(errors="replace"))] if data else []
