"""A command's output, kept within a fixed size however much is written."""

import codecs

from pepe.protocol import limits

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class Output:
    """Keeps the head and the tail. Bytes are decoded last, so a character that spans two reads stays whole."""

    def __init__(self, limit: int = limits.COMMAND_OUTPUT_BYTES) -> None:
        self._half = limit // 2
        self._head = bytearray()
        self._tail = bytearray()
        self._total = 0

    def add(self, data: bytes) -> None:
        self._total += len(data)
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: -self._half]

    def text(self) -> str:
        if self._total == len(self._head) + len(self._tail):
            return (self._head + self._tail).decode(errors="replace")
        # The pieces of a character on either side of the cut count as left out.
        head, used = codecs.utf_8_decode(self._head, "replace", False)
        tail = self._tail[:3].lstrip(_CONTINUATION_BYTES) + self._tail[3:]
        return f"{head}\n[… {self._total - used - len(tail)} bytes left out …]\n{tail.decode(errors='replace')}"
