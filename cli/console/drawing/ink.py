"""From anyone's text to lines for a terminal. The only escape sequences in them are the styles that `paint` adds."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache

from rich.cells import chop_cells
from rich.color import ColorSystem
from rich.console import Console
from rich.text import Text

from pepe.protocol.text import printable

# The terminal's own palette, less what a light or a dark background swallows: yellow, blue, white and black.
FAINT = "dim"
STRONG = "bold"
ACCENT = "cyan"
GOOD = "green"
BAD = "red"
WARNING = "magenta"

NARROWEST = 8

_DIRECTIONAL = re.compile("[\u061c\u200e\u200f\u2028\u2029]")
_NOT_PLAIN = re.compile("[^\t\n -~]")
# Letters and marks by their category, which draw nothing.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


def clean(text: str) -> str:
    return _DIRECTIONAL.sub(lambda found: ascii(found[0])[1:-1], printable(text))


def exact(text: str) -> str:
    """For what a person approves: every character that would not be seen is spelt out."""

    def spelt(found: re.Match[str]) -> str:
        unseen = unicodedata.category(found[0])[0] in "CZ" or _BLANK.match(found[0])
        return ascii(found[0])[1:-1] if unseen else found[0]

    return _NOT_PLAIN.sub(spelt, text)


def styled(text: str, style: str = "") -> Text:
    return Text().append(clean(text), style or None)


def wrapped(text: Text, width: int) -> list[Text]:
    """Broken between words, for prose."""
    lines = list(text.wrap(_console(), max(width, NARROWEST), overflow="fold", tab_size=4))
    for line in lines:
        line.rstrip()
    return lines


def folded(line: Text, width: int) -> list[Text]:
    """Broken at the edge, with every space kept."""
    line = line.copy()
    line.expand_tabs(4)
    if line.cell_len <= width:
        return [line]
    ends = [0]
    for piece in chop_cells(line.plain, max(width, NARROWEST)):
        ends.append(ends[-1] + len(piece))
    return list(line.divide(ends[1:-1]))


def cut(line: Text, width: int) -> Text:
    line = line[: width * 4] if len(line) > width * 4 else line.copy()
    line.expand_tabs(4)
    line.truncate(max(width, NARROWEST), overflow="ellipsis")
    return line


def hanging(first: Text, text: Text, width: int, rest: Text | None = None) -> Iterator[Text]:
    """Prose after a marker, with its further lines set in as far."""
    rest = Text(" " * first.cell_len) if rest is None else rest
    for at, line in enumerate(wrapped(text, width - first.cell_len)):
        yield (rest if at else first) + line


def paint(line: Text, colour: bool) -> str:
    # Cleaned again, so that safety does not rest on every caller.
    if not colour:
        return clean(line.plain)
    return "".join(
        style.render(clean(text), color_system=ColorSystem.STANDARD) if style else clean(text)
        for text, style, _ in line.render(_console())
    )


@cache
def _console() -> Console:
    """Only for rich to look styles up in."""
    return Console(color_system=None, width=80, height=25)
