"""Markdown's blocks, read a line at a time.

markdown-it reads only whole documents, and would read a long list or code block again for each new line. Here a line
is read once, and only an unfinished paragraph or table is held back.
"""

import copy
import re
from dataclasses import dataclass, replace

from rich.text import Text

from pepe.cli.console.drawing.code import Highlighter
from pepe.cli.console.drawing.ink import ACCENT, FAINT, STRONG, styled, wrapped
from pepe.cli.console.drawing.inline import inline
from pepe.cli.console.drawing.tables import table

_DEEPEST = 12
_LONGEST_HELD = 4000
_MOST_ROWS_HELD = 200
_MOST_COLUMNS = 100

_QUOTE = re.compile(r" {0,3}> ?")
_ITEM = re.compile(r" {0,3}([-+*]|[0-9]{1,9}[.)])(?: {1,4}(?=\S)|[ \t]|$)")
_FENCE = re.compile(r"([ \t]*)(`{3,}(?=[^`]*$)|~{3,})[ \t]*([\w+#-]{0,30})")
_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+(?=\S)")
_RULE = re.compile(r" {0,3}([-*_])(?>[ \t]*+\1){2,}+[ \t]*$")
_UNDERLINE = re.compile(r" {0,3}(={3,}|-{3,})[ \t]*$")
_ALIGNMENT = re.compile(r":?-+:?")
_CELL = re.compile(r"((?>\\.|`[^`]*`|[^|])*+)\|")


@dataclass(frozen=True)
class _Container:
    """A quote, or a list item whose text is set in by `indent`. `marker` is drawn on its first line."""

    marker: str
    indent: int | None = None
    begun: bool = False

    @property
    def margin(self) -> Text:
        if self.indent is None:
            return styled(self.marker, FAINT)
        return Text(" " * len(self.marker)) if self.begun else styled(self.marker, ACCENT)


@dataclass(frozen=True)
class _Fence:
    mark: str
    indent: int
    highlighter: Highlighter


