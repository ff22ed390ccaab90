"""Where the result of unattended work goes: `log`, PROVIDER:CHAT, or PROVIDER/CHANNEL:CHAT."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass

from pepe.protocol.errors import PepeError, UsageError, suggest
from pepe.protocol.text import one_line
from pepe.supervisor.config.channel_schema import plain_id
from pepe.supervisor.config.view import Agent, Channel, Config
from pepe.supervisor.platforms.errors import PlatformError
from pepe.supervisor.platforms.messages import Address
from pepe.supervisor.platforms.providers import BUILTIN, Adapters, adapter_type
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.contacts import Contacts

LOG = "log"
HERE = "here"


class DeliveryError(PepeError):
    """Nothing can be sent to the target, as things stand."""


@dataclass(frozen=True)
class Target:
    """The channel stands before the first colon, since a chat's id can hold colons and slashes."""

    provider: str
    channel: str
    chat: str

    @classmethod
    def read(cls, written: str) -> "Target":
        head, _, chat = written.strip().partition(":")
        provider, _, channel = head.partition("/")
        return cls(provider.lower(), channel, plain_id(provider.lower(), chat))

    @classmethod
    def of(cls, channel: Channel, chat: str) -> "Target":
        return cls(channel.provider.lower(), channel.name, chat)

    def __str__(self) -> str:
        return f"{self.provider}{'/' * bool(self.channel)}{self.channel}:{self.chat}"


def check(services: Services, agent: Agent, written: str, *, by_chat: bool = False) -> str:
    """The target as it is stored. Only the operator may name one that cannot be reached yet, or a chat nobody knows."""
    if written.strip().lower() == LOG:
        return LOG
    target, shown = Target.read(written), repr(one_line(written, 80))
    name, own = target.provider, _channels(services.file.current(), agent)
    if name not in (providers := list(dict.fromkeys([*BUILTIN, *(channel.provider.lower() for channel in own)]))):
        raise UsageError(
            f"Nothing can be delivered to {shown}.{suggest(name, [LOG, *providers])} "
            f"Write {LOG}, or PROVIDER:TARGET with one of {', '.join(providers)}."
        )
    if not re.fullmatch((kind := adapter_type(name)).chat_pattern, target.chat):
        raise UsageError(f"{shown} is no {name} target. Write one like {name}:{kind.chat_example}.")
    if not (by_chat or target.channel):
        return str(target)
    try:
        channel = channel_for(services, agent, str(target))
        if by_chat:
            resolve(services, agent, str(Target.of(channel, target.chat)), by_chat=True)
    except DeliveryError as error:
        raise UsageError(f"{error} {f'Deliver to {LOG} instead' if by_chat else 'See `pepe channel list`'}.") from None
    return str(Target.of(channel, target.chat))


def for_turn(services: Services, agent: Agent, written: str | None, here: str | None, sender: str | None) -> str:
    """What a tool's `deliver` means, yet to be checked. `here` is the chat that its turn comes from."""
    written = (written or "").strip()
    if not written:
        return here if here and not obstacle(services, agent, here, by_chat=True) else LOG
    if written.lower() == HERE:
        if here is None:
            raise UsageError(f"This conversation is not on a channel. Deliver to {LOG}, or to PROVIDER:TARGET.")
        return here
    if here and written.lower() != LOG and not channel_for(services, agent, here).knows(sender or ""):
        # On an open channel, the chats that it knows are other customers'.
        ours, wanted = Target.read(here), Target.read(written)
        if (wanted.provider, wanted.chat) != (ours.provider, ours.chat):
            raise UsageError(f"For this sender, deliver to {HERE} or to {LOG}.")
        return here
    return written


def channel_for(services: Services, agent: Agent, written: str) -> Channel:
    """One of the agent's own project. Raises DeliveryError."""
    config, target = services.file.current(), Target.read(written)
    found = [
        channel
        for channel in _channels(config, agent)
        if channel.provider.lower() == target.provider and target.channel.lower() in ("", channel.name.lower())
    ]
    if not found:
        lacking = f"{target.provider} channel {one_line(target.channel, 80)}".strip()
        raise DeliveryError(f"Project {agent.project.name} has no {lacking}, so nothing can be sent to {target}.")
    return max(
        found, key=lambda one: (_knows(services, one, target.chat), serves(config, one, agent.id), one.entry.enabled)
    )


def resolve(services: Services, agent: Agent, written: str, *, by_chat: bool = False) -> tuple[Channel, Address]:
    """Raises DeliveryError."""
    channel, chat = channel_for(services, agent, written), Target.read(written).chat
    if by_chat and not _knows(services, channel, chat):
        raise DeliveryError(f"The channel {channel.name} neither allows the chat {chat} nor has heard from it.")
    contact = Contacts(services.database).in_chat(channel.id, chat)
    known = Address(chat, json.loads(contact.route)) if contact else None
    try:
        return channel, Adapters(services).of(channel).address_of(chat, known)
    except PlatformError as error:
        raise DeliveryError(f"The channel {channel.name} cannot write to {chat}. {error}") from None


def obstacle(services: Services, agent: Agent, target: str, *, by_chat: bool = False) -> str | None:
    """Why a delivery to a checked target would not arrive now."""
    try:
        if target != LOG and not (channel := resolve(services, agent, target, by_chat=by_chat)[0]).entry.enabled:
            return disabled(channel)
    except DeliveryError as error:
        return str(error)
    return None


def disabled(channel: Channel) -> str:
    return f"The channel {channel.name} is disabled, so nothing is sent until it is enabled."


def unanswerable(services: Services, agent: Agent, target: str) -> str | None:
    """The warning for a target that gets questions, if nobody there may answer one."""
    with suppress(DeliveryError):
        if target != LOG and not (channel := channel_for(services, agent, target)).entry.approvers:
            return (
                f"The channel {channel.name} has no approver, so nobody can answer the graph's questions there. "
                f"To name one: `pepe channel allow {channel.handle} ID --approver`."
            )
    return None


def serves(config: Config, channel: Channel, agent_id: str) -> bool:
    """Whether it is this agent that answers on the channel."""
    try:
        return config.agent(channel.entry.agent, channel.project.id).id == agent_id
    except UsageError:
        return False


def _channels(config: Config, agent: Agent) -> list[Channel]:
    return [channel for channel in config.channels if channel.project.id == agent.project.id]


def _knows(services: Services, channel: Channel, chat: str) -> bool:
    if chat in channel.entry.allowed_chats or channel.knows(chat):
        return True
    contact = Contacts(services.database).in_chat(channel.id, chat)
    return bool(contact and channel.lets_in(contact.sender, chat))
