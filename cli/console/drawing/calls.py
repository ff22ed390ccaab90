"""A tool call in one line, and its result in a few."""

import json
import re
from collections.abc import Iterator
from typing import Any

from rich.text import Text

from pepe.cli.console.drawing.ink import ACCENT, BAD, FAINT, STRONG, WARNING, cut, hanging, styled
from pepe.cli.watching import duration
from pepe.protocol.text import clip, one_line
from pepe.protocol.wording import counted

_RESULT_LINES = 4
_SLOW_MS = 1000
_LONGEST_ERROR = 600
# What says most about a call. Its other arguments are left out.
_TELLING = {
    "bash": ("command",),
    "run_script": ("file", "code"),
    "read_file": ("path",),
    "write_file": ("path",),
    "edit_file": ("path",),
    "send_file": ("path",),
    "fetch_url": ("url",),
    "ask_user": ("question",),
}
# A command's outcome is at the end of its output.
_READ_FROM_THE_END = ("bash", "run_script")
_WRAPPER = re.compile(r"^<(?:untrusted source=.*|system-reminder)>\n|\n</(?:untrusted|system-reminder)>$", re.M)


def parsed(arguments: str) -> dict[str, Any] | None:
    try:
        value = json.loads(arguments)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def unwrapped(text: str) -> str:
    """Without the tags that are there for the model."""
    return _WRAPPER.sub("", text)


def summary(tool: str, arguments: str) -> str:
    if (values := parsed(arguments)) is None:
        return one_line(arguments, 500)
    telling = [values[name] for name in _TELLING.get(tool, ()) if values.get(name)] or list(values.values())
    if len(telling) == 1 and isinstance(telling[0], str):
        first, *others = telling[0].strip().split("\n")
        return one_line(first, 500) + (f" … +{counted(len(others), 'line')}" if others else "")
    return one_line(" ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in values.items()), 500)


def call(tool: str, arguments: str, width: int) -> Text:
    line = styled("● ", ACCENT) + styled(one_line(tool, 80), STRONG) + styled(f" {summary(tool, arguments)}".rstrip())
    return cut(line, width)


def denial(reason: str, width: int) -> Iterator[Text]:
    return hanging(styled("  ⊘ ", WARNING), styled(f"Denied: {one_line(reason, 2000)}", WARNING), width)


def result(tool: str, output: str, width: int, *, failed: bool, ms: float = 0) -> Iterator[Text]:
    text = unwrapped(output.removeprefix("Error: ") if failed else output).rstrip().lstrip("\r\n")
    lines = text.split("\n") if text else ["[no output]"]
    # A line that counts what is left out takes as much room as one more line.
    left = len(lines) - _RESULT_LINES if len(lines) > _RESULT_LINES + 1 else 0
    from_the_end = tool in _READ_FROM_THE_END
    shown = lines[left:] if from_the_end else lines[: len(lines) - left]
    bar, style = (styled("  ✗ ", BAD), BAD) if failed else (styled("  │ ", FAINT), FAINT)
    if left and from_the_end:
        yield styled(f"  … {counted(left, 'earlier line')}", FAINT)
    for line in shown:
        line = line.removesuffix("\r")
        if failed and len(lines) == 1:
            # The remedy is at the end of it.
            yield from hanging(bar, styled(clip(line, _LONGEST_ERROR), style), width)
        else:
            yield cut(bar + styled(line[: width * 4], style), width)
    if left and not from_the_end:
        yield styled(f"  … {counted(left, 'more line')}", FAINT)
    if ms >= _SLOW_MS:
        yield styled(f"  took {duration(ms)}", FAINT)
