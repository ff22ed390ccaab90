"""Rows in columns, or one under another where columns would not fit. No cell is cut."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len
from rich.text import Text

from pepe.cli.console.drawing.ink import FAINT, NARROWEST, STRONG, styled, wrapped

_GAP = "  "
_LONGEST_UNBROKEN = 24

Row = Sequence[Text]


def table(header: Row, rows: Sequence[Row], width: int, right: Sequence[bool] = ()) -> Iterator[Text]:
    """`right` says which columns are aligned to the right."""
    header = [title.copy() for title in header]
    for title in header:
        title.stylize(STRONG)
    columns = list(zip_longest(header, *rows, fillvalue=Text()))
    widths = _widths(columns, width - len(_GAP) * (len(columns) - 1))
    if widths is None:
        yield from _records(header, rows, width)
        return
    if any(header):
        yield from _row(header, widths, right)
        yield styled(_GAP.join("─" * each for each in widths), FAINT)
    for row in rows:
        yield from _row(row, widths, right)


def _widths(columns: Sequence[Row], room: int) -> list[int] | None:
    wanted = [max(1, *(cell_len(cell.plain.expandtabs(4)) for cell in column)) for column in columns]
    words = (max((cell_len(word) for cell in column for word in cell.plain.split()), default=1) for column in columns)
    widths = [min(most, max(min(word, _LONGEST_UNBROKEN), NARROWEST)) for most, word in zip(wanted, words, strict=True)]
    if sum(widths) > room:
        return None
    for _ in range(min(room, sum(wanted)) - sum(widths)):
        widths[min((at for at, most in enumerate(wanted) if widths[at] < most), key=widths.__getitem__)] += 1
    return widths


def _row(row: Row, widths: Sequence[int], right: Sequence[bool]) -> Iterator[Text]:
    for pieces in zip_longest(*map(wrapped, row, widths), fillvalue=Text()):
        line = Text()
        for at, piece in enumerate(pieces):
            padding = " " * (widths[at] - piece.cell_len)
            line.append(Text.assemble(*((padding, piece) if any(right[at : at + 1]) else (piece, padding)), _GAP))
        line.rstrip()
        yield line


def _records(header: Row, rows: Sequence[Row], width: int) -> Iterator[Text]:
    for at, row in enumerate(rows or [[]]):
        if at:
            yield Text()
        for title, cell in zip_longest(header, row, fillvalue=Text()):
            yield from wrapped(Text.assemble(title, ": " if title else "", cell), width)
