"""Where a conversation's entries and queue go: the database, or nowhere."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

from pepe.supervisor.store.sessions import Entry, Record, Tokens
from pepe.supervisor.store.written import Written


class Store(Protocol):
    """What a journal and a queue need of `Sessions`."""

    def record(self, session_id: str) -> Record | None: ...
    def revision(self, session_id: str) -> int: ...
    def context(self, session_id: str, leaf: int | None) -> list[Entry]: ...
    def save(
        self, old: Record, new: Record, added: Sequence[Entry], dequeued: Collection[str], tokens: Tokens | None
    ) -> Written: ...
    def queued_ids(self, session_id: str) -> list[str]: ...
    def queue(self, session_id: str) -> list[tuple[str, str, dict[str, Any]]]: ...
    def enqueue(self, session_id: str, id_: str, kind: str, data: Mapping[str, Any]) -> Written: ...
    def dequeue(self, ids: Collection[str]) -> Written: ...


class Unstored:
    """For one conversation that nobody else can open. Its journal is never behind, so no entry is kept here."""

    def __init__(self) -> None:
        self._record: Record | None = None
        self._queue: dict[str, tuple[str, str, dict[str, Any]]] = {}

    def record(self, session_id: str) -> Record | None:
        return self._record

    def revision(self, session_id: str) -> int:
        return self._record.revision if self._record else 0

    def context(self, session_id: str, leaf: int | None) -> list[Entry]:
        raise LookupError("an unstored conversation cannot be read back")

    def save(
        self, old: Record, new: Record, added: Sequence[Entry], dequeued: Collection[str], tokens: Tokens | None
    ) -> Written:
        self._record = new
        return self.dequeue(dequeued)

    def queued_ids(self, session_id: str) -> list[str]:
        return list(self._queue)

    def queue(self, session_id: str) -> list[tuple[str, str, dict[str, Any]]]:
        return list(self._queue.values())

    def enqueue(self, session_id: str, id_: str, kind: str, data: Mapping[str, Any]) -> Written:
        self._queue[id_] = id_, kind, dict(data)
        return _written()

    def dequeue(self, ids: Collection[str]) -> Written:
        for id_ in ids:
            self._queue.pop(id_, None)
        return _written()


def _written() -> Written:
    Written.settle([(done := Written(), None)])
    return done
