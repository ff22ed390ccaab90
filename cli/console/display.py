"""The terminal: finished lines go to its scrollback, and the live region is drawn again below them."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TextIO

from prompt_toolkit.application import Application
from prompt_toolkit.data_structures import Size
from prompt_toolkit.output.vt100 import Vt100_Output

# A terminal that knows these shows all that lies between them at once. The others ignore them.
_BEGIN_FRAME, _END_FRAME = "\x1b[?2026h", "\x1b[?2026l"
_REWRAPPING_TERMS = ("tmux", "screen", "alacritty", "foot", "wezterm", "xterm-kitty", "xterm-ghostty")
_REWRAPPING_MARKS = ("TERM_PROGRAM", "VTE_VERSION", "KONSOLE_VERSION", "WT_SESSION", "LC_TERMINAL")


class Display(Vt100_Output):
    """Erasing the region, printing and drawing it again are one write, so nothing flickers."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__(stream, self._measure, os.environ.get("TERM"), enable_bell=False, enable_cpr=False)
        self.drawing = False
        self._finished: list[str] = []
        self._columns = self._height = 0

    def add(self, lines: str) -> None:
        """Lines for the scrollback, with no control sequences but our styles."""
        self._finished.append(lines + "\n")

    def begin_frame(self, app: Application[Any], arrange: Callable[[Size], int]) -> None:
        """`arrange` gives the region's height. Left alone, prompt-toolkit would never let it shrink."""
        self.drawing = True
        self.write_raw(_BEGIN_FRAME)
        size = self.get_size()
        columns, height = size.columns, arrange(size)
        if columns < self._columns and _rewraps():
            self.cursor_up(_rows_gained(app, columns))
        if self._finished or columns != self._columns or height < self._height:
            app.renderer.erase()
            self._write_finished()
        self._columns, self._height = columns, height

    def end_frame(self) -> None:
        self.drawing = False
        self.write_raw(_END_FRAME)
        self.flush()

    def release(self) -> None:
        """For when there is no live region: print what is left, and leave the terminal's modes as they were."""
        self.drawing = False
        self.disable_bracketed_paste()
        self.enable_autowrap()
        self.show_cursor()
        self._write_finished()
        self.end_frame()

    def disable_bracketed_paste(self) -> None:
        # Erasing would switch it off for a moment, in which a paste would arrive as keys.
        if not self.drawing:
            super().disable_bracketed_paste()

    def erase_down(self) -> None:
        # From the second column, since tmux copies a screen that is erased from its corner into the scrollback.
        self.write_raw("\x1b[C\x1b[J\r\x1b[K")

    def flush(self) -> None:
        if not self.drawing:
            with suppress(OSError):  # the window was closed, which the keyboard notices too
                super().flush()

    def _write_finished(self) -> None:
        self.write_raw("".join(self._finished))
        self._finished.clear()

    def _measure(self) -> Size:
        try:
            columns, rows = os.get_terminal_size(self.fileno())
        except OSError:
            columns = rows = 0
        return Size(rows=rows or 24, columns=columns or 80)


def _rewraps() -> bool:
    """In doubt no: a wrong no leaves a stale line behind, and a wrong yes would erase a finished one."""
    return os.environ.get("TERM", "").startswith(_REWRAPPING_TERMS) or any(map(os.environ.get, _REWRAPPING_MARKS))


def _rows_gained(app: Application[Any], columns: int) -> int:
    """How many more rows lie between the region's top and the cursor, now that the terminal has wrapped its lines."""
    if not (screen := app.renderer.last_rendered_screen):
        return 0
    cursor = screen.get_cursor_position(app.layout.current_window)
    ends = (
        max((at for at, cell in screen.data_buffer[row].items() if cell.char != " "), default=0)
        for row in range(cursor.y)
    )
    return sum(end // columns for end in (*ends, cursor.x))
