"""What a turn sees of its session: where its messages go, and where steering comes from."""

from collections.abc import Callable, Sequence

from pepe.protocol.events import Assistant, AssistantDelta, Error, Event, Failover, Retry
from pepe.protocol.messages import Message, identity
from pepe.supervisor.sessions import branches
from pepe.supervisor.sessions.journal import Journal
from pepe.supervisor.sessions.queue import Delivery, Queue, Queued
from pepe.supervisor.sessions.said import Said
from pepe.supervisor.store.sessions import Entry


class Keeper:
    """That of a turn outside any stored session, which keeps nothing."""

    def asked(self, message: Message) -> None:
        """The user's message: the turn's own, or the one that `steering` gave last."""

    def add(self, message: Message) -> None: ...

    def replace(self, messages: Sequence[Message], by: str) -> None:
        """What is sent from now on, after the system prompt."""

    def settle(self, messages: Sequence[Message], by: str) -> None:
        """A harness's own account of the conversation, which has the last word."""

    def steering(self) -> Said | None:
        return None

    async def stored(self) -> None: ...


class SessionKeeper(Keeper):
    """`pending` is the user's message that is on its way in. A retry has none."""

    def __init__(
        self, journal: Journal, queue: Queue, pending: Said | Queued | None, entered: Callable[[Said], None]
    ) -> None:
        self._journal = journal
        self._queue = queue
        self._entered = entered
        self._pending = pending
        self._before: tuple[int | None, list[Entry]] | None = None
        self._opening = journal.context[-1] if pending is None and journal.context else None
        self._answered = False
        self._partial: list[str] = []
        self._reason = "The turn was cut off."
        self._claimed: list[str] = []
        if isinstance(pending, Queued):
            self._claim(pending)

    @property
    def began(self) -> bool:
        return self._opening is not None

    @property
    def partial(self) -> str:
        return "".join(self._partial)

    def asked(self, message: Message) -> None:
        pending, journal = self._pending, self._journal
        assert pending
        if not self.began:
            self._before = journal.record.leaf, list(journal.context)
        journal.add(message, [pending.id] if isinstance(pending, Queued) else [])
        self._pending, self._opening = None, self._opening or journal.context[-1]
        self._entered(pending.said if isinstance(pending, Queued) else pending)

    def add(self, message: Message) -> None:
        self._answered = True
        self._journal.add(message)

    def replace(self, messages: Sequence[Message], by: str) -> None:
        context = self._journal.context
        retried = bool(context) and context[-1] is self._opening
        self._journal.replace(messages, by)
        if retried:  # a hook may have rewritten the message that the turn goes on from
            self._opening = next(reversed(self._journal.context), self._opening)

    def settle(self, messages: Sequence[Message], by: str) -> None:
        journal, said = self._journal, [identity(message) for message in messages]
        assert self._opening
        opening, kept = identity(self._opening.data), journal.context.index(self._opening) + 1
        if said[kept - 1 : kept] == [opening]:
            start = kept
        else:
            start = next((at + 1 for at in reversed(range(len(said))) if said[at] == opening), max(len(said) - 1, 0))
        while kept < len(journal.context) and said[start : start + 1] == [identity(journal.context[kept].data)]:
            kept, start = kept + 1, start + 1
        if kept < len(journal.context):
            journal.move(journal.context[kept].parent, journal.context[:kept])
        for message in messages[start:]:
            self.add(message)
        journal.replace(messages, by)

    def steering(self) -> Said | None:
        first = next(iter(self._queue.waiting()), None)
        if first is None or first.delivery is not Delivery.STEER:
            return None
        self._claim(first)
        return first.said

    async def stored(self) -> None:
        await self._journal.stored()

    def observe(self, event: Event) -> None:
        if isinstance(event, AssistantDelta):
            self._partial.append(event.text)
        elif isinstance(event, Assistant | Failover | Retry):
            self._partial.clear()
        elif isinstance(event, Error):
            self._reason = event.reason

    def cut_off(self, *, cancelled: bool) -> None:
        """A message that failed before any reply is left on a dead branch: it may be the cause, and fail for ever."""
        journal = self._journal
        if not self.began:
            return
        journal.close_calls()
        journal.end(self._reason, self.partial, cancelled=cancelled)
        if cancelled or self._answered or self._before is None:
            return
        if self._before[0] is None:
            branches.start_afresh(journal, keep_grants=True)
        else:
            journal.move(*self._before)

    def release(self) -> None:
        """Once all is stored. What it took from the queue and could not store waits there again."""
        self._queue.claimed.difference_update(self._claimed)

    def _claim(self, queued: Queued) -> None:
        self._pending = queued
        self._claimed.append(queued.id)
        self._queue.claimed.add(queued.id)
