"""A message as Slack's blocks. In rich text, style is data and nothing is parsed, so no text becomes a mention."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from pepe.protocol.text import one_line
from pepe.supervisor.platforms.messages import Button, Outgoing
from pepe.supervisor.platforms.styled import Span, Style, Styled, utf16_length

Block = dict[str, Any]

MOST_CHARACTERS = 3000
_MOST_ESCAPED = 4000
"""Of `text`, beyond which a message cannot be updated."""
_MOST_JSON = 12_000
"""Slack refuses blocks of about 13,000 characters in all, and does not say how it counts."""
_BUTTONS_A_BLOCK = 25
_LABEL = 75
_FLAGS = (Style.BOLD, Style.ITALIC, Style.STRIKE, Style.CODE)
_PARTS = {None: "rich_text_section", Style.BLOCK: "rich_text_preformatted", Style.QUOTE: "rich_text_quote"}
_URL = re.compile(r"""(https?://[A-Za-z0-9][-\w.~:/?#@!$&*+,;=%]{0,2000}[\w/=#])""", re.ASCII)


def messages(message: Outgoing) -> list[dict[str, Any]]:
    """The `text` and `blocks` of each piece. Beside blocks, `text` serves notifications and screen readers."""

    def fullness(piece: Styled) -> float:
        size = len(json.dumps(rich_text(piece, links=message.markdown), ensure_ascii=False))
        return max(size / _MOST_JSON, utf16_length(escaped(piece.text)) / _MOST_ESCAPED)

    pieces = Styled.of(message).split_by(MOST_CHARACTERS, fullness)
    found: list[dict[str, Any]] = [
        {"text": escaped(piece.text), "blocks": [rich_text(piece, links=message.markdown)]} for piece in pieces
    ]
    if message.buttons:
        found = found or [{"text": "Choose one.", "blocks": []}]
        found[-1]["blocks"] += _actions(message.buttons)
    return found


def escaped(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def rich_text(piece: Styled, *, links: bool = False) -> Block:
    parts = []
    for kind, group in itertools.groupby(piece.runs(), key=lambda run: _part_of(run[1])):
        runs = list(group)
        # Each part begins a line of its own.
        runs[0] = runs[0][0].lstrip("\n") if kind is None else runs[0][0], runs[0][1]
        runs[-1] = runs[-1][0].rstrip("\n"), runs[-1][1]
        elements = [one for text, spans in runs for one in _elements(text, spans, links and kind is not Style.BLOCK)]
        if elements:
            parts.append({"type": _PARTS[kind], "elements": elements})
    return {"type": "rich_text", "elements": parts}


def _part_of(spans: Sequence[Span]) -> Style | None:
    styles = {span.style for span in spans}
    return next((style for style in (Style.BLOCK, Style.QUOTE) if style in styles), None)


def _elements(text: str, spans: Sequence[Span], links: bool) -> Iterator[Block]:
    flags = {span.style.value: True for span in spans if span.style in _FLAGS}
    for at, part in enumerate(_URL.split(text) if links and Style.CODE not in flags else [text]):
        if part:
            element = {"type": "link", "url": part} if at % 2 else {"type": "text", "text": part}
            yield {**element, "style": flags} if flags else element


def _actions(buttons: Sequence[Button]) -> list[Block]:
    elements = [
        {
            "type": "button",
            "action_id": f"pepe-{at}",
            "text": {"type": "plain_text", "text": one_line(button.label, _LABEL) or "…", "emoji": False},
            "value": button.command,
        }
        for at, button in enumerate(buttons)
    ]
    starts = range(0, len(elements), _BUTTONS_A_BLOCK)
    return [{"type": "actions", "elements": elements[at : at + _BUTTONS_A_BLOCK]} for at in starts]
