"""A numbered menu: what it lists, and what each key does to it."""

import asyncio
from collections.abc import Callable, Sequence

from prompt_toolkit.keys import Keys

from pepe.cli.console.keyboard import ESCAPE

# How long the keyboard must rest before a question takes keys: usually, and when the user is writing.
REST_SECONDS, WRITING_REST_SECONDS = 0.4, 1.0
_PAGE = 10
_MOVES: dict[str, int] = {
    **dict.fromkeys((Keys.Up, Keys.ControlP, Keys.BackTab), -1),
    **dict.fromkeys((Keys.Down, Keys.ControlN, Keys.Tab), 1),
    Keys.PageUp: -_PAGE,
    Keys.PageDown: _PAGE,
    Keys.Home: -(10**9),
    Keys.End: 10**9,
}


class Menu:
    """`rows` are the indexes of the labels that are listed, and `at` is the highlighted place among them."""

    def __init__(self, heading: str, labels: Sequence[str], at: int | None, escape: str) -> None:
        self.heading, self.labels, self.at, self.escape = heading, labels, at, escape
        self.rows: Sequence[int] = range(len(labels))
        self.filter = ""
        self.ready = True
        self.answer: asyncio.Future[int | None] = asyncio.get_running_loop().create_future()

    @property
    def hint(self) -> str:
        how = f"1-{len(self.labels)} or ↑↓ Enter" if len(self.labels) <= 9 else "↑↓ or a number, Enter"
        return f"Esc to {self.escape} · {how} · type to filter"

    def drawn(self) -> None:
        """The menu is on the screen."""

    def typing(self, pause: float) -> None:
        """A key is about to be handled, `pause` seconds after the one before it."""

    def takes(self, key: str) -> bool:
        """Whether the key goes to `press`, and not straight to the editor."""
        return self.ready and not self.answer.done()

    def press(self, key: str) -> str | None:
        """None if the menu used the key. Else it is the editor's, after the text that is returned."""
        if key == Keys.BracketedPaste:
            return ""
        if self._steer(key):
            return None
        if not self.filter and len(self.labels) <= 9 and (number := self._numbered(key)) is not None:
            self.close(number)
        elif key in (Keys.Backspace, Keys.ControlU):
            self._narrow(self.filter[:-1] if key == Keys.Backspace else "")
        elif len(key) == 1:
            self._narrow(self.filter + key)
        return None

    def close(self, answer: int | None) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)

    def _steer(self, key: str) -> bool:
        if key in _MOVES:
            self.at = max(0, min(len(self.rows) - 1, (-1 if self.at is None else self.at) + _MOVES[key]))
        elif key == ESCAPE:
            self.close(None)
        elif key == Keys.Enter and self.at is not None and self.rows:
            self.close(self.rows[self.at])
        else:
            return False
        return True

    def _numbered(self, text: str) -> int | None:
        number = int(text) if text.isascii() and text.isdigit() and len(text) < 10 else 0
        return number - 1 if 1 <= number <= len(self.labels) else None

    def _narrow(self, text: str) -> None:
        words, number = text.casefold().split(), self._numbered(text)
        folded = enumerate(map(str.casefold, self.labels))
        found = [row for row, label in folded if row != number and all(word in label for word in words)]
        self.filter, self.rows, self.at = text, found if number is None else [number, *found], 0


class Prompt(Menu):
    """A menu that the agent opens, maybe in the middle of a word. Keys that were meant for the draft go there.

    It takes keys only once the keyboard has rested. Since a writer also rests, beside a draft no single key answers:
    nothing is highlighted, a digit only highlights, and if more text follows the digit was text too.

    A digit that comes before the rest may be a quick answer or the start of some text, so it highlights, and what
    comes next decides.
    """

    def __init__(
        self,
        heading: str,
        labels: Sequence[str],
        escape: str,
        drafting: Callable[[], bool],
        changed: Callable[[], None],
    ) -> None:
        super().__init__(heading, labels, None, escape)
        self.ready = False
        self._drafting, self._changed = drafting, changed
        self._rest: asyncio.TimerHandle | None = None
        self._digit = ""
        self._typed = self._early = self._in_mid_flow = False
        self._keys: int | None = None  # since it was first drawn
        self.answer.add_done_callback(lambda _: self._restless())

    @property
    def hint(self) -> str:
        if not self.ready:
            return "Keys go to your draft until you pause" if self._drafting() else ""
        if self._early:
            return f"Enter answers {self._digit} · type on, and it goes to your draft"
        how = "or ↑↓, then Enter" if self._drafting() else "or ↑↓ Enter"
        return f"Esc to {self.escape} · 1-{len(self.labels)} {how} · Ctrl-C aborts the turn"

    def drawn(self) -> None:
        self._keys = self._keys or 0
        if (self._early or not self.ready) and not self._rest:
            seconds = WRITING_REST_SECONDS if self._typed or self._drafting() else REST_SECONDS
            self._rest = asyncio.get_running_loop().call_later(seconds, self._rested)

    def typing(self, pause: float) -> None:
        self._typed = True
        self._restless()
        if self._keys is not None:
            self._keys += 1
        if not self.ready:
            self._in_mid_flow = self._drafting() and pause < WRITING_REST_SECONDS

    def takes(self, key: str) -> bool:
        if self.ready or self.answer.done():
            return super().takes(key)
        return bool(self._keys) and self._numbered(key) is not None and (self._keys == 1 or not self._drafting())

    def press(self, key: str) -> str | None:
        if not self.ready:
            self.ready = self._early = True
            self.at, self._digit = self._numbered(key), key
            return None
        if self._early and key == Keys.Enter and self._in_mid_flow:
            # This may end a message as well as an answer, so it does neither, and the hint asks for another.
            self._in_mid_flow = False
            return None
        digit, early, self._digit, self._early = self._digit, self._early, "", False
        if (key == Keys.Enter or not early) and self._steer(key):
            return None
        if digit or (number := self._numbered(key)) is None:
            self.ready, self.at = False, None
            return digit
        if self._drafting():
            self.at, self._digit = number, key
        else:
            self.close(number)
        return None

    def _restless(self) -> None:
        if self._rest:
            self._rest.cancel()
            self._rest = None

    def _rested(self) -> None:
        if not self._early:
            self.ready, self.at = True, None if self._drafting() else 0
        elif not self._drafting():
            self.close(self.at)
        self._early = False
        self._changed()
