"""All that the commands print. Answers go to stdout and the rest to stderr, with control characters spelt out."""

import json
import os
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from pepe.protocol.errors import UsageError
from pepe.protocol.text import printable

_answers: TextIO | None = None


def answers() -> TextIO:
    if stream := _answers or sys.stdout:
        return stream
    raise UsageError("Standard output is closed, so the answer has nowhere to go.")


def reserve_stdout() -> None:
    """Keep stdout for our answers. What a harness or its children print then goes to stderr."""
    global _answers
    if _answers is None:
        _answers = open(os.dup(answers().fileno()), "w", encoding=sys.stdout.encoding)  # noqa: SIM115
        os.dup2(2, 1)


def discard_output() -> None:
    """For when the reader has left, so that later writes do not fail too."""
    for descriptor in (answers().fileno(), 1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def write(stream: TextIO, text: str) -> None:
    safe = printable(text)
    if not safe.isascii():
        safe = safe.encode(stream.encoding, "replace").decode(stream.encoding)
    stream.write(safe)
    stream.flush()


def answer(text: str) -> None:
    write(answers(), text + "\n")


def say(text: str) -> None:
    if sys.stderr:
        write(sys.stderr, text + "\n")


def warn(text: str) -> None:
    say(f"warning: {text}")


def answer_json(value: Any, *, indent: int | None = 2) -> None:
    answer(json.dumps(value, indent=indent))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    answer(columns(header, rows))


def columns(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Aligned columns with nothing cut off, so that the output also suits grep."""
    lines = [[title.upper() for title in header]]
    lines += [[printable(" ".join(str(cell).split())) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def moment(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(timestamp))
