"""What the user says and runs, and what Pepe itself says."""

from collections.abc import Iterator

from rich.text import Text

from pepe.cli.console.drawing.ink import ACCENT, BAD, FAINT, STRONG, WARNING, hanging, styled, wrapped
from pepe.protocol.wording import counted

ABORTED = "Aborted."

_SAID_LINES = 30
_SAID_CHARACTERS = 4000
_OUTPUT_LINES = 1000


def said(text: str, width: int) -> Iterator[Text]:
    text = text.strip("\n")
    shown = "\n".join(text[:_SAID_CHARACTERS].split("\n")[:_SAID_LINES])
    yield from hanging(styled("> ", f"{STRONG} {ACCENT}"), styled(shown, STRONG), width)
    if left := len(text) - len(shown):
        yield styled(f"  … {counted(left, 'more character')}", FAINT)


def note(text: str, width: int) -> list[Text]:
    return wrapped(styled(text, FAINT), width)


def warning(text: str, width: int) -> Iterator[Text]:
    return hanging(styled("! ", WARNING), styled(text, WARNING), width)


def error(text: str, width: int) -> Iterator[Text]:
    return hanging(styled("✗ ", BAD), styled(text, BAD), width)


def command(text: str, width: int) -> Iterator[Text]:
    return hanging(styled("$ ", f"{STRONG} {ACCENT}"), styled(text, STRONG), width)


def output(text: str, *, failed: bool, kept: bool) -> Iterator[Text]:
    """As the command printed it, so that it can be copied."""
    lines = text.replace("\r\n", "\n").rstrip("\n").split("\n") if text.strip() else []
    if (left := len(lines) - _OUTPUT_LINES) > 0:
        yield styled(f"… {counted(left, 'earlier line')}", FAINT)
    yield from map(styled, lines[-_OUTPUT_LINES:])
    seen = "The agent will see this." if kept else "The agent will not see this."
    yield styled("✗ Failed. " * failed, BAD) + styled(seen, FAINT)
