"""A message as the bodies that WhatsApp's Cloud API takes, within its limits."""

from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from pepe.supervisor.platforms import whatsapp_markup
from pepe.supervisor.platforms.messages import Button, File, Outgoing
from pepe.supervisor.platforms.styled import Styled, utf16_length

Body = dict[str, Any]

# Meta does not say what it counts as a character, so these are held in UTF-16 units, which is never too many.
TEXT = 4096
SHORT_TEXT = 1024
"""A caption, or the body over buttons."""
_BUTTONS, _BUTTON_TITLE = 3, 20
_ROWS, _ROW_TITLE, _ROW_DESCRIPTION = 10, 24, 72
_MB = 1_000_000
_OFFICE = "application/vnd.openxmlformats-officedocument"
_MEDIA = {
    ".jpg": ("image", "image/jpeg"),
    ".jpeg": ("image", "image/jpeg"),
    ".png": ("image", "image/png"),
    ".mp4": ("video", "video/mp4"),
    ".aac": ("audio", "audio/aac"),
    ".amr": ("audio", "audio/amr"),
    ".m4a": ("audio", "audio/mp4"),
    ".mp3": ("audio", "audio/mpeg"),
    ".ogg": ("audio", "audio/ogg"),
    ".pdf": ("document", "application/pdf"),
    ".doc": ("document", "application/msword"),
    ".xls": ("document", "application/vnd.ms-excel"),
    ".ppt": ("document", "application/vnd.ms-powerpoint"),
    ".docx": ("document", f"{_OFFICE}.wordprocessingml.document"),
    ".xlsx": ("document", f"{_OFFICE}.spreadsheetml.sheet"),
    ".pptx": ("document", f"{_OFFICE}.presentationml.presentation"),
}
_MOST_BYTES = {"image": 5 * _MB, "video": 16 * _MB, "audio": 16 * _MB, "document": 100 * _MB}
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")


def bodies(message: Outgoing) -> list[Body]:
    """That of a file has `upload` as well, and lacks the id that the upload gives."""
    render = whatsapp_markup.formatted if message.markdown else whatsapp_markup.literal
    pieces = Styled.of(message).split_by(TEXT, lambda piece: utf16_length(render(piece)) / TEXT)
    texts, last = [render(piece) for piece in pieces], list[Body]()

    def short() -> str:
        return texts.pop() if texts and utf16_length(texts[-1]) <= SHORT_TEXT else ""

    if message.buttons:
        last = _choices(short() or "Your answer to the above:", message.buttons)
    if file := message.file:
        kind, media_type = _kind_of(file)
        fields = {"caption": short() if kind != "audio" else "", "filename": file.name if kind == "document" else ""}
        media = {name: value for name, value in fields.items() if value}
        last.insert(0, {"type": kind, kind: media, "upload": (file.name, file.data, media_type)})
    return [*({"type": "text", "text": {"body": text, "preview_url": False}} for text in texts), *last]


def _kind_of(file: File) -> tuple[str, str]:
    known = _MEDIA.get(PurePosixPath(file.name).suffix.lower())
    if known and len(file.data) <= _MOST_BYTES[known[0]]:
        return known
    is_text = not known and (file.data.startswith(_UTF16_MARKS) or b"\0" not in file.data[:8192])
    return "document", "text/plain" if is_text else "application/octet-stream"


def _choices(text: str, buttons: Sequence[Button]) -> list[Body]:
    labels = [" ".join(button.label.split()) for button in buttons]
    longest, distinct = max(map(utf16_length, labels)), all(labels) and len(set(labels)) == len(labels)
    if distinct and len(buttons) <= _BUTTONS and longest <= _BUTTON_TITLE:
        replies = [{"id": button.command, "title": label} for button, label in zip(buttons, labels, strict=True)]
        return [_interactive("button", text, {"buttons": [{"type": "reply", "reply": one} for one in replies]})]
    rows = []
    for number, (button, label) in enumerate(zip(buttons, labels, strict=True), 1):
        # Titles must differ, and those that are cut might not.
        title = label if distinct and longest <= _ROW_TITLE else f"{number}. {label}".strip()
        rows.append({"id": button.command, "title": _cut(title, _ROW_TITLE)})
        if utf16_length(title) > _ROW_TITLE:
            rows[-1]["description"] = _cut(label, _ROW_DESCRIPTION)
    return [
        _interactive(
            "list", "More choices:" if at else text, {"button": "Choose", "sections": [{"rows": rows[at : at + _ROWS]}]}
        )
        for at in range(0, len(rows), _ROWS)
    ]


def _interactive(kind: str, text: str, action: Body) -> Body:
    return {"type": "interactive", "interactive": {"type": kind, "body": {"text": text}, "action": action}}


def _cut(text: str, units: int) -> str:
    if utf16_length(text) <= units:
        return text
    return text.encode("utf-16-le")[: 2 * (units - 1)].decode("utf-16-le", errors="ignore") + "…"
