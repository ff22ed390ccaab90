"""A message as Telegram's calls take it: text with entities, so that there is no markup to escape."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pepe.protocol.text import one_line
from pepe.supervisor.platforms.messages import Button, File, Outgoing
from pepe.supervisor.platforms.styled import Span, Style, Styled, utf16_length

MOST_TEXT = 4096
MOST_CAPTION = 1024
MOST_ENTITIES = 90
"""Telegram ignores those past 100, and makes more of ours where it cuts one around a link."""
MOST_PHOTO_BYTES = 10_000_000
_PHOTOS = (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff")
_TYPES = {
    Style.BOLD: "bold",
    Style.ITALIC: "italic",
    Style.STRIKE: "strikethrough",
    Style.CODE: "code",
    Style.BLOCK: "pre",
    Style.QUOTE: "blockquote",
}
# A name in the path of a plain web address is part of the link, which would break if the name were marked.
# TDLib makes no link of one lookalike of Telegram's own domain.
_HOST = r"(?!teiegram\.org/)(?:[a-z0-9](?:[a-z0-9-]{0,40}[a-z0-9])?\.){1,5}[a-z]{2,12}"
_LINK = rf"(?<![^\s(])https?://{_HOST}/[A-Za-z0-9_/.~%@-]*"
_LINK_OR_NAME = re.compile(rf"{_LINK}|(?P<name>(?<![A-Za-z0-9_])@[A-Za-z0-9_]{{2,}})")
_WORD_JOINER = "\u2060"


@dataclass(frozen=True)
class Piece:
    text: str
    entities: Sequence[dict[str, Any]] = ()
    buttons: Sequence[Button] = ()
    file: File | None = None
    as_photo: bool = False

    @property
    def method(self) -> str:
        return "sendPhoto" if self.as_photo else "sendDocument" if self.file else "sendMessage"

    @property
    def fields(self) -> dict[str, Any]:
        rows = [
            [{"text": one_line(one.label, 64) or one.command, "callback_data": one.command}] for one in self.buttons
        ]
        fields = {
            "caption" if self.file else "text": self.text,
            "caption_entities" if self.file else "entities": list(self.entities),
            "link_preview_options": None if self.file else {"is_disabled": True},
            "reply_markup": {"inline_keyboard": rows} if rows else None,
        }
        return {name: value for name, value in fields.items() if value}

    @property
    def files(self) -> dict[str, tuple[str, bytes]]:
        return {"photo" if self.as_photo else "document": (self.file.name, self.file.data)} if self.file else {}

    def plain(self) -> "Piece":
        return replace(self, text=_defused(self.text), entities=())


def pieces_of(message: Outgoing) -> list[Piece]:
    styled, file = Styled.of(message), message.file
    parts = styled.split(MOST_TEXT, lambda part: _fits(part, MOST_TEXT))
    pieces = [Piece(part.text, _entities(part)) for part in parts]
    if file:
        caption = pieces.pop() if len(parts) == 1 and _fits(parts[0], MOST_CAPTION) else Piece("")
        as_photo = file.data.startswith(_PHOTOS) and len(file.data) <= MOST_PHOTO_BYTES
        pieces.insert(0, replace(caption, file=file, as_photo=as_photo))
    if pieces:
        pieces[-1] = replace(pieces[-1], buttons=message.buttons)
    return pieces


def _fits(part: Styled, most: int) -> bool:
    """Also as plain text, which may have to take its place."""
    return utf16_length(_defused(part.text)) <= most and len(_entities(part)) <= MOST_ENTITIES


def _defused(text: str) -> str:
    return _LINK_OR_NAME.sub(lambda found: f"@{_WORD_JOINER}{found[0][1:]}" if found["name"] else found[0], text)


def _entities(part: Styled) -> list[dict[str, Any]]:
    """Telegram makes a mention of any @name that is not code. Code may lie in a quote, and in no other style."""
    names = [Span(Style.CODE, *found.span()) for found in _LINK_OR_NAME.finditer(part.text) if found["name"]]
    entities: list[dict[str, Any]] = []
    running: dict[Style, dict[str, Any]] = {}
    offset = 0
    for text, over in Styled(part.text, sorted([*part.spans, *names], key=lambda span: span.start)).runs():
        spans = {span.style: span for span in over}
        if code := next((style for style in (Style.BLOCK, Style.CODE) if style in spans), None):
            spans = {style: spans[style] for style in (Style.QUOTE, code) if style in spans}
        running = {style: entity for style, entity in running.items() if style in spans}
        length = utf16_length(text)
        for style, span in spans.items():
            if style not in running:
                language = {"language": span.language} if span.language else {}
                running[style] = {"type": _TYPES[style], "offset": offset, "length": 0, **language}
                entities.append(running[style])
            running[style]["length"] += length
        offset += length
    return entities