class Blocks:
    """`read` and `close` add the lines that are final to `drawn`. With `skipping`, only the structure is followed."""

    def __init__(self, width: int, colour: bool) -> None:
        self.width = width
        self.skipping = False
        self.drawn: list[Text] = []
        self._colour = colour
        self._containers: list[_Container] = []
        self._fence: _Fence | None = None
        self._held: list[str] = []
        self._held_size = 0
        # If a table is held: which of its columns are aligned to the right.
        self._right: list[bool] | None = None
        self._blanks = 0
        self._begun = False
        self._indented = False

    def draft(self, rows: int) -> "Blocks":
        """A copy to try an unfinished line on, with the last `rows` of a table."""
        draft = copy.copy(self)
        draft.drawn, draft._containers, draft._held = [], [*self._containers], [*self._held]
        if self._right is not None:
            del draft._held[1:-rows]
        return draft

    def read(self, line: str) -> None:
        rest, depth = self._continued(line)
        if self._fence and depth == len(self._containers):
            self._code(self._fence, rest)
        elif not rest.strip():
            self._leave(depth)
            self._blanks += 1
        elif not (self._held and depth == len(self._containers) and self._underlines(rest)):
            self._text(rest, depth)

    def close(self) -> None:
        self._leave(0)

    def _continued(self, line: str) -> tuple[str, int]:
        """The line less the marks of the containers that it goes on in, and how many those are."""
        for depth, container in enumerate(self._containers):
            if container.indent is None:
                if not (quote := _QUOTE.match(line)):
                    return line, depth
                line = line[quote.end() :]
            elif _indent(line) >= container.indent or not line.strip():
                line = _dedented(line, container.indent)
            else:
                return line, depth
        return line, len(self._containers)

    def _text(self, rest: str, depth: int) -> None:
        while depth < _DEEPEST and not _RULE.match(rest) and (found := _QUOTE.match(rest) or _ITEM.match(rest)):
            self._leave(depth)
            if found.re is _QUOTE:
                self._containers.append(_Container("▎ "))
            else:
                self._containers.append(_Container("• " if found[1] in "-+*" else f"{found[1]} ", found.end()))
            rest, depth = rest[found.end() :], depth + 1
        if fence := _FENCE.match(rest):
            self._leave(depth)
            self._fence = _Fence(fence[2], _indent(rest), Highlighter(fence[3].lower() if self._colour else ""))
            self._put([styled(rest.strip(), FAINT)], margins=not all(each.begun for each in self._containers))
        elif heading := _HEADING.match(rest):
            self._leave(depth)
            self._heading(len(heading[1]), rest[heading.end() :].strip())
        elif _RULE.match(rest):
            self._leave(depth)
            self._put([styled("─" * self._room, FAINT)])
        elif _indent(rest) >= 4 and not self._held:
            self._leave(depth)
            self.drawn += [Text()] * (self._blanks - 1) * self._indented
            self._put([styled(rest)])
            self._indented = True
        elif rest.strip():
            self._hold(rest.strip(), depth)

    def _hold(self, text: str, depth: int) -> None:
        if not self._held or depth < len(self._containers) or (self._right is not None and not _is_row(text)):
            self._leave(depth)
        elif self._right is None and self._held_size > _LONGEST_HELD:
            self._release()
        elif self._right is not None and len(self._held) > _MOST_ROWS_HELD:
            header, right = self._held[0], self._right
            self._release()
            self._held, self._right, self._blanks = [header], right, 1
        self._held.append(text)
        self._held_size += len(text) + 20

    def _underlines(self, rest: str) -> bool:
        """Whether the line makes a table's header or a heading of the line above."""
        if self._right is not None:
            return False
        cells = _cells(rest) if _is_row(rest) else []
        heads = bool(cells) and all(map(_ALIGNMENT.fullmatch, cells)) and _is_row(self._held[-1])
        if not (heads or _UNDERLINE.match(rest)):
            return False
        above = self._held.pop()
        self._release()
        if heads:
            self._held, self._right = [above], [cell.endswith(":") and cell[0] != ":" for cell in cells]
        else:
            self._heading(1 if "=" in rest else 2, above)
        return True

    def _code(self, fence: _Fence, line: str) -> None:
        """With no margin and no wrapping, so that a copy from the terminal is the code itself."""
        mark = line.strip()
        if mark.startswith(fence.mark) and not mark.strip(fence.mark[0]) and _indent(line) < fence.indent + 4:
            self._fence = None
            self._put([styled(mark, FAINT)], margins=False)
        elif not self.skipping:
            text, highlighter = fence.highlighter.line(_dedented(line, fence.indent))
            self._fence = replace(fence, highlighter=highlighter)
            self._put([text], margins=False)

    def _heading(self, level: int, source: str) -> None:
        text = inline(source if self._colour else f"{'#' * level} {source}", self._colour)
        text.stylize({1: f"{STRONG} underline {ACCENT}", 2: f"{STRONG} {ACCENT}"}.get(level, STRONG))
        self._put(wrapped(text, self._room))

    def _leave(self, depth: int) -> None:
        self._release()
        if not all(container.begun for container in self._containers[depth:]):
            self._put([Text()])
        del self._containers[depth:]
        self._fence = None

    def _release(self) -> None:
        held, right = self._held, self._right
        self._held, self._held_size, self._right = [], 0, None
        if not held:
            return
        if self.skipping:
            self._put([])
        elif right is None:
            self._put(wrapped(inline("\n".join(held), self._colour), self._room))
        else:
            header, *rows = ([inline(cell, self._colour) for cell in _cells(row)] for row in held)
            self._put(list(table(header, rows, self._room, right)))

    @property
    def _room(self) -> int:
        return self.width - sum(len(container.marker) for container in self._containers)

    def _put(self, lines: list[Text], *, margins: bool = True) -> None:
        if self.skipping:
            self._containers = [_Container(each.marker, each.indent, True) for each in self._containers]
            return
        if self._blanks and self._begun:
            self.drawn.append(Text.assemble(*(each.margin for each in self._containers if each.begun)))
            self.drawn[-1].rstrip()
        self._blanks, self._begun, self._indented = 0, True, False
        for line in lines:
            if margins and self._containers:
                line = Text.assemble(*(container.margin for container in self._containers), line)
                self._containers = [each if each.begun else replace(each, begun=True) for each in self._containers]
            self.drawn.append(line)


def _indent(line: str) -> int:
    return len(line[: len(line) - len(line.lstrip(" \t"))].expandtabs(4))


def _dedented(line: str, columns: int) -> str:
    at = column = 0
    while column < columns and line[at : at + 1] in (" ", "\t"):
        column += 4 - column % 4 if line[at] == "\t" else 1
        at += 1
    return " " * (column - columns) + line[at:]


def _is_row(line: str) -> bool:
    return 0 < line.count("|") <= _MOST_COLUMNS


def _cells(row: str) -> list[str]:
    cells = [cell.strip().replace("\\|", "|") for cell in _CELL.findall(row.strip().removeprefix("|") + " |")]
    return cells if cells[-1] else cells[:-1]
