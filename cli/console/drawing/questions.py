"""What a menu is about. Nothing of the agent's is left out, and every row of it stands behind a bar."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby

from rich.cells import cell_len
from rich.text import Text

from pepe.cli.asking import remarks
from pepe.cli.console.drawing.diffs import SIGNS
from pepe.cli.console.drawing.ink import (
    ACCENT,
    FAINT,
    STRONG,
    WARNING,
    exact,
    hanging,
    styled,
    wrapped,
)
from pepe.protocol.wording import counted
from pepe.supervisor.permissions.person import Question
from pepe.supervisor.tools.file_diffs import signed

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_.-]{1,40}")
_MOST_BLANK_LINES = 3
# With the menu below them, more rows than these may not fit on a screen.
_SURELY_SEEN = 12


def question(asked: Question, width: int) -> Iterator[Text]:
    title = f"{asked.agent} wants to run {asked.tool}"
    yield from hanging(styled("? ", WARNING), styled(exact(title), STRONG), width)
    rows = list(_arguments(asked, width))
    yield from rows
    if len(rows) > _SURELY_SEEN:
        yield from _remark(f"This {asked.tool} call takes {len(rows):,} rows. Read it from its start, above.", width)
    for remark in remarks(asked):
        yield from _remark(remark, width)


def asking(text: str, width: int) -> Iterator[Text]:
    yield styled("? ", WARNING) + styled("The agent asks", STRONG)
    bar = styled("  │ ", ACCENT)
    yield from hanging(bar, styled(text), width, bar)


def _arguments(asked: Question, width: int) -> Iterator[Text]:
    values, preview = dict(asked.arguments), asked.caution.preview if asked.caution else ""
    change = preview.split("\n") if preview else []
    match asked.tool, values:
        case "edit_file", {"old_string": str(old), "new_string": str(new), **others} if not preview:
            values, change = others, signed(old.split("\n"), new.split("\n"))
    for name, value in values.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if preview and "\n" in text:
            yield from wrapped(styled(f"  {exact(json.dumps(name))[1:-1]}: see the change below", FAINT), width)
        elif _PLAIN_NAME.fullmatch(name):
            yield from wrapped(styled(f"  {name}:", FAINT), width)
            yield from _quoted(text.removesuffix("\n").split("\n"), width)
        else:
            yield styled("  argument:", FAINT)
            yield from _quoted([json.dumps({name: value}, ensure_ascii=False)], width)
    if change:
        yield styled("  the change:", FAINT)
        yield from _quoted(change, width, signs=True)


def _quoted(lines: Iterable[str], width: int, *, signs: bool = False) -> Iterator[Text]:
    """Folded here, since a row that the terminal wrapped would start without a bar."""
    for empty, group in groupby(lines, key=lambda line: not line):
        run = list(group)
        if empty and len(run) > _MOST_BLANK_LINES:
            yield styled(f"  ⋮ {counted(len(run), 'empty line')}", WARNING)
            continue
        for line in run:
            style = SIGNS.get(line[:1], "") if signs else ""
            for at, row in enumerate(_rows(exact(line).expandtabs(4), width - 4)):
                yield Text.assemble(("  ┆ " if at else "  │ ", ACCENT), (row, style))


def _rows(line: str, width: int) -> Iterator[str]:
    start = taken = 0
    if not line.isascii() or len(line) > width:
        for at, cells in enumerate(map(_widest, line)):
            if taken + cells > width:
                yield line[start:at]
                start, taken = at, 0
            taken += cells
    yield line[start:]


@lru_cache(4096)
def _widest(character: str) -> int:
    """Terminals disagree about skin tones, vowel signs and the like, so each gets the most that it might take."""
    return 0 if unicodedata.category(character) in ("Mn", "Me") else cell_len(character) or 2


def _remark(text: str, width: int) -> Iterator[Text]:
    return hanging(styled("  ! ", WARNING), styled(exact(text), WARNING), width)
