"""What a write or an edit changed, as a unified diff. Its size and the work for it are bounded. This blocks."""

import difflib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pepe.protocol.encoding import decode, sniff
from pepe.protocol.events import FileChanged
from pepe.protocol.text import one_line

MOST_LINES = 400
MOST_CHARACTERS = 20_000
LONGEST_LINE = 1000

_CONTEXT = 3
_MOST_MATCHED = 50_000
_COMPARISONS = 500_000

Span = tuple[int, int, int, int]


@dataclass(frozen=True)
class Change:
    """`before` is empty for a new file."""

    path: str
    before: bytes
    after: bytes

    def event(self, mask: Callable[[str], str]) -> FileChanged:
        # Masked first: a secret is no longer recognised once it is cut short, or has a sign before each line.
        before = mask(decode(self.before)) if sniff(self.before) else ""
        return compared(self.path, before, mask(decode(self.after)))


class _Matcher(difflib.SequenceMatcher[str]):
    """difflib can take cubic time. Once its allowance is spent, this one calls the rest replaced."""

    b2j: dict[str, list[int]]
    a: Sequence[str]
    _allowance = _COMPARISONS

    def find_longest_match(self, alo: int = 0, ahi: Any = None, blo: int = 0, bhi: Any = None) -> difflib.Match:
        if self._allowance > 0:
            self._allowance -= sum(1 + len(self.b2j.get(line, ())) for line in self.a[alo:ahi])
        return super().find_longest_match(alo, ahi, blo, bhi) if self._allowance > 0 else difflib.Match(alo, blo, 0)


def compared(path: str, before: str, after: str) -> FileChanged:
    old, new = _lines(before), _lines(after)
    spans = _differences(old, new)
    kept: list[str] = []
    size, truncated = 0, False
    for line in _unified(one_line(path, LONGEST_LINE - 10), old, new, spans):
        if len(line) > LONGEST_LINE:
            line, truncated = line[: LONGEST_LINE - 2] + "…\n", True
        if len(kept) == MOST_LINES or (size := size + len(line)) > MOST_CHARACTERS:
            truncated = True
            break
        kept.append(line)
    added, removed = sum(end - start for _, _, start, end in spans), sum(end - start for start, end, _, _ in spans)
    return FileChanged(path, "".join(kept), added, removed, truncated)


def signed(old: Sequence[str], new: Sequence[str]) -> list[str]:
    """Every line of both, after a `-`, a `+` or a space."""
    return list(_signed(old, new, _differences(old, new), 0, len(old)))


def _lines(text: str) -> list[str]:
    """Only a newline ends one, as for `patch`."""
    *ended, last = text.split("\n")
    return [f"{line}\n" for line in ended] + [last] * bool(last)


def _differences(old: Sequence[str], new: Sequence[str]) -> list[Span]:
    """The start and the end of each in the old lines, and then in the new."""
    most = min(len(old), len(new))
    head = next((at for at in range(most) if old[at] != new[at]), most)
    tail = next((at for at in range(most - head) if old[-1 - at] != new[-1 - at]), most - head)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(old), len(new)) > _MOST_MATCHED:
        return [(head, head + len(old), head, head + len(new))]
    codes = _Matcher(None, old, new).get_opcodes()
    return [(head + a, head + b, head + c, head + d) for kind, a, b, c, d in codes if kind != "equal"]


def _signed(old: Sequence[str], new: Sequence[str], spans: Sequence[Span], start: int, end: int) -> Iterator[str]:
    for old_start, old_end, new_start, new_end in spans:
        yield from (f" {line}" for line in old[start:old_start])
        yield from (f"-{line}" for line in old[old_start:old_end])
        yield from (f"+{line}" for line in new[new_start:new_end])
        start = old_end
    yield from (f" {line}" for line in old[start:end])


def _unified(path: str, old: Sequence[str], new: Sequence[str], spans: Sequence[Span]) -> Iterator[str]:
    hunks: list[list[Span]] = []
    for span in spans:
        if hunks and span[0] - hunks[-1][-1][1] <= 2 * _CONTEXT:
            hunks[-1].append(span)
        else:
            hunks.append([span])
    if hunks:
        yield from (f"--- {path}\n", f"+++ {path}\n")
    for hunk in hunks:
        above, below = min(_CONTEXT, hunk[0][0]), min(_CONTEXT, len(old) - hunk[-1][1])
        start, end = hunk[0][0] - above, hunk[-1][1] + below
        yield f"@@ -{_range(start, end)} +{_range(hunk[0][2] - above, hunk[-1][3] + below)} @@\n"
        for line in _signed(old, new, hunk, start, end):
            yield from (line,) if line.endswith("\n") else (f"{line}\n", "\\ No newline at end of file\n")


def _range(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"
