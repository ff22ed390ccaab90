"""The builtin compaction: old messages are folded into a summary, a note that then leads the conversation."""

from collections.abc import Sequence

from pepe.protocol.events import Emit
from pepe.protocol.messages import NOTE, Message, text_of
from pepe.protocol.text import clip
from pepe.supervisor.models.tokens import estimate
from pepe.supervisor.sessions.marks import PASSING, SUMMARY
from pepe.supervisor.sessions.summaries import summary_note, text_in
from pepe.supervisor.slots.exchanges import exchanges, latest_request, prompt_length
from pepe.supervisor.slots.summary import Ask, condense, summary_size, tail_start

_SUMMARY_TOKENS = 800
_MICRO_TOKENS = 400
_QUOTED_REQUEST = 2000


async def at_once(ask: Ask, messages: list[Message], room: int, emit: Emit) -> list[Message]:
    """Past `room`, all but the newest messages are folded, if that makes the request shorter."""
    if (size := estimate(messages)) <= room:
        return messages
    end, tokens = tail_start(messages, room // 2), summary_size(_SUMMARY_TOKENS, room)
    if estimate(_going(messages, end)) <= tokens:
        return messages
    folded = await _fold(ask, messages, end, tokens, room, emit)
    return folded if estimate(folded) < size else messages


async def on_request(ask: Ask, messages: list[Message], room: int, emit: Emit) -> list[Message]:
    """Whatever their size, all but the newest fifth are folded."""
    end = tail_start(messages, min(room // 2, estimate(messages[prompt_length(messages) :]) // 5))
    if not _going(messages, end):
        return messages
    return await _fold(ask, messages, end, summary_size(_SUMMARY_TOKENS, room), room, emit)


class Micro:
    """The micro compaction of one turn."""

    def __init__(self) -> None:
        self._due = True
        self._failed = False

    async def fit(self, ask: Ask, messages: list[Message], room: int, capacity: int, emit: Emit) -> list[Message]:
        """Past `room`, one exchange is folded each turn. Past `capacity` nothing can be sent, so more goes at once."""
        size, tail = estimate(messages), tail_start(messages, room // 2)
        end = tail if size > capacity else self._next(messages, tail, full=size > room)
        if not _going(messages, end):
            return messages
        # A timeout ends this call at the await, and counts as a failure too.
        self._due, self._failed = False, True
        folded = await _fold(ask, messages, end, summary_size(_MICRO_TOKENS, room), room, emit)
        self._failed = folded is messages
        return folded

    def _next(self, messages: list[Message], tail: int, *, full: bool) -> int:
        """Where the exchange that is to be folded now ends, or 0 if none is. From `tail` on, all stays."""
        (summary, cut), request = _summary(messages), latest_request(messages) or 0
        if cut < request:
            end = next(at for at in range(cut + 1, request + 1) if _starts_turn(messages[at]))
            return min(end, tail) if self._due and (full or (summary and end <= tail)) else 0
        # Only the running turn is left, so its oldest step goes.
        steps = exchanges(messages) if full and not self._failed else []
        return next((step.stop for step in steps if request < step.start < tail), 0)


async def _fold(ask: Ask, messages: list[Message], end: int, tokens: int, room: int, emit: Emit) -> list[Message]:
    """With a summary for those before `end`, or the same list if none could be had. The latest request stays."""
    (summary, cut), request = _summary(messages), latest_request(messages)
    folded, staying = messages[cut:end], []
    if request is not None and request < end:
        # The summary needs to know what the steps were for, but not to pay for a long request each time.
        staying = [messages[request]]
        folded[request - cut] = {"role": "user", "content": clip(text_of(messages[request]), _QUOTED_REQUEST)}
    text = await condense(ask, summary, [each for each in folded if not each.get(PASSING)], tokens, room, emit)
    if text is None:
        return messages
    return [*messages[: prompt_length(messages)], summary_note(text), *staying, *messages[end:]]


def _summary(messages: Sequence[Message]) -> tuple[str, int]:
    """The summary so far, and the position after it."""
    first = prompt_length(messages)
    return (text_in(messages[first]), first + 1) if messages[first:] and messages[first].get(SUMMARY) else ("", first)


def _going(messages: Sequence[Message], end: int) -> list[Message]:
    request = latest_request(messages)
    return [messages[at] for at in range(_summary(messages)[1], end) if at != request]


def _starts_turn(message: Message) -> bool:
    return message["role"] == "user" and not message.get(NOTE)
