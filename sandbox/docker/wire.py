"""What is said to the runner and what it may answer. Bytes in and out, with no I/O.

The engine frames each piece of the runner's stdout and stderr with its stream and length. Only our shells hold stderr.
Stdout is the command's to fill, so it ends with a random mark that the command cannot know.
"""

import re
import secrets
import struct
from collections.abc import Iterator
from pathlib import Path

from pepe.sandbox.command import KILLED, Command
from pepe.sandbox.output import Output

STDOUT, STDERR = 1, 2
PING = b"pepe_ping\n"

_HEADER = struct.Struct(">B3sI")
_FRAME_BYTES = 1 << 20
_ENDING = re.compile(rb"(?:status (\d{1,3})\n)?end\n")
_ENDING_BYTES = len(b"status 255\nend\n")
# These describe this machine. The image has its own programs and locales.
_IMAGE_DECIDES = ("PATH", "LANG", "LC_ALL", "LC_CTYPE")


class BrokenReply(Exception):
    """The stream ended or broke its format, so the container cannot be trusted with another command."""


class Frames:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        self._buffer += data
        while len(self._buffer) >= _HEADER.size:
            stream, padding, size = _HEADER.unpack_from(self._buffer)
            if stream not in (STDOUT, STDERR) or any(padding) or size > _FRAME_BYTES:
                raise BrokenReply("a frame is malformed")
            end = _HEADER.size + size
            if len(self._buffer) < end:
                return
            payload = bytes(self._buffer[_HEADER.size : end])
            del self._buffer[:end]
            yield stream, payload


class Exchange:
    """One command: its request, and its reply as that arrives."""

    def __init__(self, command: Command, folder: Path) -> None:
        self.mark = secrets.token_hex(16).encode()
        variables = [f"{name}={value}" for name, value in command.env.items() if name not in _IMAGE_DECIDES]
        words = " ".join(map(_quote, (str(folder), *variables, "--", command.program, *command.argv)))
        self.request = b"pepe_run %s %s\n" % (self.mark, words.encode(errors="surrogateescape"))
        self._output = Output()
        self._held = b""
        self._ending = b""

    def receive(self, stream: int, payload: bytes) -> None:
        if stream == STDOUT:
            data = self._held + payload
            self._output.add(data[: -len(self.mark)])
            self._held = data[-len(self.mark) :]
        else:
            self._ending += payload
            over = self._ending.endswith(b"end\n")
            if len(self._ending) > _ENDING_BYTES or (over and not _ENDING.fullmatch(self._ending)):
                raise BrokenReply("the runner's ending is malformed")

    @property
    def status(self) -> int | None:
        """None until both streams have ended: the engine keeps no order between them."""
        ending = _ENDING.fullmatch(self._ending)
        if not ending or self._held != self.mark:
            return None
        return int(ending[1] or KILLED)  # there is none if the command killed the shell that waited for it

    def finish(self) -> str:
        """The output, or as much as came."""
        if self._held != self.mark:
            self._output.add(self._held)
        return self._output.text()


def _quote(word: str) -> str:
    """One shell word on one line, in which nothing is expanded."""
    return "'" + word.replace("'", "'\\''").replace("\n", "'\"$pepe_newline\"'") + "'"
