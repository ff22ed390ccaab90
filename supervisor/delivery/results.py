"""Handing the result of unattended work to the outbox, once, and reading what has become of it."""

import asyncio
import logging
import time
from dataclasses import dataclass, replace
from enum import StrEnum

from pepe.protocol.errors import PepeError
from pepe.protocol.text import clip, one_line
from pepe.sandbox.tasks import to_the_end
from pepe.supervisor.config.view import Agent
from pepe.supervisor.delivery import letters, targets
from pepe.supervisor.delivery.courier import Courier
from pepe.supervisor.platforms.messages import Outgoing
from pepe.supervisor.platforms.providers import Adapters, adapter_type
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.database import StoreError
from pepe.supervisor.store.leases import Leases
from pepe.supervisor.store.outbox import Outbox, Posted, State

LEAD = "channels"
"""The lease of the server whose courier sends all that is in the outbox."""
PATIENCE_SECONDS = 10
_LOOK_SECONDS = 0.05
_ROOM_FOR_A_HINT = 1000

log = logging.getLogger("pepe.server")


class Fate(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"


@dataclass(frozen=True)
class Standing:
    """One that is `doubtful` has failed, and may have arrived all the same."""

    fate: Fate
    error: str | None = None
    doubtful: bool = False


@dataclass(frozen=True)
class Result:
    """`key` is the same for each attempt at it. `answer_with` is the chat command that answers it, if it asks."""

    key: tuple[object, ...]
    text: str
    answer_with: str | None = None


async def deliver(
    services: Services, agent: Agent, target: str, result: Result, *, by_chat: bool = False, again: bool = False
) -> Standing:
    """It waits a moment for the outcome, and what is pending then stays in the outbox. Raises only StoreError.

    A result that the outbox knows is not posted a second time, unless it has failed there and `again` is given.
    """
    if target == targets.LOG:
        said = {"project": agent.project.name, "agent": agent.name, "characters": len(result.text)}
        log.info("result kept", extra=said)
        return Standing(Fate.DELIVERED)
    try:
        return await _through_the_outbox(services, agent, target, result, by_chat, again)
    except StoreError:
        raise
    except PepeError as error:
        return Standing(Fate.FAILED, one_line(services.secrets.mask(str(error)), 600))
    except Exception as error:
        asyncio.get_running_loop().call_exception_handler({"message": "a delivery failed", "exception": error})
        return Standing(Fate.FAILED, f"It met an internal error ({type(error).__name__}).")


def standing(services: Services, key: tuple[object, ...]) -> Standing | None:
    """None if the outbox does not know it."""
    outbox = Outbox(services.database)
    if (row := outbox.get(_letter_id(key))) is None:
        return None
    if row.state == State.SENT:
        return Standing(Fate.DELIVERED)
    if row.state == State.FAILED:
        return Standing(Fate.FAILED, row.error, doubtful=row.unsure > 0)
    channel = services.file.current().channel_by_id(row.channel_id)
    if channel and not channel.entry.enabled:
        return Standing(Fate.PENDING, targets.disabled(channel))
    return Standing(Fate.PENDING, (outbox.head(row.channel_id, row.chat) or row).error)


def is_on_its_way(services: Services, key: tuple[object, ...]) -> bool:
    row = Outbox(services.database).get(_letter_id(key))
    return bool(row and row.state == State.QUEUED)


async def withdraw(services: Services, key: tuple[object, ...]) -> None:
    """Unless it is being sent at this moment."""
    outbox = Outbox(services.database)
    if (row := outbox.get(_letter_id(key))) and row.state == State.QUEUED and row.owner is None:
        await outbox.update(row, replace(row, state=State.FAILED, error="It was withdrawn."))


def waits_in_outbox(cause: str | None) -> str:
    return f"It is not delivered yet. It waits in the outbox, which `pepe serve` sends. {cause or ''}".strip()


def _letter_id(key: tuple[object, ...]) -> str:
    """Without the channel, since a target may mean another at the next attempt."""
    return letters.id_of("result", *key)


async def _through_the_outbox(
    services: Services, agent: Agent, target: str, result: Result, by_chat: bool, again: bool
) -> Standing:
    outbox, letter_id = Outbox(services.database), _letter_id(result.key)
    if (row := outbox.get(letter_id)) is None or (again and row.state == State.FAILED):
        services.secrets.learn_from(services.file.current())
        channel, address = await asyncio.to_thread(targets.resolve, services, agent, target, by_chat=by_chat)
        text = result.text
        if result.answer_with and channel.entry.approvers:
            reply = ", or reply to this message" if adapter_type(channel.provider).quotes else ""
            text = clip(services.secrets.mask(text), letters.MOST_CHARACTERS - _ROOM_FOR_A_HINT)
            text += f"\n\nTo answer here, send `{result.answer_with}`{reply}."
        letter = replace(letters.written(services.secrets, channel, address, Outgoing(text, True)), id=letter_id)
        await to_the_end((outbox.add_again(letter) if row else outbox.add([letter])).future())
        row = outbox.get(letter_id)
    if row and row.state == State.QUEUED:
        lead = Leases(services.database).holder(LEAD)
        led = lead is not None and await asyncio.to_thread(services.presence.is_here, lead)
        await (_watch(services, row, None) if led else _carry(services, row))
    return standing(services, result.key) or Standing(Fate.PENDING)


async def _carry(services: Services, row: Posted) -> None:
    adapters = Adapters(services)
    courier = Courier(services, adapters)
    try:
        courier.take_up(row.channel_id, row.chat)
        await _watch(services, row, courier)
    finally:
        await to_the_end(courier.close())
        await to_the_end(adapters.close())


async def _watch(services: Services, row: Posted, own: Courier | None) -> None:
    """Our own courier is never stopped in mid-message, and gets the retries that fall within our patience."""
    outbox, deadline = Outbox(services.database), time.time() + PATIENCE_SECONDS
    while True:
        if own:
            await own.at_rest()
        head, channel = outbox.head(row.channel_id, row.chat), services.file.current().channel_by_id(row.channel_id)
        if head is None or head.number > row.number or (channel and not channel.entry.enabled):
            return
        if max(time.time(), head.next_at) >= deadline or (head.error and not own):
            return
        await asyncio.sleep(_LOOK_SECONDS)
