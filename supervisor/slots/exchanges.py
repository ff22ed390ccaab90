"""A conversation in the pieces that compaction must keep or drop whole."""

from collections.abc import Sequence

from pepe.protocol.messages import NOTE, Message
from pepe.protocol.text import reminder


def note(text: str) -> Message:
    return {"role": "user", "content": reminder(text), NOTE: True}


def prompt_length(messages: Sequence[Message]) -> int:
    """How many messages at the start are the system prompt."""
    return next(
        (at for at, message in enumerate(messages) if message["role"] not in ("system", "developer")), len(messages)
    )


def exchanges(messages: Sequence[Message]) -> list[range]:
    """The positions after the system prompt, with each message's tool results beside it."""
    first = prompt_length(messages)
    starts = [at for at in range(first, len(messages)) if at == first or messages[at]["role"] != "tool"]
    return [range(start, end) for start, end in zip(starts, [*starts[1:], len(messages)], strict=False)]


def newest_exchange(messages: Sequence[Message]) -> int:
    """Where the last exchange starts. A note that follows it is not one."""
    starts = (exchange.start for exchange in reversed(exchanges(messages)))
    return next((at for at in starts if not messages[at].get(NOTE)), len(messages))


def latest_request(messages: Sequence[Message]) -> int | None:
    """The position of what the user said last."""
    said = (
        at for at in reversed(range(len(messages))) if messages[at]["role"] == "user" and not messages[at].get(NOTE)
    )
    return next(said, None)
