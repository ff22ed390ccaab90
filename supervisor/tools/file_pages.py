"""One page of a text of any size, with a note on how to get the next."""

import re
from typing import TextIO

from pepe.protocol.errors import ToolError

_CHUNK = 256 * 1024
_NOTE_ROOM = 120
# Half of an address or a number on each of two pages could not be recognised, and so not masked.
_BETWEEN_VALUES = re.compile(r'.*(?:[,;"<>{}|\t]|(?<![0-9A-Z)]) (?=[^A-Z]))')
_GIVEN_UP = 200


def page(stream: TextIO, *, offset: int, column: int, lines: int | None, room: int) -> str:
    """At most `lines` lines from that line and column, in at most `room` characters, the note included."""
    text = _skip_columns(stream, _skip_lines(stream, offset), offset, column)
    text += stream.read(max(0, room + 1 - len(text)))
    wanted = text
    if lines is not None and lines <= text.count("\n"):
        wanted = text[: len(text) - len(text.split("\n", lines)[-1])]
    if wanted == text and len(text) <= room:
        return text
    wanted = wanted[: max(1, room - _NOTE_ROOM)]
    if whole := wanted[: wanted.rfind("\n") + 1]:
        following = offset + whole.count("\n")
        return f"{whole}[Lines {offset}-{following - 1} shown. For more, use offset={following}.]"
    if found := _BETWEEN_VALUES.match(wanted, max(len(wanted) - _GIVEN_UP, 0)):
        wanted = wanted[: found.end()]
    return f"{wanted}\n[Line {offset} goes on. For more, use offset={offset}, column={column + len(wanted)}.]"


def _skip_lines(stream: TextIO, offset: int) -> str:
    """Read up to the start of that line, and return what was read beyond."""
    line, last = 1, "\n"
    while chunk := stream.read(_CHUNK):
        ends, last = chunk.count("\n"), chunk[-1]
        if line + ends >= offset and (rest := chunk.split("\n", offset - line)[-1]):
            return rest
        line += ends
    if offset == 1:
        return ""
    total = line - (last == "\n")
    raise ToolError(f"offset={offset} is past the end: the file has {total} line{'' if total == 1 else 's'}.")


def _skip_columns(stream: TextIO, text: str, offset: int, column: int) -> str:
    left = column - 1
    while left:
        skipped, text = text[:left], text[left:] or stream.read(_CHUNK)
        if not text or "\n" in skipped:
            raise ToolError(f"column={column} is past the end of line {offset}.")
        left -= len(skipped)
    return text
