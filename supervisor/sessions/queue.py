"""Messages that wait for a running turn. They are stored, so that neither a crash nor a surface loses them."""

import asyncio
import dataclasses
import os
from dataclasses import dataclass
from enum import StrEnum

from pepe.protocol.errors import UsageError
from pepe.supervisor.sessions.said import Said
from pepe.supervisor.sessions.unstored import Store

MOST = 100


class QueueFull(UsageError):
    """There is room again once a turn has taken a message."""


class Delivery(StrEnum):
    STEER = "steer"
    """After the current response and all its tool calls."""
    FOLLOW_UP = "follow_up"
    """When the agent has nothing left to do."""


@dataclass(frozen=True)
class Queued:
    id: str
    delivery: Delivery
    said: Said


class Queue:
    """What this process does to it shows at once, before the store has it."""

    def __init__(self, sessions: Store, session_id: str) -> None:
        self._sessions = sessions
        self._session_id = session_id
        self._known: dict[str, Queued] = {}
        self._unwritten: dict[str, Queued] = {}
        self._ours: set[str] = set()
        self.claimed: set[str] = set()
        """Those on their way into the conversation or back to the user."""

    def waiting(self) -> list[Queued]:
        """Steering first, and oldest first."""
        stored = self._sessions.queued_ids(self._session_id)
        if any(id_ not in self._known for id_ in stored):
            rows = self._sessions.queue(self._session_id)
            self._known = {id_: Queued(id_, Delivery(kind), Said.from_json(data)) for id_, kind, data in rows}
        else:
            self._known = {id_: self._known[id_] for id_ in stored}
        both = self._known | self._unwritten
        self.claimed &= both.keys()
        self._ours &= both.keys()
        free = (queued for queued in both.values() if queued.id not in self.claimed)
        return sorted(free, key=lambda queued: queued.delivery is Delivery.FOLLOW_UP)

    async def put(self, said: Said, delivery: Delivery) -> None:
        if not (said.text.strip() or said.images):
            raise UsageError("The message is empty.")
        if len(self.waiting()) >= MOST:
            raise QueueFull(f"{MOST} messages are waiting already, so this one was not queued.")
        queued = Queued(os.urandom(8).hex(), delivery, said)
        self._unwritten[queued.id] = queued
        self._ours.add(queued.id)
        stored = self._sessions.enqueue(self._session_id, queued.id, delivery, dataclasses.asdict(said)).future()
        stored.add_done_callback(lambda _: self._unwritten.pop(queued.id))
        await asyncio.shield(stored)

    async def take_back(self, *, only_ours: bool = False) -> list[Said]:
        taken, removal = self._take(only_ours)
        if removal:
            await asyncio.shield(removal)
        return taken

    def take_back_now(self, *, only_ours: bool = False) -> list[Said]:
        """Without waiting for the store. If that cannot remove them, they also wait again."""
        return self._take(only_ours)[0]

    def _take(self, only_ours: bool) -> tuple[list[Said], "asyncio.Future[object] | None"]:
        taken = {queued.id: queued.said for queued in self.waiting() if queued.id in self._ours or not only_ours}
        if not taken:
            return [], None

        def settle(removal: "asyncio.Future[object]") -> None:
            if removal.exception():
                self.claimed.difference_update(taken)

        removal = self._sessions.dequeue(taken).future()
        self.claimed.update(taken)
        removal.add_done_callback(settle)
        return list(taken.values()), removal
