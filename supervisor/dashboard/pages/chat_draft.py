"""A reply as it streams. Finished blocks are rendered once, and only a bounded tail is rendered again."""

import os
import re
import threading

from markupsafe import Markup

from pepe.supervisor.dashboard.rendering import markdown
from pepe.supervisor.exports.masking import Mask

_LONGEST_BLOCK = 1500
_KEPT = 500
"""What a cut leaves in the tail, so that a secret which is still arriving stays in one piece."""
_FENCE = re.compile(r" {0,3}(`{3,20}(?=[^`]*$)|~{3,20})")


class Draft:
    """`entries` is how many the session had when it began: one more, and the store has the reply itself.

    A long block is cut in pieces, and a list in its items. The stored message, rendered whole, replaces them all.
    """

    def __init__(self, entries: int, text: str = "") -> None:
        self.id = os.urandom(4).hex()
        self.entries = entries
        self.pieces = [text]
        self._taken = 0
        self._open = self._fence = ""
        self._blocks: list[Markup] = []
        self._tail = Markup()
        self._lock = threading.Lock()

    def rendered(self, mask: Mask, first: int = 0) -> tuple[list[Markup], Markup]:
        """The finished blocks from this one on, and the tail. This blocks."""
        with self._lock:
            if fresh := self.pieces[self._taken :]:
                self._taken += len(fresh)
                self._settle(mask(self._open + "".join(fresh)))
                self._tail = self._html(mask(self._open, cut=True))
            return self._blocks[first:], self._tail

    def _settle(self, text: str) -> None:
        start, at, fence = 0, 0, self._fence
        while end := text.find("\n", at) + 1:
            line, at = text[at:end].rstrip(), end
            if found := _FENCE.match(line):
                closes = line.strip().startswith(fence) and not line.strip(f" {fence[:1]}")
                fence = found[1] if not fence else "" if closes else fence
            if not (line or fence) or (end - start > _LONGEST_BLOCK and len(text) - end > _KEPT):
                self._blocks.append(self._html(text[start:end]))
                start, self._fence = end, fence
        if len(text) - at > _LONGEST_BLOCK + _KEPT:
            end = text.rfind(" ", len(text) - 2 * _KEPT, len(text) - _KEPT) + 1 or len(text) - _KEPT
            self._blocks.append(self._html(text[start:end]))
            start, self._fence = end, fence
        self._open = text[start:]

    def _html(self, text: str) -> Markup:
        return markdown(f"{self._fence}\n{text}" if self._fence else text)
