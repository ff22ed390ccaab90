"""Reading Google Chat's events, in the form of a Chat app and in that of a Workspace add-on."""

import re
from dataclasses import dataclass, replace

from pepe.supervisor.platforms.errors import Malformed
from pepe.supervisor.platforms.messages import Address, Attachment, Incoming
from pepe.supervisor.platforms.payloads import Payload

SPACE = "spaces/[A-Za-z0-9_-]{1,100}"
USER = "users/[0-9]{1,40}"
_MESSAGE = f"{SPACE}/messages/[A-Za-z0-9_-][A-Za-z0-9_.-]*"
# Each kind of event that holds a message, and whether it is a click. A mention can add the app to a space.
_TYPES = {"MESSAGE": False, "ADDED_TO_SPACE": False, "APP_COMMAND": False, "CARD_CLICKED": True}
_PAYLOADS = {"messagePayload": False, "appCommandPayload": False, "buttonClickedPayload": True}


@dataclass(frozen=True)
class _Event:
    """`head` has the user and the time, and `body` the message and the space."""

    head: Payload
    body: Payload
    common: Payload
    click: bool


def named(name: Payload, pattern: str) -> str:
    """A resource's name, fit for a URL's path."""
    if not re.fullmatch(pattern, name.id):
        raise Malformed("The name of a space or of a message is not well formed.")
    return name.id


def read(payload: Payload) -> Incoming | None:
    event = _event(payload)
    if event is None or not (message := event.body["message"]):
        return None
    user, space = event.head["user"], event.body["space"] or event.head["space"]
    if user["type"].text == "BOT":
        return None
    chat, name, sender = named(space["name"], SPACE), named(message["name"], _MESSAGE), user["name"].id
    route = {"thread": thread} if (thread := _thread(space, message)) else {}
    if message["privateMessageViewer"]:
        route["viewer"] = sender
    direct = space["singleUserBotDm"].value is True
    base = Incoming(name, thread or chat, sender, Address(chat, route), "", user["displayName"].text, direct)
    if event.click:
        command = event.common["parameters"]["command"].text or _parameter(payload["action"])
        when, address = event.head["eventTime"].value, Address(chat, {**route, "card": name})
        return replace(base, id=f"{name} {sender} {when} {command}", address=address, text=command, click=True)
    quote = message["quotedMessageMetadata"]
    mentions = [one["userMention"]["user"]["type"].text for one in message["annotations"].items]
    return replace(
        base,
        text=_text(message, mentions),
        # Chat sends only what is meant for the app, and messages with a link that the app offers to preview.
        mentioned="BOT" in mentions or not message["matchedUrl"],
        attachments=[_attachment(item) for item in message["attachment"].items],
        quoted=quote["quotedMessageSnapshot"]["text"].text,
        forwarded=quote["quoteType"].text == "FORWARD",
    )


def _event(payload: Payload) -> _Event | None:
    if chat := payload["chat"]:
        key = next((key for key in _PAYLOADS if chat[key]), None)
        return _Event(chat, chat[key], payload["commonEventObject"], _PAYLOADS[key]) if key else None
    kind = payload["type"].text
    return _Event(payload, payload, payload["common"], _TYPES[kind]) if kind in _TYPES else None


def _thread(space: Payload, message: Payload) -> str:
    """Every message has one, but only in a named space can a reply go into it."""
    is_named = space["spaceType"].text == "SPACE" if space["spaceType"] else space["type"].text == "ROOM"
    threaded = is_named and space["spaceThreadingState"].text != "UNTHREADED_MESSAGES"
    return message["thread"]["name"].id if threaded and message["thread"] else ""


def _parameter(action: Payload) -> str:
    return next((one["value"].text for one in action["parameters"].items if one["key"].text == "command"), "")


def _text(message: Payload, mentions: list[str]) -> str:
    """`argumentText` lacks the app's mention, but also the name of a slash command."""
    whole = message["slashCommand"] or not (message["argumentText"] or "BOT" in mentions)
    return message["text" if whole else "argumentText"].text.strip()


def _attachment(item: Payload) -> Attachment:
    reference = item["attachmentDataRef"]["resourceName"].text
    return Attachment(reference, item["contentName"].text, item["contentType"].text)
