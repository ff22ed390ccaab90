"""The compaction slot: what of a conversation is sent to the model."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pepe.protocol.events import Notice
from pepe.protocol.messages import Message, public
from pepe.protocol.slots import COMPACTION, WrongShape
from pepe.supervisor.config.view import Connection
from pepe.supervisor.models.tokens import estimate
from pepe.supervisor.slots.mending import mend
from pepe.supervisor.slots.occupancy import Answered, BuiltinTimeout, Occupancy


@dataclass(frozen=True)
class Compacted:
    """`added_text` is true when a plugin wrote some of these messages."""

    messages: list[Message]
    added_text: bool = False


async def compact(
    slots: Occupancy,
    messages: list[Message],
    chain: Sequence[Connection],
    room: int,
    shorten: Callable[[], Awaitable[list[Message]]],
) -> Answered[Compacted]:
    """`shorten` is the builtin. A plugin decides for itself when to act, and may not grow the messages past `room`."""
    caller = slots.caller

    async def builtin() -> Compacted:
        return Compacted(await shorten())

    def mended(value: Any) -> Compacted:
        compacted = Compacted(*mend(messages, COMPACTION.check(value)))
        if estimate(compacted.messages) > max(estimate(messages), room):
            raise WrongShape("its answer makes the conversation longer, and too long for the model")
        return compacted

    shown = [public(message) for message in messages] if slots.choice(COMPACTION).plugin else []
    try:
        return await slots.ask(
            COMPACTION, (shown, chain[0].info, caller.info, caller.session_key), builtin, check=mended
        )
    except BuiltinTimeout as error:
        caller.emit(Notice(f"The conversation was not compacted, and stays whole. {error}"))
        return Answered(Compacted(messages), None)
