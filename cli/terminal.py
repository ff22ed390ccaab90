"""All that the commands print. Answers go to stdout and the rest to stderr, with control characters spelt out."""

import json
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from pepe.protocol.text import printable


def write(stream: TextIO, text: str) -> None:
    safe = printable(text)
    if not safe.isascii():
        safe = safe.encode(stream.encoding, "replace").decode(stream.encoding)
    stream.write(safe)
    stream.flush()


def answer(text: str) -> None:
    write(sys.stdout, text + "\n")


def say(text: str) -> None:
    write(sys.stderr, text + "\n")


def warn(text: str) -> None:
    say(f"warning: {text}")


def answer_json(value: Any, *, indent: int | None = 2) -> None:
    answer(json.dumps(value, indent=indent))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns with nothing cut off, so that the output also suits grep."""
    lines = [[title.upper() for title in header]]
    lines += [[printable(" ".join(str(cell).split())) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    answer("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def moment(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(timestamp))
