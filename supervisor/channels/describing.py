"""A channel and its state, without its secrets."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pepe.protocol.wording import counted
from pepe.supervisor.channels.changes import FIELDS
from pepe.supervisor.channels.intake import how_to_allow
from pepe.supervisor.channels.settings import holds_a_secret
from pepe.supervisor.config.connections import whereabouts
from pepe.supervisor.config.view import Channel, Config
from pepe.supervisor.platforms.adapter import Setting
from pepe.supervisor.platforms.providers import adapter_type
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.contacts import Contacts
from pepe.supervisor.store.inbox import Inbox
from pepe.supervisor.store.outbox import Outbox, State


@dataclass(frozen=True)
class TurnedAway:
    """`name` is anybody's text. `allow` is the command that lets them in."""

    sender: str
    name: str
    chat: str
    at: float
    allow: str


@dataclass(frozen=True)
class Standing:
    """`waiting` are yet to be answered, and `queued` to be sent. `last_error` is of a queued one, if one has any."""

    polling_trouble: str | None
    waiting: int
    queued: int
    failed: int
    last_error: str | None
    strangers: list[TurnedAway]


def described(config: Config, channel: Channel) -> dict[str, Any]:
    """Of a secret it says where it is. `agent` is None if that is gone."""
    agent, declared = config.agent_on(channel), adapter_type(channel.provider).settings
    return {
        "name": channel.handle,
        "id": channel.id,
        "provider": channel.provider,
        "project": channel.project.name,
        **{key: getattr(channel.entry, key) for key in FIELDS},
        "agent": agent and agent.handle,
        "url": url_of(config, channel),
        "config": {key: shown_setting(declared, key, value) for key, value in channel.entry.config.items()},
    }


def standing(services: Services, channel: Channel) -> Standing:
    """It blocks."""
    inbox, outbox = Inbox(services.database), Outbox(services.database)
    troubled = outbox.last_trouble(channel.id, State.QUEUED) or outbox.last_trouble(channel.id, State.FAILED)
    strangers = [
        TurnedAway(one.sender, one.name, one.chat, one.at, how_to_allow(channel, one.sender))
        for one in Contacts(services.database).strangers(channel.id)
        if not channel.lets_in(one.sender, one.chat)
    ]
    counts = inbox.count(channel.id), outbox.count(channel.id, State.QUEUED), outbox.count(channel.id, State.FAILED)
    trouble = inbox.poll(channel.id).trouble if channel.entry.enabled else None
    return Standing(trouble, *counts, troubled.error if troubled else None, strangers)


def public_host(config: Config) -> str | None:
    return next((host for host in config.document.server.hosts if "*" not in host and ":" not in host), None)


def url_of(config: Config, channel: Channel, listening: tuple[str, int] | None = None) -> str | None:
    """As far as the config, or `listening`, tells where the server is. None for a channel that polls."""
    if adapter_type(channel.provider).polls:
        return None
    if name := public_host(config):
        return f"https://{name}{channel.path}"
    host, port = listening or (config.document.server.host, config.document.server.port)
    host = "127.0.0.1" if host in ("0.0.0.0", "::", "lan") else host
    return f"http://{f'[{host}]' if ':' in host else host}:{port}{channel.path}"


def access(channel: Channel) -> str:
    """Who is answered, in a few words."""
    entry = channel.entry
    counts = {"sender": len({*entry.allowed_senders, *entry.approvers}), "chat": len(entry.allowed_chats)}
    named = ", ".join(counted(count, kind) for kind, count in counts.items() if count)
    return "anyone" if entry.open else named or "nobody"


def command(verb: str, channel: Channel, *words: str) -> str:
    return shlex.join(["pepe", "channel", verb, channel.handle, *words])


def shown_setting(declared: Sequence[Setting], key: str, value: str) -> str:
    if holds_a_secret(declared, key, value):
        return whereabouts(value)
    return re.sub(r"(?<=//)[^/]*@|\?.*", "", value, flags=re.DOTALL) if "://" in value else value
