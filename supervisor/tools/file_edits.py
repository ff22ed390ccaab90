"""Replacing one piece of a text, and leaving every other character as it was."""

import difflib
import heapq
import re
from itertools import chain, repeat

from pepe.protocol.encoding import Encoding
from pepe.protocol.errors import ToolError

_LINE_END = re.compile(r"\r\n|\r|\n")
_WORD = re.compile(r"\w+")
_LINES_SEARCHED = 100_000
_LINE_COMPARED = 200
_QUOTED = 1000


def replace_once(stored: str, encoding: Encoding, old: str, new: str) -> tuple[str, int]:
    """The new text and the line of the change. `old` is matched against the text as `read_file` shows it."""
    shown, old, new = _with_lf(encoding.shown(stored)), _with_lf(old), new.replace("\r\n", "\n")
    if old == new:
        raise ToolError("old_string and new_string are the same, line ends aside.")
    found = _only_match(shown, old)
    # What the two have in common is only context, and keeps its own bytes.
    head = _common_length(old, new)
    tail = _common_length(old[head:][::-1], new[head:][::-1])
    start, end = _stored_index(stored, found + head), _stored_index(stored, found + len(old) - tail)
    first, *others = new[head : len(new) - tail].split("\n")
    nearby = _LINE_END.search(stored, start) or _LINE_END.search(stored)
    ends = chain(_LINE_END.findall(stored, start, end), repeat(nearby[0] if nearby else "\n"))
    inserted = first + "".join(next(ends) + line for line in others)
    return stored[:start] + inserted + stored[end:], _line_at(shown, found + head)


def _with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _common_length(one: str, other: str) -> int:
    differences = (at for at, (ours, theirs) in enumerate(zip(one, other, strict=False)) if ours != theirs)
    return next(differences, min(len(one), len(other)))


def _line_at(text: str, index: int) -> int:
    return text.count("\n", 0, index) + 1


def _stored_index(stored: str, index: int) -> int:
    """Where a position in the text with LF line ends lies in the stored one."""
    pair = stored.find("\r\n")
    while 0 <= pair < index:
        index += 1
        pair = stored.find("\r\n", pair + 2)
    return index


def _only_match(text: str, old: str) -> int:
    starts: list[int] = []
    while len(starts) < 5 and (start := text.find(old, starts[-1] + 1 if starts else 0)) >= 0:
        starts.append(start)
    if not starts:
        raise ToolError(f"old_string was not found. {_nearest(text, old)}")
    if len(starts) > 1:
        count = max(text.count(old), len(starts))
        lines = ", ".join(str(_line_at(text, start)) for start in starts) + (", …" if count > len(starts) else "")
        raise ToolError(
            f"old_string matches {count} times (lines {lines}). Add text around it, so that it matches once."
        )
    return starts[0]


def _nearest(text: str, old: str) -> str:
    lines, wanted = text.split("\n", _LINES_SEARCHED)[:_LINES_SEARCHED], old.strip("\n").split("\n")
    anchor = max(range(len(wanted)), key=lambda at: len(wanted[at].strip()))
    probe = wanted[anchor].strip()[:_LINE_COMPARED]
    words = set(_WORD.findall(probe.lower()))

    def shared_words(at: int) -> int:
        return len(words.intersection(_WORD.findall(lines[at][:_LINE_COMPARED].lower())))

    def likeness(at: int) -> float:
        return difflib.SequenceMatcher(None, probe.lower(), lines[at].strip()[:_LINE_COMPARED].lower()).ratio()

    # Counting words is cheap, and leaves only a few lines for the slow comparison.
    best = max(heapq.nlargest(50, range(len(lines)), key=shared_words), key=likeness)
    if likeness(best) < 0.5:
        return "Nothing in the file is like it: read the file again, and copy the text exactly."
    first = max(0, best - anchor)
    near = "\n".join(lines[first : first + len(wanted)])
    how = "differs only in whitespace" if near.split() == old.split() else "is the nearest"
    return f"This text, from line {first + 1}, {how}:\n{near[:_QUOTED]}"
