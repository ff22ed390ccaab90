"""Teams' activities: reading a user's, and writing ours."""

import html
import mimetypes
import re
from collections.abc import Sequence
from typing import Any

from pepe.supervisor.platforms.messages import Address, Attachment, Button, Incoming, Outgoing
from pepe.supervisor.platforms.payloads import Payload
from pepe.supervisor.platforms.styled import Span, Style, Styled, utf16_length

FILE, PICTURE = "file", "picture"
"""The first word of an attachment's reference. Its URL follows."""
_MOST_CHARACTERS = 8000
_MOST_UNITS = 16_000
"""Of UTF-16. With a card that is within 40 KB, the lowest limit that Microsoft has documented."""
_BUTTONS_A_ROW = 6
_SHARED_FILE = "application/vnd.microsoft.teams.file.download.info"
_MENTION = re.compile(r"<at(?: [^<>]*)?>([^<>]*)</at>")
_QUOTE_MARK = re.compile(r"<quoted [^<>]*/>")
_PREVIEW = re.compile(r'itemprop="preview">([^<]*)')
_TAGS = {
    Style.BOLD: "strong",
    Style.ITALIC: "em",
    Style.STRIKE: "strike",
    Style.CODE: "code",
    Style.BLOCK: "pre",
    Style.QUOTE: "blockquote",
}


def read(activity: Payload) -> Incoming | None:
    author, bot = activity["from"], activity["recipient"]["id"].text
    if activity["type"].text != "message":
        return None
    if author["id"].id == bot or author["id"].id.startswith("28:") or author["role"].text == "bot":
        return None
    conversation = activity["conversation"]["id"].id
    chat = conversation.partition(";")[0]
    route = {"service": activity["serviceUrl"].text, **({"thread": conversation} if conversation != chat else {})}
    if command := activity["value"]["command"].text:
        route["card"] = activity["replyToId"].text
    entities, attached = activity["entities"].items, activity["attachments"].items
    ours = [one["text"].text for one in entities if one["type"].text == "mention" and one["mentioned"]["id"].id == bot]
    page = "".join(one["content"].text for one in attached if one["contentType"].text == "text/html")
    return Incoming(
        f"{conversation} {activity['id'].id}",
        conversation,
        _sender(activity),
        Address(chat, route),
        command or _text(activity["text"].text, ours),
        author["name"].text,
        direct=activity["conversation"]["conversationType"].text == "personal",
        mentioned=bool(ours),
        attachments=[found for one in attached if (found := _attachment(one))],
        quoted=_quoted(entities, page),
        forwarded="schema.skype.com/Forward" in page,
        click=bool(command),
    )


def _sender(activity: Payload) -> str:
    """An object id is its directory's word, so it counts only together with the tenant."""
    tenant = activity["channelData"]["tenant"]["id"] or activity["conversation"]["tenantId"]
    user = activity["from"]["aadObjectId"]
    return f"{tenant.id}:{user.id}".lower() if tenant and user else activity["from"]["id"].id


def _text(text: str, our_mentions: Sequence[str]) -> str:
    text = _MENTION.sub(lambda found: "" if found[0] in our_mentions else f"@{found[1]}", text)
    return _QUOTE_MARK.sub("", text).replace("&nbsp;", " ").strip()


def _quoted(entities: Sequence[Payload], page: str) -> str:
    previews = [one["quotedReply"]["preview"].text for one in entities if one["type"].text == "quotedReply"]
    return "\n".join(filter(None, previews)) or html.unescape("\n".join(_PREVIEW.findall(page)))


def _attachment(item: Payload) -> Attachment | None:
    """None for the message's own HTML, and for a card."""
    kind, name = item["contentType"].text, item["name"].text
    if kind == _SHARED_FILE:
        media_type = mimetypes.types_map.get(f".{item['content']['fileType'].text.lower()}", "")
        return Attachment(f"{FILE} {item['content']['downloadUrl'].text}", name, media_type)
    if kind.startswith("image/"):
        return Attachment(f"{PICTURE} {item['contentUrl'].text}", name, kind)
    return None if kind == "text/html" or kind.startswith("application/vnd.microsoft.card.") else Attachment("", name)


def written(message: Outgoing) -> list[dict[str, Any]]:
    """As XML, the one format of Teams in which any text can be escaped."""
    parts = Styled.of(message).split(_MOST_CHARACTERS, lambda part: utf16_length(_xml(part)) <= _MOST_UNITS)
    pieces: list[dict[str, Any]] = [{"type": "message", "textFormat": "xml", "text": _xml(part)} for part in parts]
    if message.buttons:
        pieces = pieces or [{"type": "message"}]
        pieces[-1]["attachments"] = [_card(message.buttons)]
    return pieces


def _xml(styled: Styled) -> str:
    parts, opened = [], list[Span]()
    for text, over in [*styled.runs(), ("", ())]:
        while opened != list(over[: len(opened)]):
            parts.append(f"</{_TAGS[opened.pop().style]}>")
        parts += [f"<{_TAGS[span.style]}>" for span in over[len(opened) :]]
        opened, escaped = list(over), html.escape(text, quote=False)
        if not any(span.style is Style.BLOCK for span in over):
            escaped = re.sub(r"(?<=[ \n]) ", "\xa0", escaped).replace("\n", "<br/>")
        parts.append(escaped)
    return "".join(parts)


def _card(buttons: Sequence[Button]) -> dict[str, Any]:
    actions = [{"type": "Action.Submit", "title": one.label, "data": {"command": one.command}} for one in buttons]
    starts = range(0, len(actions), _BUTTONS_A_ROW)
    rows = [{"type": "ActionSet", "actions": actions[at : at + _BUTTONS_A_ROW]} for at in starts]
    content = {"type": "AdaptiveCard", "version": "1.2", "body": rows}
    return {"contentType": "application/vnd.microsoft.card.adaptive", "content": content}
