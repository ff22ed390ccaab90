"""What a table says of a number in it, by its column's heading and by its neighbours."""

import csv
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

import regex

_MARKS = ",;\t|"
_LONGEST_ROW = 2000
_HEADING_ROWS = 10
_NEIGHBOURS = 12
_CELL_START = regex.compile(r"""(?<=(?:^|\n|(?P<mark>[,;\t|])) {0,40}["']?)""")
_MARK = regex.compile(f"[{_MARKS}]")


@dataclass(frozen=True)
class Cell:
    """Its row lies between `start` and `end`, and has `mark` between its cells."""

    start: int
    end: int
    mark: str
    column: int


def headed_by(word: regex.Pattern[str], text: str) -> Callable[[int], bool]:
    """Whether a position starts a cell under such a word. Where the columns cannot be told apart, any cell does."""
    # A title, a code fence or a note of ours can come before the headings.
    rows = text[: _HEADING_ROWS * _LONGEST_ROW].split("\n", _HEADING_ROWS)[:_HEADING_ROWS]
    rows = [row for row in rows if _MARK.search(row) and word.search(row)]
    named = {mark: [[bool(word.search(cell)) for cell in _cells(row, mark)] for row in rows] for mark in _MARKS}

    def headed(position: int) -> bool:
        if not (rows and _CELL_START.match(text, position)):
            return False
        # In the word's own row, it is an item of a list.
        if (cell := _cell_at(text, position)) is None or text[cell.start : cell.end] in rows:
            return True
        width = len(_cells(text[cell.start : cell.end], cell.mark))
        return any(len(row) != width or any(row[cell.column : cell.column + 1]) for row in named[cell.mark])

    return headed


def passes_by_chance(text: str, position: int, digits: str, is_valid: Callable[[str], bool]) -> bool:
    """Whether it is a cell amid numbers just as long, most of which fail the check. One id in ten passes Luhn's."""
    if not digits.isdigit() or (cell := _cell_at(text, position)) is None:
        return False
    if _value(text[cell.start : cell.end], cell) != digits:
        return False

    def alike(rows: Iterator[str]) -> Iterator[str]:
        for row in rows:
            if len(value := _value(row, cell)) != len(digits) or not value.isdigit():
                return
            yield value

    nearest = set(islice(chain(alike(_above(text, cell.start)), alike(_below(text, cell.end))), _NEIGHBOURS))
    return len(nearest) == _NEIGHBOURS and sum(map(is_valid, nearest)) <= _NEIGHBOURS // 3


def _cell_at(text: str, position: int) -> Cell | None:
    start, end = _row_start(text, position), _row_end(text, position)
    if start is None or end is None or not (edge := _CELL_START.match(text, position)):
        return None
    mark = edge["mark"] or (following[0] if (following := _MARK.search(text, position, end)) else ",")
    return Cell(start, end, mark, len(_cells(text[start : position + 1], mark)) - 1)


def _cells(row: str, mark: str) -> list[str]:
    return next(csv.reader([row.replace("\r", " ")], delimiter=mark, skipinitialspace=True))


def _value(row: str, cell: Cell) -> str:
    return "".join(_cells(row, cell.mark)[cell.column : cell.column + 1]).strip().removesuffix(".0")


def _row_start(text: str, position: int) -> int | None:
    start = text.rfind("\n", max(position - _LONGEST_ROW, 0), position) + 1
    return start if start or position <= _LONGEST_ROW else None


def _row_end(text: str, position: int) -> int | None:
    end = text.find("\n", position, position + _LONGEST_ROW)
    return end if end >= 0 else len(text) if len(text) <= position + _LONGEST_ROW else None


def _above(text: str, start: int) -> Iterator[str]:
    while start and (earlier := _row_start(text, start - 1)) is not None:
        yield text[earlier : start - 1]
        start = earlier


def _below(text: str, end: int) -> Iterator[str]:
    while end < len(text) and (later := _row_end(text, end + 1)) is not None:
        yield text[end + 1 : later]
        end = later
