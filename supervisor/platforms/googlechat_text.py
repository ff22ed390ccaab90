"""A message as Google Chat's Markdown. That is CommonMark, which has escapes; Chat's own markup has none."""

import itertools
import re
from functools import cache
from typing import TYPE_CHECKING

from pepe.supervisor.platforms.messages import Outgoing
from pepe.supervisor.platforms.styled import Span, Style, Styled

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_MOST_CHARACTERS = 4000
_MOST_BYTES = 24_000
"""A message may have 32,000, its card included."""
_MARKS = {Style.BOLD: "**", Style.ITALIC: "*", Style.STRIKE: "~~"}
_SPECIAL = re.compile(r"[\\`*_~\[\]<>&|#$]")
_URL = re.compile(r"(https?://[\w.:/?#=&~+@-]*[\w/=])(?=[.,;:!?)]*(?:\s|$))", re.ASCII)
_OPENS_A_BLOCK = re.compile(r"^(?:[0-9]+(?=[.)])|(?=[-+=:]))")
# Chat's own tags are no part of CommonMark, so neither an escape nor a code block is relied on to hold them.
_TAG = re.compile(r"<(?=users/|chat-|customEmojis/|mailto:|[a-z]+://|[a-z]+:[^\s<>|]*\|)", re.IGNORECASE)


def texts_of(message: Outgoing) -> list[str]:
    return [text for part in Styled.of(message).split(_MOST_CHARACTERS) for text in _fitted(part, message.markdown)]


def _fitted(part: Styled, links: bool) -> list[str]:
    if len((text := _markdown(part, links)).encode()) <= _MOST_BYTES:
        return [text]
    return [text for half in part.split(len(part.text) // 2 + 1) for text in _fitted(half, links)]


def _markdown(styled: Styled, links: bool) -> str:
    parts, at = [], 0
    for block in (span for span in styled.spans if span.style is Style.BLOCK):
        code = _defused(styled.text[block.start : block.end])
        fence = _ticks(code, 3)
        parts += [_prose(styled.part(at, block.start), links), f"{fence}{block.language}\n{code}\n{fence}"]
        at = block.end
    return "\n\n".join(filter(None, [*parts, _prose(styled.part(at, len(styled.text)), links)]))


def _prose(styled: Styled, links: bool) -> str:
    lines = [styled.part(*found.span()) for found in re.finditer(r"^.*$", styled.text.replace("\r", "\n"), re.M)]
    paragraphs = [group for blank, run in itertools.groupby(lines, _is_blank) if not blank and (group := list(run))]
    return "\n\n".join("  \n".join(_line(line, links) for line in paragraph) for paragraph in paragraphs)


def _is_blank(line: Styled) -> bool:
    return not line.text.strip()


def _line(line: Styled, links: bool) -> str:
    lead = "> " if any(span.style is Style.QUOTE for span in line.spans) else ""
    size = len(line.text) - len(line.text.lstrip(" \t"))
    indent, rest = "\xa0" * len(line.text[:size].expandtabs(4)), line.part(size, len(line.text.rstrip()))
    # Whether a mark takes effect depends on its neighbours, so a styled line is read back.
    if spans := [span for span in rest.spans if span.style is not Style.QUOTE]:
        marked = _unblocked(_marked(Styled(rest.text, spans), links))
        if not marked.startswith(("```", "~~~")) and _read_back(marked) == _defused(rest.text):
            return lead + indent + marked
    return lead + indent + _unblocked(_escaped(rest.text, links))


def _read_back(line: str) -> str:
    return "".join(token.content for token in _parser().parseInline(line)[0].children or ())


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark").enable("strikethrough")
    parser.parseInline("*a*")  # its rules are compiled on first use, which threads must not share
    return parser


def _marked(line: Styled, links: bool) -> str:
    parts, opened = [], list[Span]()
    for text, spans in [*line.runs(), ("", ())]:
        over = [span for span in spans if span.style in _MARKS]
        while opened != over[: len(opened)]:
            parts.append(_MARKS[opened.pop().style])
        parts += [_MARKS[span.style] for span in over[len(opened) :]]
        opened = over
        if any(span.style is Style.CODE for span in spans):
            ticks, room = _ticks(text, 1), " " * ("`" in text)
            parts.append(f"{ticks}{room}{_defused(text)}{room}{ticks}")
        else:
            parts.append(_escaped(text, links))
    return "".join(parts)


def _escaped(text: str, links: bool) -> str:
    """An escape would end a bare URL, so one that needs any becomes a link that shows itself."""
    parts = _URL.split(_defused(text)) if links else [_defused(text)]
    return "".join(
        f"<{part}>" if at % 2 and _SPECIAL.search(part) else _SPECIAL.sub(r"\\\g<0>", part)
        for at, part in enumerate(parts)
    )


def _unblocked(line: str) -> str:
    return _OPENS_A_BLOCK.sub(r"\g<0>\\", line)


def _defused(text: str) -> str:
    return _TAG.sub("<\u200b", text)


def _ticks(code: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", code))])
