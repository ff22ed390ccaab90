"""The live region, from the top: the reply's unfinished end, a menu or the activity, the queue, editor and status."""

import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from prompt_toolkit.data_structures import Size
from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples, to_formatted_text
from prompt_toolkit.layout import AnyContainer, ConditionalContainer, Dimension, HSplit, Layout, VerticalAlign, Window
from prompt_toolkit.layout.controls import BufferControl, FormattedTextControl
from prompt_toolkit.layout.processors import (
    HighlightIncrementalSearchProcessor,
    HighlightSelectionProcessor,
    TabsProcessor,
)
from prompt_toolkit.widgets import SearchToolbar

from pepe.cli.console import rows
from pepe.cli.console.rows import Row

if TYPE_CHECKING:
    from pepe.cli.console.live import LiveConsole

_LIST_ROWS, _COMPLETION_ROWS = 16, 8
_SHELL = re.compile("!!?")
_SHELL_HINTS = {
    "!": "Enter runs this in the sandbox, and the agent sees the output",
    "!!": "Enter runs this in the sandbox, and the agent does not see the output",
}


class Region:
    def __init__(self, console: "LiveConsole") -> None:
        self._console = console
        self._above: list[Row] = []
        self._below: list[Row] = []
        self._editor_rows = 1
        self._busy_since: float | None = None
        search = SearchToolbar(backward_search_prompt="Search the history: ", forward_search_prompt="Search onward: ")
        control = BufferControl(
            console.editor.buffer,
            search_buffer_control=search.control,
            preview_search=True,
            include_default_input_processors=False,
            input_processors=[
                HighlightIncrementalSearchProcessor(),
                HighlightSelectionProcessor(),
                TabsProcessor(char1=" ", char2=" "),
            ],
        )
        self._editor = Window(
            control,
            height=lambda: Dimension.exact(self._editor_rows),
            wrap_lines=True,
            get_line_prefix=self._prefix,
            always_hide_cursor=Condition(lambda: console.choosing),
        )
        parts: list[AnyContainer] = [
            _window(lambda: self._above),
            _rule(),
            self._editor,
            _rule(),
            search,
            ConditionalContainer(_window(lambda: self._below), ~is_searching),
        ]
        self.layout = Layout(HSplit(parts, align=VerticalAlign.TOP, window_too_small=self._editor), self._editor)

    def arrange(self, size: Size) -> int:
        """Share out the next frame's rows, and count them. What the user acts on comes first, and the reply last."""
        console, width = self._console, size.columns
        content = self._editor.content
        most = max(1, size.rows // (6 if console.menu else 3))
        self._editor_rows = min(most, content.preferred_height(width, most, True, self._prefix) or 1)
        self._below = self._footer(width, max(1, min(_COMPLETION_ROWS, size.rows // 3)))
        room = max(0, size.rows - self._editor_rows - len(self._below) - 2)
        self._busy_since = (self._busy_since or time.monotonic()) if console.chat.busy else None
        above: list[Row] = []
        if console.menu:
            above += rows.menu(console.menu, width, min(_LIST_ROWS, room))
        elif self._busy_since:
            above.append(rows.activity(console.transcript.activity, time.monotonic() - self._busy_since, width))
        above = (above + rows.queue(console.chat.queued(), width))[:room]
        if len(above) < room:
            above.insert(0, [])
        tail = console.transcript.tail(room - len(above)) if len(above) < room else ""
        self._above = [*(to_formatted_text(ANSI(line)) for line in tail.split("\n") if tail), *above]
        return len(self._above) + self._editor_rows + len(self._below) + 2

    def _footer(self, width: int, height: int) -> list[Row]:
        console = self._console
        if console.menu:
            return [[(rows.DIM, rows.fit(console.menu.hint, width))]]
        if console.completions.options:
            return rows.completions(console.completions, width, height)
        if shell := _SHELL.match(console.editor.buffer.text):
            return [[(rows.WARNING, rows.fit(_SHELL_HINTS[shell[0]], width))]]
        return [rows.status(console.chat.status, width)]

    def _prefix(self, line: int, wrap: int) -> StyleAndTextTuples:
        return [(rows.DIM if self._console.choosing else rows.CHOSEN, "  " if line or wrap else "> ")]


def _rule() -> Window:
    return Window(char="─", height=1, style=rows.DIM)


def _window(lines: Callable[[], list[Row]]) -> Window:
    def text() -> StyleAndTextTuples:
        return [piece for line in lines() for piece in (("", "\n"), *line)][1:]

    return Window(FormattedTextControl(text), height=lambda: Dimension.exact(len(lines())))
