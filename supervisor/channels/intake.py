"""Letting messages in. Any process does this; the one that has the lead then answers them."""

import asyncio
import json
import logging
import shlex
import time
from collections.abc import Sequence
from dataclasses import asdict
from enum import StrEnum

from pepe.protocol.text import one_line
from pepe.supervisor.channels import commands
from pepe.supervisor.channels.host import Office, named
from pepe.supervisor.config.view import Channel
from pepe.supervisor.delivery import letters
from pepe.supervisor.platforms.messages import Incoming, Outgoing
from pepe.supervisor.store.contacts import Contact, Contacts
from pepe.supervisor.store.inbox import Offer, Poll
from pepe.workers.waiting import rest

MOST_WAITING = 10_000
MOST_WAITING_A_CONVERSATION = 100
TOO_MANY = "Too many messages are waiting, so I did not take your latest. Please send it again later."
_TOLD_SECONDS = 60
_LOOK_SECONDS = 0.25

log = logging.getLogger("pepe.server")


class Outcome(StrEnum):
    ACCEPTED = "accepted"
    DUPLICATE = "duplicate"
    FULL = "full"
    NOT_ALLOWED = "not_allowed"
    NOT_ADDRESSED = "not_addressed"


def id_of(channel: Channel, message: Incoming) -> str:
    return letters.id_of(channel.id, message.id)


def how_to_allow(channel: Channel, sender: str) -> str:
    return f"pepe channel allow {channel.handle} {'-- ' * sender.startswith('-')}{shlex.quote(sender)}"


async def accept(
    office: Office, channel: Channel, messages: Sequence[Incoming], poll: Poll | None = None
) -> list[Outcome]:
    """What is accepted is in the store when this returns. Nothing of a stranger's message is kept but who sent it."""
    outcomes = [_screened(channel, message) for message in messages]
    passed = [at for at, outcome in enumerate(outcomes) if outcome is None]
    if passed or poll:
        offers = [_offer(channel, messages[at]) for at in passed]
        taken = await office.inbox.accept(
            channel.id, offers, most=MOST_WAITING, most_a_conversation=MOST_WAITING_A_CONVERSATION, poll=poll
        )
        for at, how in zip(passed, taken, strict=True):
            outcomes[at] = Outcome(how)
        office.stirred.set()
    for message, outcome in zip(messages, outcomes, strict=True):
        office.host.received(channel, str(outcome))
        if outcome is Outcome.NOT_ALLOWED:
            await _turn_away(office, channel, message)
        elif outcome is Outcome.FULL:
            await _overflow(office, channel, message, polled=poll is not None)
    return [outcome for outcome in outcomes if outcome]


async def reply_to(office: Office, channel: Channel, message: Incoming) -> str:
    """Waits until an accepted message is answered, here or by another process."""
    message_id = id_of(channel, message)
    try:
        while (reply := office.inbox.reply(message_id)) is None:
            await rest(office.expected.setdefault(message_id, asyncio.Event()), _LOOK_SECONDS)
        return reply
    finally:
        office.expected.pop(message_id, None)


def _screened(channel: Channel, message: Incoming) -> Outcome | None:
    addressed = message.direct or message.mentioned or message.click or not channel.entry.require_mention
    if not (addressed and (message.text.strip() or message.attachments)):
        return Outcome.NOT_ADDRESSED
    return None if channel.lets_in(message.sender, message.address.chat) else Outcome.NOT_ALLOWED


def _offer(channel: Channel, message: Incoming) -> Offer:
    chat, route = message.address.chat, json.dumps(dict(message.address.route))
    contact = Contact(channel.id, message.conversation, chat, message.sender, message.direct, time.time(), route)
    found, approver = commands.read(channel, message), channel.is_approver(message.sender)
    return Offer(
        id_of(channel, message),
        message.conversation,
        json.dumps(asdict(message)),
        None if message.click or message.inline else contact,
        urgent=approver or bool(found and found.command.urgent),
        chat=None if approver or message.inline else chat,
    )


async def _overflow(office: Office, channel: Channel, message: Incoming, *, polled: bool) -> None:
    """A webhook is refused, and comes again. A poll has moved on, so the chat is told, once a minute at most."""
    if office.may_warn(channel, Outcome.FULL):
        log.warning("too many messages wait", extra=named(channel))
    if polled:
        key = letters.id_of(Outcome.FULL, message.conversation, time.time() // _TOLD_SECONDS)
        await office.post(channel, message.address, Outgoing(TOO_MANY), key=key)


async def _turn_away(office: Office, channel: Channel, message: Incoming) -> None:
    name = one_line(message.sender_name, 80)
    noted = Contacts(office.services.database).turned_away(channel.id, message.sender, name, message.address.chat)
    if await noted and office.may_warn(channel, Outcome.NOT_ALLOWED):
        log.warning("sender not allowed", extra={**named(channel), "detail": how_to_allow(channel, message.sender)})
