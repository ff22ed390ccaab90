"""What passes between the channel core and an adapter. Messages and addresses are stored as JSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Address:
    """`chat` is what `--deliver` names: its messages go out in order. `route` is the adapter's, such as a thread."""

    chat: str
    route: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Attachment:
    """`reference` is what the adapter needs to download it. The rest is the sender's claim."""

    reference: str
    name: str = ""
    media_type: str = ""
    size: int | None = None


@dataclass(frozen=True)
class Incoming:
    """`id` is the same each time that the platform delivers it. `conversation` names its session.

    `sender` is an id that the platform vouches for, and `sender_name` is anybody's text. In a `direct` chat nobody
    else reads or writes. `mentioned` is whether a message in any other chat is meant for the bot.
    """

    id: str
    conversation: str
    sender: str
    address: Address
    text: str = ""
    sender_name: str = ""
    direct: bool = False
    mentioned: bool = False
    attachments: Sequence[Attachment] = ()
    quoted: str = ""
    """The text of the message that it replies to."""
    forwarded: bool = False
    click: bool = False
    """A button was pressed, and the text is that button's command."""
    inline: bool = False
    """The sender waits for the reply in the response to its request."""
    quotes_bot: bool = False
    """The platform vouches that `quoted` is the bot's own words, so it does not taint."""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Incoming":
        attachments = tuple(Attachment(**item) for item in stored["attachments"])
        return cls(**{**stored, "address": Address(**stored["address"]), "attachments": attachments})


@dataclass(frozen=True)
class Button:
    """Pressing it is the same as typing `command`, which is ASCII and 64 bytes at most."""

    label: str
    command: str


@dataclass(frozen=True)
class File:
    name: str
    data: bytes


@dataclass(frozen=True)
class Outgoing:
    """Without `markdown` the text is shown to the letter. Buttons go with its last piece. A file's is its caption."""

    text: str
    markdown: bool = False
    buttons: Sequence[Button] = ()
    file: File | None = None


@dataclass(frozen=True)
class Hook:
    """A webhook's request, as it came. Header names are in lower case."""

    headers: Mapping[str, str]
    query: Mapping[str, str]
    body: bytes


@dataclass(frozen=True)
class Response:
    status: int = 200
    body: str = ""
    media_type: str = "text/plain"

    @classmethod
    def of(cls, value: object, status: int = 200) -> "Response":
        return cls(status, json.dumps(value), "application/json")


@dataclass(frozen=True)
class Parsed:
    """`response` is sent once the messages are stored. `refused` takes its place if no sender was let in."""

    messages: Sequence[Incoming] = ()
    response: Response = Response()
    refused: Response | None = None
