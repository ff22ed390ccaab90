"""Reading Telegram's updates. Whatever is here raises Malformed."""

from dataclasses import dataclass
from typing import Any

from pepe.protocol.text import one_line
from pepe.supervisor.platforms.errors import Malformed
from pepe.supervisor.platforms.messages import Address, Attachment, Incoming
from pepe.supervisor.platforms.payloads import Payload

KINDS = ("message", "callback_query")
TOPIC = "#"
_CHATS = ("private", "group", "supergroup")
# With the name and type of one that states none. An animation is a document too, so it comes first.
_FILES = {
    "animation": ("animation.mp4", "video/mp4"),
    "document": ("document", ""),
    "photo": ("photo.jpg", "image/jpeg"),
    "audio": ("audio", ""),
    "voice": ("voice.ogg", "audio/ogg"),
    "video": ("video.mp4", "video/mp4"),
    "video_note": ("video-note.mp4", "video/mp4"),
    "sticker": ("sticker", ""),
}
# What has no file, with the fields that describe it. A venue is a location too.
_OTHERS = {
    "venue": ("title", "address"),
    "location": ("latitude", "longitude"),
    "contact": ("first_name", "last_name", "phone_number"),
    "poll": ("question",),
    "dice": ("emoji", "value"),
    "checklist": ("title",),
    "game": ("title",),
    "story": (),
    "paid_media": (),
    "rich_message": (),
}


@dataclass(frozen=True)
class Bot:
    id: str
    username: str


def whole(field: Payload) -> int:
    if not isinstance(number := field.number, int):
        raise Malformed("A whole number is missing.")
    return number


def read(update: Payload, bot: Bot) -> Incoming | None:
    """None for what no person has said to this bot."""
    if update["callback_query"]:
        return _click(update["callback_query"], bot)
    return _message(update["message"], bot) if update["message"] else None


def _message(message: Payload, bot: Bot) -> Incoming | None:
    if message["chat"]["type"].text not in _CHATS or message["is_automatic_forward"]:
        return None
    if behalf := message["sender_chat"]:  # `from` is then a placeholder that all such senders share
        sender, name = f"chat:{whole(behalf['id'])}", behalf["title"].text
    elif message["from"]["is_bot"]:
        return None
    else:
        sender, name = _user(message["from"])
    forwarded = bool(message["forward_origin"] or message["via_bot"] or message["story"])
    if (heard := _heard(message, None if forwarded else bot)) is None:
        return None
    (text, mentioned), attachments = heard, _attachments(message)
    if not (text or attachments):
        return None
    # In a topic, a message that answers nothing comes as a reply to the topic's creation.
    replied = Payload(None) if message["reply_to_message"]["forum_topic_created"] else message["reply_to_message"]
    to_bot = bool(replied["from"]) and replied["from"]["id"].id == bot.id
    own = to_bot and not replied["forward_origin"]
    full, part = replied["text"].text or replied["caption"].text, message["quote"]["text"].text
    chat, conversation, route = _place(message)
    number, direct = whole(message["message_id"]), _is_direct(message, sender)
    return Incoming(
        f"{bot.id}:{chat}:{number}",
        conversation,
        sender,
        Address(chat, route if direct else {**route, "reply_to": number}),
        text,
        name,
        direct=direct,
        mentioned=mentioned or to_bot,
        attachments=attachments if own else attachments + _attachments(replied),
        quoted=full if own else part or full,
        quotes_bot=own,
        forwarded=forwarded,
    )


def _click(query: Payload, bot: Bot) -> Incoming | None:
    if not (message := query["message"]):
        return None
    # A client can send any data, so only that of a button which the message still has is taken for a command.
    rows = message["reply_markup"]["inline_keyboard"].items
    offered, data = [button["callback_data"].text for row in rows for button in row.items], query["data"].text
    if offered and data not in offered:
        return None
    (sender, name), (chat, conversation, route) = _user(query["from"]), _place(message)
    return Incoming(
        f"{bot.id}:click:{query['id'].id}",
        conversation,
        sender,
        Address(chat, {**route, "query": query["id"].id, "buttons_of": whole(message["message_id"])}),
        data if offered else "(a button that is gone)",
        name,
        direct=_is_direct(message, sender),
        click=True,
    )


def _user(user: Payload) -> tuple[str, str]:
    return str(whole(user["id"])), f"{user['first_name'].text} {user['last_name'].text}".strip()


def _is_direct(message: Payload, sender: str) -> bool:
    return message["chat"]["type"].text == "private" and message["chat"]["id"].id == sender


def _place(message: Payload) -> tuple[str, str, dict[str, Any]]:
    """The chat, the conversation and the route. Outside a forum, a thread is only a chain of replies."""
    chat = str(whole(message["chat"]["id"]))
    if not message["is_topic_message"]:
        return chat, chat, {}
    topic = whole(message["message_thread_id"])
    return chat, f"{chat}{TOPIC}{topic}", {"topic": topic}


def _heard(message: Payload, bot: Bot | None) -> tuple[str, bool] | None:
    """The text without the bot's name, and whether it had that. None for another bot's command."""
    text, entities = ("text", "entities") if message["text"] else ("caption", "caption_entities")
    units, handle = message[text].text.encode("utf-16-le"), bot and f"@{bot.username}".lower()

    def between(start: int, end: int | None = None) -> str:
        return units[2 * start : None if end is None else 2 * end].decode("utf-16-le", "replace")

    parts, done, mentioned = [], 0, False
    for entity in sorted(message[entities].items, key=lambda entity: whole(entity["offset"])):
        kind, start = entity["type"].text, whole(entity["offset"])
        word = between(start, end := start + whole(entity["length"]))
        if start < done:
            continue
        if kind == "text_link":
            word = f"{word} ({entity['url'].text})"
        elif bot and kind == "bot_command" and "@" in word:
            command, _, addressee = word.partition("@")
            if f"@{addressee}".lower() == handle:
                word, mentioned = command, True
            elif start == 0:
                return None
        elif bot and (
            (kind == "mention" and word.lower() == handle)
            or (kind == "text_mention" and entity["user"]["id"].id == bot.id)
        ):
            word, mentioned = "", True
            end += between(end, end + 1) in ((" ", ",", ":") if start == 0 else (" ",))
        else:
            continue
        parts += [between(done, start), word]
        done = end
    # A mention with nothing else still asks for an answer, as under a message that it replies to.
    return "".join([*parts, between(done)]).strip() or message[text].text.strip(), mentioned


def _attachments(message: Payload) -> tuple[Attachment, ...]:
    for kind, (name, media_type) in _FILES.items():
        if file := message[kind]:
            if kind == "photo":
                file = max(file.items, key=lambda size: (size["width"].number or 0) * (size["height"].number or 0))
            size = None if file["file_size"].value is None else whole(file["file_size"])
            name = file["file_name"].text or f"{name} {file['emoji'].text}".strip()
            return (Attachment(file["file_id"].id, name, file["mime_type"].text or media_type, size),)
    for kind, fields in _OTHERS.items():
        if (other := message[kind]).value is not None:
            values = (other[field] for field in fields if other[field].value is not None)
            words = [value.text if isinstance(value.value, str) else str(value.number) for value in values]
            return (Attachment("", one_line(" ".join([kind.replace("_", " "), *words]))),)
    return ()
