"""Reading what Slack posts: events as JSON, and clicks and slash commands as forms."""

import re
from urllib.parse import parse_qsl

from pepe.supervisor.platforms.errors import Malformed
from pepe.supervisor.platforms.messages import Address, Attachment, Incoming, Parsed, Response
from pepe.supervisor.platforms.payloads import Payload

_SAID_BY_A_PERSON = ("", "file_share", "thread_broadcast", "me_message")
_SLACKBOT = "USLACKBOT"
_BRACKETED = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>")
_MOST_FIELDS = 100
_NO_THREAD = (
    "In a channel each thread is a conversation, and Slack does not say which one you mean. "
    "Mention me in that thread, with the command after my name, such as /stop."
)


def read(body: bytes) -> Parsed:
    # The content type is not signed, so the body itself says what it is.
    if not re.match(rb"\w+=", body):
        return _event(Payload.of(body))
    try:
        form = dict(parse_qsl(body.decode(), max_num_fields=_MOST_FIELDS))
    except ValueError:
        raise Malformed("The body is not a form.") from None
    if "payload" in form:
        return _interaction(Payload.of(form["payload"]))
    return Parsed() if "ssl_check" in form else _slash_command(Payload(form))


def _event(body: Payload) -> Parsed:
    if (kind := body["type"].id) == "url_verification":
        return Parsed(response=Response(200, body["challenge"].id))
    event = body["event"]
    if kind != "event_callback" or event["type"].id not in ("message", "app_mention"):
        return Parsed()
    bots = {one["user_id"].text for one in body["authorizations"].items if one["is_bot"]}
    if event["bot_id"] or event["subtype"].text not in _SAID_BY_A_PERSON or event["user"].text in (*bots, _SLACKBOT):
        return Parsed()
    sender, channel, ts, text = event["user"].id, event["channel"].id, event["ts"].id, event["text"].text
    if (called := event["type"].text == "app_mention") and not bots:
        bots = set(re.findall(r"^\s*<@(\w+)", text))
    conversation, address = _place(sender, channel, event["thread_ts"].text, ts)
    profile = event["user_profile"]
    message = Incoming(
        f"{channel}:{ts}",  # `message` and `app_mention` for one post differ in their event_id, and agree in this
        conversation,
        sender,
        address,
        _plain(text, bots).strip(),
        profile["display_name"].text or profile["real_name"].text,
        direct=_is_direct(channel),
        mentioned=called or any(target[1:] in bots for target, _ in _BRACKETED.findall(text) if target[:1] == "@"),
        attachments=[_attachment(item) for item in event["files"].items],
        quoted="\n".join(_plain(one["text"].text, set()) for one in event["attachments"].items if one["is_share"]),
    )
    return Parsed([message])


def _interaction(body: Payload) -> Parsed:
    actions = body["actions"].items if body["type"].id == "block_actions" else []
    if not (actions and actions[0]["type"].text == "button" and body["message"]):
        return Parsed()
    sender, channel, shown = body["user"]["id"].id, body["channel"]["id"].id, body["message"]
    conversation, address = _place(sender, channel, shown["thread_ts"].text, ts := shown["ts"].id)
    kept = [block.value for block in shown["blocks"].items if block["type"].text != "actions"]
    click = Incoming(
        f"{channel}:{ts}:{sender}:{actions[0]['action_ts'].id}",
        conversation,
        sender,
        Address(address.chat, {**address.route, "pressed": {"ts": ts, "blocks": kept}}),
        actions[0]["value"].text,
        body["user"]["username"].text,
        direct=_is_direct(channel),
        click=True,
    )
    return Parsed([click])


def _slash_command(form: Payload) -> Parsed:
    sender, trigger, words = form["user_id"].id, form["trigger_id"].id, _plain(form["text"].text, set()).strip()
    if not _is_direct(form["channel_id"].id):
        return Parsed(response=Response.of({"response_type": "ephemeral", "text": _NO_THREAD}))
    # It may have been typed in a direct message with someone else, so the answer goes to the sender and not there.
    text = f"/{words.removeprefix('/') or 'help'}"
    return Parsed([Incoming(trigger, sender, sender, Address(sender), text, form["user_name"].text, direct=True)])


def _is_direct(channel: str) -> bool:
    return channel.startswith("D")


def _place(sender: str, channel: str, thread: str, ts: str) -> tuple[str, Address]:
    """A direct chat goes by its user's id, which is what an operator knows and what a slash command gives."""
    if _is_direct(channel):
        return sender, Address(sender, {"channel": channel, **({"thread_ts": thread} if thread else {})})
    return f"{channel}:{thread or ts}", Address(channel, {"thread_ts": thread or ts})


def _attachment(item: Payload) -> Attachment:
    size = item["size"].number
    return Attachment(item["id"].id, item["name"].text, item["mimetype"].text, size if isinstance(size, int) else None)


def _plain(text: str, bots: set[str]) -> str:
    def spelled(found: re.Match[str]) -> str:
        target, label = found[1], found[2] or ""
        match target[:1]:
            case "@" if target[1:] in bots:
                return ""
            case "@" | "#":
                return target[0] + (label or target[1:])
            case "!":
                return label or f"@{target[1:]}"
        # Slack makes a link of a bare domain or address, with what was typed as its label.
        if label and re.sub("^(https?://|mailto:|tel:)", "", target) == label:
            return label
        return f"{label} ({target})" if label not in ("", target) else target

    return _BRACKETED.sub(spelled, text).replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
