"""A channel's `config` and its lists of ids: checking what is given, and keeping secrets out of the file."""

import base64
import os
import re
from collections.abc import Mapping, Sequence

from pepe.protocol.errors import UsageError, suggest
from pepe.protocol.text import one_line
from pepe.supervisor.config.channel_schema import plain_id
from pepe.supervisor.config.secrets import Secrets, is_secret
from pepe.supervisor.config.values import checked_endpoint
from pepe.supervisor.config.view import Channel, Config, Project
from pepe.supervisor.platforms.adapter import Setting
from pepe.supervisor.platforms.providers import BUILTIN, adapter_type
from pepe.supervisor.slots.services import Services

LISTS = ("allowed_senders", "allowed_chats", "approvers")


def flag_of(key: str) -> str:
    return f"--{key.replace('_', '-')}"


async def declared_by(services: Services, project: Project, provider: str) -> Sequence[Setting]:
    """Raises UsageError if there is no such provider, or if it is a plugin that cannot run in the project."""
    if provider in BUILTIN:
        return adapter_type(provider).settings
    from pepe.supervisor.platforms.plugin import settings_of

    return await settings_of(services, project, provider)


def holds_a_secret(declared: Sequence[Setting], key: str, value: str) -> bool:
    return is_secret(key, value) or any(one.secret and one.key == key for one in declared)


def how_to_give(provider: str, key: str) -> str:
    return f"{flag_of(key)} VALUE" if provider in BUILTIN else f"--set {key}=VALUE"


def read_hours(text: str) -> list[int]:
    """Raises ValueError, which says what to write."""
    found = re.fullmatch(r"([0-9]{1,2}) *- *([0-9]{1,2})", text)
    if not found or max(hours := [int(hour) for hour in found.groups()]) > 24 or hours[0] == hours[1]:
        raise ValueError("the first hour and the one at which it ends, such as 8-22")
    return hours


def is_made(provider: str, key: str) -> bool:
    """Whether a new channel that is not given this setting gets a secret made for it."""
    return (provider, key) == ("webhook", "secret")


def made_secret() -> str:
    """In the form that the Standard Webhooks libraries take."""
    return f"whsec_{base64.b64encode(os.urandom(33)).decode()}"


def check_given(provider: str, declared: Sequence[Setting], given: Mapping[str, str]) -> None:
    """No error quotes a value. An empty one unsets its key, which may be any."""
    known = [setting.key for setting in declared]
    for key, value in ((key, value) for key, value in given.items() if value):
        if key not in known:
            takes = f"{suggest(key, known)} It takes: {', '.join(known) or 'none'}."
            raise UsageError(f"{provider} has no setting {one_line(key, 40)!r}.{takes}")
        if key.endswith("_url"):
            try:
                checked_endpoint(value)
            except ValueError:
                raise UsageError(f"{key} needs a whole URL, such as https://example.com/path.") from None


def missing(declared: Sequence[Setting], settings: Mapping[str, str]) -> list[str]:
    return [one.key for one in declared if one.required and not settings.get(one.key)]


def twin_of(secrets: Secrets, config: Config, channel: Channel) -> Channel | None:
    """Another channel with the same Telegram token. Telegram gives each message to only one of the two."""

    def token(one: Channel) -> str:
        return secrets.peek(one.entry.config.get("bot_token", "").strip()) if one.provider == "telegram" else ""

    own = token(channel)
    return next((other for other in config.channels if own and other.id != channel.id and token(other) == own), None)


def checked_id(provider: str, key: str, given: str) -> str:
    """As the platform writes it. `key` is one of LISTS."""
    adapter, id_ = adapter_type(provider), plain_id(provider, given.strip())
    is_chat = key == "allowed_chats"
    example = adapter.chat_example if is_chat else adapter.sender_example
    pattern = adapter.chat_pattern if is_chat else adapter.sender_pattern
    if not (re.fullmatch(pattern, id_) and id_.isprintable()) or id_ == "*":
        kind = "chat" if is_chat else "sender"
        raise UsageError(f"{one_line(given, 80)!r} is no id of a {kind} on {adapter.title}. One looks like {example}.")
    return id_
