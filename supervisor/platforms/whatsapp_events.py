"""Reading a delivery from WhatsApp's Cloud API, which may hold several messages, and for several numbers."""

from collections.abc import Mapping, Sequence

from pepe.supervisor.platforms.errors import Malformed
from pepe.supervisor.platforms.messages import Address, Attachment, Incoming
from pepe.supervisor.platforms.payloads import Payload

_MEDIA = ("image", "document", "audio", "video", "sticker")


def changes_for(phone_number_id: str, body: Payload) -> list[Payload]:
    """An app has one webhook for all of its numbers."""
    if body["object"].id != "whatsapp_business_account":
        return []
    changes = (change for entry in body["entry"].items for change in entry["changes"].items)
    values = (change["value"] for change in changes if change["field"].text == "messages")
    return [value for value in values if value["metadata"]["phone_number_id"].id == phone_number_id]


def messages_in(changes: Sequence[Payload]) -> list[Incoming]:
    """One that cannot be read does not cost the others of its delivery."""
    found, faults = [], []
    for value in changes:
        contacts = value["contacts"].items
        names = {one[key].text: one["profile"]["name"].text for one in contacts for key in ("wa_id", "user_id")}
        for item in value["messages"].items:
            try:
                found.append(_message(item, names))
            except Malformed as error:
                faults.append(error)
    if faults and not any(found):
        raise faults[0]
    return [message for message in found if message]


def failures_in(changes: Sequence[Payload]) -> list[Payload]:
    """The errors of messages that the API took, and then could not deliver."""
    statuses = (status for value in changes for status in value["statuses"].items)
    return [error for status in statuses if status["status"].text == "failed" for error in status["errors"].items[:1]]


def _message(item: Payload, names: Mapping[str, str]) -> Incoming | None:
    kind, attachments, click = item["type"].id, [], False
    content = item[kind]
    match kind:
        case _ if item["group_id"]:
            return None
        case "text":
            text = content["body"].text
        case "button":
            text = content["text"].text
        case "interactive" if content["type"].text in ("button_reply", "list_reply"):
            reply = content[content["type"].text]
            click = reply["id"].text.startswith("/")  # other software may send buttons from the same number
            text = reply["id" if click else "title"].text
        case "location":
            place = [content["name"].text, content["address"].text]
            point = f"{content['latitude'].value}, {content['longitude'].value}"
            text = f"Location: {', '.join(filter(None, [*place, point]))}"
        case "contacts":
            text = "\n".join(map(_contact, content.items))
        case _ if kind in _MEDIA:
            text, media_type = content["caption"].text, content["mime_type"].text.partition(";")[0]
            attachments.append(Attachment(content["id"].id, content["filename"].text, media_type))
        case _:
            return None
    # Someone with a username may come without a phone number.
    sender, context = item["from" if item["from"] or not item["from_user_id"] else "from_user_id"].id, item["context"]
    return Incoming(
        item["id"].id,
        sender,
        sender,
        Address(sender),
        text,
        names.get(sender, ""),
        direct=True,
        attachments=attachments,
        forwarded=bool(context["forwarded"] or context["frequently_forwarded"]),
        click=click,
    )


def _contact(card: Payload) -> str:
    ways = [*(one["phone"].text for one in card["phones"].items), *(one["email"].text for one in card["emails"].items)]
    return f"Contact: {', '.join(filter(None, [card['name']['formatted_name'].text, *ways]))}"
