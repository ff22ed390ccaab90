"""Trying a channel out, with or without a server."""

import asyncio
import json
from contextlib import suppress

from pepe.protocol.errors import UsageError
from pepe.supervisor.channels.describing import command
from pepe.supervisor.channels.settings import checked_id
from pepe.supervisor.config.view import Channel
from pepe.supervisor.delivery import letters
from pepe.supervisor.delivery.courier import Courier
from pepe.supervisor.platforms.errors import PlatformError
from pepe.supervisor.platforms.messages import Address, Outgoing
from pepe.supervisor.platforms.providers import Adapters
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.contacts import Contacts
from pepe.supervisor.store.outbox import Outbox, State

SEND_SECONDS = 20
_LOOK_SECONDS = 0.05


async def try_out(services: Services, channel: Channel, to: str | None = None) -> str:
    """What the platform says of the credentials. With `to`, that chat is sent a message too. Raises PepeError."""
    chat = None if to is None else checked_id(channel.provider, "allowed_chats", to)
    if chat and not channel.entry.enabled:
        raise UsageError(f"The channel is disabled, so it sends nothing. See `{command('enable', channel)}`.")
    adapters = Adapters(services)
    try:
        found = await adapters.of(channel).check()
        if chat:
            await _send(services, adapters, channel, chat)
    finally:
        await adapters.close()
    return services.secrets.mask(found)


async def _send(services: Services, adapters: Adapters, channel: Channel, chat: str) -> None:
    """Through the outbox, as any message. It expires with the wait, so that none arrives after a reported failure."""
    outbox, courier = Outbox(services.database), Courier(services, adapters)
    contact = Contacts(services.database).in_chat(channel.id, chat)
    address = adapters.of(channel).address_of(chat, Address(chat, json.loads(contact.route)) if contact else None)
    message = Outgoing(f"This is a test of the channel {channel.name}.")
    letter = letters.written(services.secrets, channel, address, message, seconds=SEND_SECONDS)
    await outbox.add([letter])
    try:
        courier.take_up(channel.id, address.chat)
        with suppress(TimeoutError):
            async with asyncio.timeout(SEND_SECONDS):
                while (row := outbox.get(letter.id)) and row.state == State.QUEUED:  # noqa: ASYNC110
                    await asyncio.sleep(_LOOK_SECONDS)
    finally:
        await courier.close()
    if not (row := outbox.get(letter.id)) or row.state != State.SENT:
        cause = (row and row.error) or f"It waited for {SEND_SECONDS} s. See `{command('show', channel)}`."
        raise PlatformError(f"The credentials work, but the message was not sent. {cause}")
