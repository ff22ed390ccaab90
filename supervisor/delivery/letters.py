"""A message as the outbox stores it."""

import hashlib
import json
import os
import time
from dataclasses import asdict

from pepe.protocol.text import clip, well_formed
from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.config.view import Channel
from pepe.supervisor.platforms.messages import Address, Button, File, Outgoing
from pepe.supervisor.store.outbox import Letter

MOST_CHARACTERS = 100_000
KEPT_SECONDS = 24 * 3600


def id_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def shown(secrets: Secrets, text: str) -> str:
    return clip(well_formed(secrets.mask(text)), MOST_CHARACTERS).replace("\0", "")


def written(
    secrets: Secrets,
    channel: Channel,
    address: Address,
    message: Outgoing,
    *,
    key: str | None = None,
    seconds: float = KEPT_SECONDS,
) -> Letter:
    """Of those with the same `key`, one is sent. After `seconds` it is given up."""
    stored = {
        "route": dict(address.route),
        "text": shown(secrets, message.text),
        "markdown": message.markdown,
        "buttons": [{**asdict(button), "label": shown(secrets, button.label)} for button in message.buttons],
        "file": message.file and well_formed(message.file.name),
    }
    letter_id = id_of(channel.id, key) if key else os.urandom(16).hex()
    data = message.file.data if message.file else None
    return Letter(letter_id, channel.id, address.chat, json.dumps(stored), data, time.time() + seconds)


def read(chat: str, message: str, data: bytes | None) -> tuple[Address, Outgoing]:
    stored = json.loads(message)
    buttons = tuple(Button(**button) for button in stored["buttons"])
    file = None if data is None else File(stored["file"], data)
    return Address(chat, stored["route"]), Outgoing(stored["text"], stored["markdown"], buttons, file)
