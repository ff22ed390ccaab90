"""A platform's message as the agent gets it, and the turn that it starts."""

import hashlib

from pepe.protocol.errors import ToolError
from pepe.protocol.limits import MIB
from pepe.protocol.text import clip, one_line, untrusted
from pepe.supervisor.channels import attachments
from pepe.supervisor.channels.host import Arrival, Office
from pepe.supervisor.channels.prompts import People, Prompts
from pepe.supervisor.config.view import Agent, Channel
from pepe.supervisor.context.inert import inert
from pepe.supervisor.delivery.targets import Target
from pepe.supervisor.platforms.messages import File, Incoming, Outgoing
from pepe.supervisor.sessions.relay import Relay
from pepe.supervisor.sessions.said import Said
from pepe.supervisor.sessions.stored import LONGEST_KEY
from pepe.supervisor.turn.request import TurnRequest

MOST_CHARACTERS = 100_000
_QUOTED_CHARACTERS = 2000


def session_key(channel: Channel, conversation: str) -> str:
    """By the channel's id: under a namesake the same sender's id may be another person's."""
    head = f"{channel.provider}:{channel.id}:"
    plain = len(head + conversation) <= LONGEST_KEY and conversation.isprintable() and not conversation.startswith("#")
    return head + (conversation if plain else f"#{hashlib.sha256(conversation.encode()).hexdigest()[:40]}")


def outside_in(office: Office, channel: Channel, message: Incoming) -> list[str]:
    """Only a poll is ours from end to end: what a webhook brings is outside content, whoever it says wrote it.

    Where unnamed senders share the conversation, their words are part of every turn in it.
    """
    shared = not message.direct and (channel.entry.open or message.address.chat in channel.entry.allowed_chats)
    ours = office.adapters.of(channel).polls and channel.knows(message.sender) and not shared
    return [] if ours else [f"{channel.provider} message"]


async def heard(office: Office, channel: Channel, agent: Agent, arrival: Arrival) -> Said:
    message, adapter = arrival.message, office.adapters.of(channel)
    text, outside = inert(clip(message.text, MOST_CHARACTERS)), outside_in(office, channel, message)
    if message.forwarded:
        text = untrusted("forwarded message", text)
        outside.append("forwarded message")
    if message.quoted:
        text = f"{untrusted('quoted message', clip(message.quoted, _QUOTED_CHARACTERS))}\n{text}"
        if not message.quotes_bot:
            outside.append("quoted message")
    if not message.direct:
        text = f"{inert(one_line(message.sender_name or message.sender, 80))}: {text}"
    images: list[str] = []
    if message.attachments:
        home = office.services.file.home
        workspace = home.make(home.workspace(agent.project.name, agent.name))
        attached = await attachments.fetch(adapter, workspace, message.attachments)
        text, images = "\n\n".join(filter(None, [text, *attached.notes])), attached.images
        outside.append(attachments.SOURCE)
    return Said(text, tuple(images), outside=tuple(outside), receipt=arrival.id)


def request_for(office: Office, prompts: Prompts, channel: Channel, message: Incoming) -> TurnRequest:
    """With no prompt yet."""
    adapter, people = office.adapters.of(channel), People(office, prompts, channel, message)

    async def hand_over(name: str, data: bytes, caption: str) -> None:
        if message.inline or not adapter.file_bytes:
            raise ToolError(f"No file can be sent on {adapter.title}. Put what matters of it in your answer.")
        if not 0 < len(data) <= adapter.file_bytes:
            raise ToolError(f"{adapter.title} takes files of 1 byte to {adapter.file_bytes / MIB:.0f} MiB.")
        await office.post(channel, message.address, Outgoing(caption, file=File(name, data)))

    where = "" if message.direct else " It is a group, and each message begins with the name that its sender goes by."
    return TurnRequest(
        "",
        instructions=f"You are in a chat on {adapter.title}. Only your final reply is sent, so make it whole.{where}",
        person=people if people.approvers() else None,
        chooser=people,
        hand_over=hand_over,
        source=channel.provider,
        sender=message.sender,
        chat=str(Target.of(channel, message.address.chat)),
        from_customer=not channel.is_approver(message.sender),
        relay=Relay(allow_with=None),
    )
