"""The builtin compaction: old messages are folded into a summary, which the session keeps from turn to turn."""

import hashlib
from collections.abc import Sequence

from pepe.protocol.events import Emit
from pepe.protocol.messages import NOTE, Message, identity
from pepe.supervisor.models.tokens import estimate
from pepe.supervisor.sessions.state import RollingSummary
from pepe.supervisor.slots.exchanges import exchanges, latest_request, prompt_length
from pepe.supervisor.slots.summary import Ask, condense, in_place_of, summary_size, tail_start

_SUMMARY_TOKENS = 800
_MICRO_TOKENS = 400


class Rolling:
    """That of one turn. `_stand_in` is what the last request held in place of the messages in `_folded`."""

    def __init__(self, summary: RollingSummary | None = None) -> None:
        self._summary = summary or RollingSummary()
        self._folded: list[Message] = []
        self._stand_in: list[Message] = []
        self._due = True
        self._failed = False

    async def at_once(self, ask: Ask, messages: list[Message], room: int, emit: Emit) -> list[Message]:
        """Past `room`, all but the newest messages are folded, if that makes the request shorter."""
        whole, cut = self._unfolded(messages)
        sent = self._in_short(whole, cut)
        if estimate(sent) <= room:
            return sent
        end, request, size = tail_start(whole, room // 2), latest_request(whole), summary_size(_SUMMARY_TOKENS, room)
        if estimate([whole[at] for at in range(cut, end) if at != request]) <= size:
            return sent
        text = await condense(ask, self._summary.text, whole[cut:end], size, room, emit)
        if text is None or estimate(in_place_of(whole, end, text)) >= estimate([*self._stand_in, *whole[cut:end]]):
            return sent
        return self._folded_to(whole, end, text)

    async def micro(self, ask: Ask, messages: list[Message], room: int, capacity: int, emit: Emit) -> list[Message]:
        """Past `room`, one exchange is folded each turn. Past `capacity` nothing can be sent, so more goes at once."""
        whole, cut = self._unfolded(messages)
        sent = self._in_short(whole, cut)
        size, tail = estimate(sent), tail_start(whole, room // 2)
        end = tail if size > capacity else self._next(whole, cut, tail, full=size > room)
        if end <= cut:
            return sent
        # A timeout ends this call at the await, and counts as a failure too.
        self._due, self._failed = False, True
        text = await condense(ask, self._summary.text, whole[cut:end], summary_size(_MICRO_TOKENS, room), room, emit)
        self._failed = text is None
        return sent if text is None else self._folded_to(whole, end, text)

    def so_far(self, messages: list[Message]) -> list[Message]:
        """With the summary as it stands, and nothing more folded."""
        return self._in_short(*self._unfolded(messages))

    def _next(self, whole: list[Message], cut: int, tail: int, *, full: bool) -> int:
        """Where the exchange that is to be folded now ends, or `cut` if none is. From `tail` on, all stays."""
        request = latest_request(whole) or 0
        if cut < request:
            end = next(at for at in range(cut + 1, request + 1) if _starts_turn(whole[at]))
            due = self._due and (full or (self._summary.covered and end <= tail))
            return min(end, tail) if due else cut
        # Only the running turn is left, so its oldest step goes.
        steps = exchanges(whole) if full and not self._failed else []
        return next((step.stop for step in steps if max(cut, request + 1) <= step.start < tail), cut)

    def _folded_to(self, whole: list[Message], end: int, text: str) -> list[Message]:
        said = [message for message in whole[prompt_length(whole) : end] if not message.get(NOTE)]
        self._summary.text, self._summary.covered, self._summary.digest = text, len(said), _digest(said)
        return self._in_short(whole, end)

    def _in_short(self, whole: list[Message], cut: int) -> list[Message]:
        first = prompt_length(whole)
        self._folded = whole[first:cut]
        self._stand_in = in_place_of(whole, cut, self._summary.text) if self._folded else []
        return [*whole[:first], *self._stand_in, *whole[cut:]]

    def _unfolded(self, messages: list[Message]) -> tuple[list[Message], int]:
        """The whole conversation, and the position up to which the summary covers it."""
        first, summary = prompt_length(messages), self._summary
        after = first + len(self._stand_in)
        if self._stand_in and messages[first:after] == self._stand_in:
            return [*messages[:first], *self._folded, *messages[after:]], first + len(self._folded)
        positions = [at for at in range(first, len(messages) - 1) if not messages[at].get(NOTE)][: summary.covered]
        if positions and _digest([messages[at] for at in positions]) == summary.digest:
            return messages, positions[-1] + 1
        # It is a summary of some other history, such as one that has since been undone.
        summary.text, summary.covered, summary.digest = "", 0, ""
        return messages, first


def _starts_turn(message: Message) -> bool:
    return message["role"] == "user" and not message.get(NOTE)


def _digest(messages: Sequence[Message]) -> str:
    return hashlib.sha256("\n".join(map(identity, messages)).encode()).hexdigest()
