"""What the detectors share: where a value can start and end, and the words that announce one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import regex

from pepe.supervisor.privacy.tables import headed_by
from pepe.supervisor.privacy.vault import Value

# Not within a word, a hash, a decimal, a version or a UUID.
START = r"(?<![A-Za-z0-9]|[0-9][.-])"
FRACTION = r"\.(?!0(?![0-9.]))[0-9]"
"""But for the `.0` that a spreadsheet's export gives a whole number."""
END = rf"(?![A-Za-z0-9]|-[0-9]|{FRACTION})"

_NEAR = 48
_NOT_DIGIT = regex.compile(r"[^0-9]")


@dataclass(frozen=True)
class Found:
    start: int
    end: int
    value: Value


Detector = Callable[[str], Iterator[Found]]


def scan(shape: regex.Pattern[str], text: str, accept: Callable[[regex.Match[str]], Found | None]) -> Iterator[Found]:
    """A candidate that fails hides none that starts within it. Shapes are short, so the cost stays linear."""
    position = 0
    while candidate := shape.search(text, position):
        found = accept(candidate)
        position = found.end if found else candidate.start() + 1
        if found:
            yield found


def digits_of(text: str) -> str:
    return _NOT_DIGIT.sub("", text)


def start_after(words: str) -> str:
    """`START`, or hard against one of the words that name a value, as in `CPF52998224725`."""
    return rf"(?:{START}|(?<=(?<![A-Za-z0-9])(?i:{words})))"


def announcer(words: str, text: str) -> Callable[[int], bool]:
    """Whether one of the words stands just before a position, or heads the column in which that starts a cell."""
    # In `homePhone` and `cpf_number` too.
    word = regex.compile(rf"(?:(?<!\p{{L}})|(?=\p{{Lu}}))(?i:{words})(?!\p{{Ll}})")
    headed = headed_by(word, text)

    def announced(position: int) -> bool:
        near = text[max(position - _NEAR, 0) : position]
        return bool(word.search(near) or headed(position))

    return announced
