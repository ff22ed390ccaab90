"""Discord's slash commands, and what an interaction comes to."""

import re
import time
from typing import Any

from pepe.supervisor.platforms.errors import Malformed
from pepe.supervisor.platforms.messages import Address, Attachment, Incoming, Parsed, Response
from pepe.supervisor.platforms.payloads import Payload

SNOWFLAKE = "[0-9]{1,20}"
EPHEMERAL = 1 << 6
_PING, _COMMAND, _COMPONENT = 1, 2, 3
_PONG, _MESSAGE, _DEFERRED, _DEFERRED_UPDATE = 1, 4, 5, 6
_STRING, _ATTACHMENT = 3, 11
_IN_GUILD, _WITH_THE_BOT = 0, 1
_GUILD_INSTALL, _USER_INSTALL = "0", "1"

_ASK = [
    {"type": _STRING, "name": "text", "description": "Your message", "required": True},
    {"type": _ATTACHMENT, "name": "file", "description": "A file to go with it"},
]
_ANSWER = [{"type": _STRING, "name": "text", "description": "The run, then your answer", "required": True}]
_OURS: dict[str, tuple[str, list[Any]]] = {
    "new": ("Start a new conversation", []),
    "stop": ("Stop the work in progress", []),
    "model": ("Show or change the model", [{"type": _STRING, "name": "name", "description": "The model to use"}]),
    "status": ("Show the agent, the context and the budget", []),
    "answer": ("Answer a graph's question", _ANSWER),
    "whoami": ("Show your id and this channel's", []),
    "help": ("List the commands", []),
}
COMMANDS = [
    {"type": 1, "name": name, "description": description, "options": options, "contexts": [_IN_GUILD, _WITH_THE_BOT]}
    for name, (description, options) in {"ask": ("Write to the agent", _ASK), **_OURS}.items()
]


def read(body: Payload) -> Parsed:
    """The route has the interaction's `token`, when it came (`at`), and for `private` replies their reader's id."""
    if (kind := body["type"].number) == _PING:
        return Parsed(response=Response.of({"type": _PONG}))
    if kind not in (_COMMAND, _COMPONENT):
        raise Malformed("type is not that of a ping, a command or a button.")
    user, data, click = body["member"]["user"] or body["user"], body["data"], kind == _COMPONENT
    sender, chat = _snowflake(user["id"]), _snowflake(body["channel_id"] or body["channel"]["id"])
    if not re.fullmatch(r"[\w-][\w.:=-]{0,2000}", token := body["token"].text, re.ASCII):
        raise Malformed("token is missing, or is not one.")
    text, attachments = (data["custom_id"].id, []) if click else _said(data)
    if user["bot"].value is True or not (text.strip() or attachments):
        return Parsed(response=_privately("Write your message after /ask."))
    private, owners = click or data["name"].text in _OURS, body["authorizing_integration_owners"]
    route = {
        "token": token,
        "at": time.time(),
        "click": click,
        "private": sender if private else None,
        "capped": bool(owners[_USER_INSTALL]) and owners[_GUILD_INSTALL].value is None,
    }
    message = Incoming(
        _snowflake(body["id"]),
        f"{chat}:{sender}",
        sender,
        Address(chat, route),
        text,
        body["member"]["nick"].text or user["global_name"].text or user["username"].text,
        # A chat between two people is of type DM too, so the channel's type does not tell.
        direct=body["context"].number == _WITH_THE_BOT,
        mentioned=True,
        attachments=attachments,
        click=click,
    )
    deferred = {"type": _DEFERRED_UPDATE} if click else {"type": _DEFERRED, "data": {"flags": EPHEMERAL * private}}
    refused = _privately(f"You are not allowed to use this app. Its operator can allow your id, {sender}.")
    return Parsed([message], Response.of(deferred), refused)


def _said(data: Payload) -> tuple[str, list[Attachment]]:
    """A command of the operator's own making is read like /ask."""
    words, attachments = [f"/{name}"] if (name := data["name"].text) in _OURS else [], []
    options = data["options"].items
    while options and options[0]["options"]:  # a subcommand
        options = options[0]["options"].items
    for option in options:
        if option["type"].number == _ATTACHMENT:
            file = data["resolved"]["attachments"][option["value"].id]
            size = file["size"].value if type(file["size"].value) is int else None
            attachments.append(Attachment(file["url"].text, file["filename"].text, file["content_type"].text, size))
        elif (value := option["value"]).value is not None:
            words.append(str(value.value) if isinstance(value.value, int | float) else value.text)
    return " ".join(words), attachments


def _snowflake(field: Payload) -> str:
    if not re.fullmatch(SNOWFLAKE, field.id):
        raise Malformed("An id is not a number.")
    return field.id


def _privately(text: str) -> Response:
    data = {"content": text, "flags": EPHEMERAL, "allowed_mentions": {"parse": []}}
    return Response.of({"type": _MESSAGE, "data": data})
