"""A reply as it streams. How it was cut into pieces makes no difference to its lines."""

from collections.abc import Callable

from rich.text import Text

from pepe.cli.console.drawing.blocks import Blocks
from pepe.cli.console.drawing.ink import folded, styled

_LONGEST_DRAFTED = 4000
# A line of only these could still become a list, a rule, a fence or a table, and would flicker meanwhile.
_UNDECIDED = " \t-=`~*_#>|:+"


class MarkdownStream:
    def __init__(self, width: Callable[[], int], colour: bool) -> None:
        self._width = width
        self._blocks = Blocks(width(), colour)
        self._pieces: list[str] = []
        self._end = ""

    def feed(self, text: str) -> list[Text]:
        """The lines that this piece makes final."""
        *ended, rest = text.split("\n")
        if ended:
            self._blocks.width = self._width()
            ended[0] = "".join([*self._pieces, ended[0]])
            self._pieces, self._end = [], ""
        for line in ended:
            self._blocks.read(line.removesuffix("\r"))
        self._pieces.append(rest)
        self._end = (self._end + rest)[-_LONGEST_DRAFTED:]
        return self._taken()

    def skip(self, text: str) -> None:
        """Pass over the start of a reply, so that the rest is still read in its context."""
        self._blocks.skipping = True
        self.feed(text)
        self._blocks.skipping = False

    def close(self) -> list[Text]:
        lines = self.feed("\n") if self._end else []
        self._blocks.close()
        return lines + self._taken()

    def tail(self, max_lines: int) -> list[Text]:
        """The last rows of what is not final, at a cost that the reply's length does not change."""
        draft, end = self._blocks.draft(max_lines), self._end.removesuffix("\r")
        draft.width = width = self._width()
        whole = len(self._end) < _LONGEST_DRAFTED
        if whole and end.strip(_UNDECIDED):
            draft.read(end)
        draft.close()
        lines = draft.drawn if whole else [styled(end)]
        return [row for line in lines[-max_lines:] for row in folded(line, width)][-max_lines:]

    def _taken(self) -> list[Text]:
        lines, self._blocks.drawn = self._blocks.drawn, []
        return lines
