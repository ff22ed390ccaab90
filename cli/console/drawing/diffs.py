"""Changes to a file."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from rich.text import Text

from pepe.cli.console.drawing.ink import BAD, FAINT, GOOD, cut, folded, styled
from pepe.protocol.events import FileChanged
from pepe.protocol.wording import counted
from pepe.supervisor.tools.file_diffs import compared

SIGNS = {"+": GOOD, "-": BAD}

_MOST_LINES = 40
_MOST_OF_A_NEW_FILE = 10
_MOST_ROWS_A_LINE = 3
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")


def asked_for(tool: str, arguments: Mapping[str, Any], width: int) -> Iterator[Text]:
    """The change as far as a call's arguments tell it."""
    match tool, arguments:
        case "edit_file", {"old_string": str(old), "new_string": str(new)}:
            yield from diff(compared("", f"{old}\n", f"{new}\n" if new else ""), width, numbered=False)
        case "write_file", {"content": str(content)}:
            yield from diff(compared("", "", content), width)


def diff(change: FileChanged, width: int, *, numbered: bool = True) -> Iterator[Text]:
    lines = list(_numbered(change.diff))
    most = _MOST_LINES if any(line[0] != "+" for _, line in lines) else _MOST_OF_A_NEW_FILE
    shown = lines[:most]
    digits = len(str(max((number for number, _ in shown), default=0))) if numbered else 0
    for number, line in shown:
        if not number:
            yield styled(f"  {'⋮':>{digits + 1}}", FAINT)
            continue
        style, room = SIGNS.get(line[0], FAINT), width - digits - 5
        rows = folded(styled(line[1:].removesuffix("\r"), style), room)
        if len(rows) > _MOST_ROWS_A_LINE:
            rows[_MOST_ROWS_A_LINE - 1 :] = [cut(rows[_MOST_ROWS_A_LINE - 1] + "……", room)]
        for at, row in enumerate(rows):
            margin = f"  {number if numbered and not at else '':>{digits}} "
            yield styled(margin, FAINT) + styled(f"{line[0]} ", style) + row
    if left := change.added + change.removed - sum(line[0] in SIGNS for _, line in shown):
        yield cut(styled(f"  … {counted(left, 'more changed line')} (+{change.added} -{change.removed})", FAINT), width)


def _numbered(unified: str) -> Iterator[tuple[int, str]]:
    """Each line with its number in the new file, or in the old if it is removed. 0 is for a gap between hunks."""
    old = new = 0
    for at, line in enumerate(unified.split("\n")[2:]):
        if hunk := _HUNK.match(line):
            old, new = int(hunk[1]), int(hunk[2])
            yield from [(0, line)] * bool(at)
        elif line.startswith(("+", "-", " ")):
            yield old if line[0] == "-" else new, line
            old, new = old + (line[0] != "+"), new + (line[0] != "-")
