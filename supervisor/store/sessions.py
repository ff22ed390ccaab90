"""Stored sessions. Entries are only ever added; the path from the leaf back to a root is the conversation."""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from pepe.protocol.errors import PepeError
from pepe.supervisor.store.database import Database, Transaction
from pepe.supervisor.store.written import Written

_RECORD = "id, project_id, agent_id, session_key, leaf, state, revision, entries, title, folder, source, updated_at"
_TOKENS = "(SELECT GROUP_CONCAT('[' || start || ',' || data || ']') FROM session_tokens WHERE session_id = sessions.id)"
_ENTRY = "id, parent, at, kind, data"
_AT_ONCE = 500


class Kind(StrEnum):
    MESSAGE = "message"
    """Its data is a message."""
    COMPACTION = "compaction"
    """`context` lists the entries that are sent in place of all before it. It also has `by` and `summary`."""
    STAND_IN = "stand_in"
    """A message that is on no branch, and that a compaction sends: a summary, or a shortened result."""
    ENDING = "ending"
    """A turn that got no answer: `cancelled`, `reason`, and the `partial` reply. It is never sent."""
    STATE = "state"
    """What the session remembered when it left this conversation for another."""


@dataclass(frozen=True)
class Session:
    id: str
    project_id: str
    agent_id: str
    key: str


@dataclass(frozen=True)
class Record:
    """`revision` changes with every write, and is 0 until the first. `entries` is also the last entry's id.

    `title` is the start of its first message: mask secrets in it before cutting it shorter.
    `folder` and `source` are those of its latest turn.
    """

    session: Session
    leaf: int | None
    state: Mapping[str, Any]
    revision: int = 0
    entries: int = 0
    title: str = ""
    folder: str | None = None
    source: str = ""
    updated_at: float = 0.0


class Entry(NamedTuple):
    id: int
    parent: int | None
    at: float
    kind: str
    data: dict[str, Any]


class Tokens(NamedTuple):
    """What a session's vault has gained. It replaces all that is stored from the token at `start` on."""

    start: int
    gained: Mapping[str, Any] | None


class Sessions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def record(self, session_id: str) -> Record | None:
        found = self._database.read(f"SELECT {_RECORD}, {_TOKENS} FROM sessions WHERE id = ?", session_id)
        return _record(found[0]) if found else None

    def revision(self, session_id: str) -> int:
        found = self._database.read("SELECT revision FROM sessions WHERE id = ?", session_id)
        return found[0][0] if found else 0

    def latest(self, *, limit: int, offset: int = 0, **having: str | None) -> list[Record]:
        """Newest first. `having` is any of `project_id`, `agent_id`, `session_key`, `folder` and `source`."""
        given = {column: value for column, value in having.items() if value is not None}
        where = " AND ".join(["entries > 0", *(f"{column} = ?" for column in given)])
        sql = f"SELECT {_RECORD}, {_TOKENS} FROM sessions WHERE {where} ORDER BY updated_at DESC LIMIT ? OFFSET ?"
        return [_record(row) for row in self._database.read(sql, *given.values(), limit, offset)]

    def starting_with(self, prefix: str) -> list[Record]:
        """By the start of their id."""
        sql = f"SELECT {_RECORD}, {_TOKENS} FROM sessions WHERE id >= ? AND id < ? AND entries > 0"
        return [_record(row) for row in self._database.read(sql, prefix, prefix + "~")]

    def entries(self, record: Record) -> dict[int, Entry]:
        """All that it had at this revision."""
        sql = f"SELECT {_ENTRY} FROM session_entries WHERE session_id = ? AND id <= ? ORDER BY id"
        return {entry.id: entry for entry in _entries(self._database.read(sql, record.session.id, record.entries))}

    def context(self, session_id: str, leaf: int | None) -> list[Entry]:
        """The messages that are sent from this leaf. Nothing behind the latest compaction is read."""
        sql = f"""WITH RECURSIVE path ({_ENTRY}) AS (
            SELECT {_ENTRY} FROM session_entries WHERE session_id = ? AND id = ?
            UNION ALL SELECT e.id, e.parent, e.at, e.kind, e.data FROM path JOIN session_entries e
            ON e.session_id = ? AND e.id = path.parent WHERE path.kind <> 'compaction'
        ) SELECT {_ENTRY} FROM path"""
        path = _entries(sorted(self._database.read(sql, session_id, leaf, session_id)))
        kept = path[0].data["context"] if path and path[0].kind == Kind.COMPACTION else []
        return [*self.some(session_id, kept), *(entry for entry in path if entry.kind == Kind.MESSAGE)]

    def some(self, session_id: str, ids: Sequence[int]) -> list[Entry]:
        found: dict[int, Entry] = {}
        for start in range(0, len(ids), _AT_ONCE):
            part = ids[start : start + _AT_ONCE]
            sql = f"SELECT {_ENTRY} FROM session_entries WHERE session_id = ? AND id IN ({', '.join('?' * len(part))})"
            found |= {entry.id: entry for entry in _entries(self._database.read(sql, session_id, *part))}
        return [found[id_] for id_ in ids if id_ in found]

    def save(
        self,
        old: Record,
        new: Record,
        added: Sequence[Entry] = (),
        dequeued: Collection[str] = (),
        tokens: Tokens | None = None,
    ) -> Written:
        """All of it, or none if the session is no longer at `old`. So no entry follows one that was not stored."""
        session = new.session
        state = json.dumps(new.state) if new.state is not old.state or not old.revision else None
        fields = new.leaf, state, new.revision, new.entries, new.title, new.folder, new.source, new.updated_at
        rows = [(session.id, e.id, e.parent, e.at, e.kind, json.dumps(e.data, default=str)) for e in added]

        def change(transaction: Transaction) -> None:
            if old.revision:
                sql = (
                    "UPDATE sessions SET leaf = ?, state = COALESCE(?, state), revision = ?, entries = ?, title = ?,"
                    " folder = ?, source = ?, updated_at = ? WHERE id = ? AND revision = ?"
                )
                if not transaction.execute(sql, (*fields, session.id, old.revision)).rowcount:
                    raise PepeError(f"the session {session.key!r} is not as this process left it")
            else:
                values = session.id, session.project_id, session.agent_id, session.key, *fields
                transaction.execute(f"INSERT INTO sessions ({_RECORD}) VALUES ({', '.join('?' * 12)})", values)
            if tokens:
                _keep(transaction, session.id, tokens)
            transaction.executemany("INSERT INTO session_entries VALUES (?, ?, ?, ?, ?, ?)", rows)
            if dequeued:
                transaction.executemany("DELETE FROM session_queue WHERE id = ?", [(id_,) for id_ in dequeued])

        return self._database.submit(change, awaited=False)

    def remove(self, session_id: str) -> Written:
        """Its entries and its queue too, overwritten in the file."""
        return self._database.submit(lambda transaction: erase(transaction, session_id))

    def queued_ids(self, session_id: str) -> list[str]:
        sql = "SELECT id FROM session_queue WHERE session_id = ? ORDER BY position"
        return [id_ for (id_,) in self._database.read(sql, session_id)]

    def queue(self, session_id: str) -> list[tuple[str, str, dict[str, Any]]]:
        """The id, kind and data of each message that waits, oldest first."""
        sql = "SELECT id, kind, data FROM session_queue WHERE session_id = ? ORDER BY position"
        return [(id_, kind, json.loads(data)) for id_, kind, data in self._database.read(sql, session_id)]

    def enqueue(self, session_id: str, id_: str, kind: str, data: Mapping[str, Any]) -> Written:
        sql = (
            "INSERT INTO session_queue SELECT ?, ?, COALESCE(MAX(position), 0) + 1, ?, ?, ? FROM session_queue"
            " WHERE session_id = ?"
        )
        return self._database.write(sql, id_, session_id, time.time(), kind, json.dumps(data), session_id)

    def dequeue(self, ids: Collection[str]) -> Written:
        rows = [(id_,) for id_ in ids]
        return self._database.submit(lambda change: change.executemany("DELETE FROM session_queue WHERE id = ?", rows))


def erase(transaction: Transaction, session_id: str) -> None:
    transaction.execute("PRAGMA secure_delete = ON")
    transaction.execute("DELETE FROM session_queue WHERE session_id = ?", (session_id,))
    transaction.execute("DELETE FROM sessions WHERE id = ?", (session_id,))


def _keep(transaction: Transaction, session_id: str, tokens: Tokens) -> None:
    transaction.execute("DELETE FROM session_tokens WHERE session_id = ? AND start >= ?", (session_id, tokens.start))
    if tokens.gained:
        row = session_id, tokens.start, json.dumps(tokens.gained)
        transaction.execute("INSERT INTO session_tokens VALUES (?, ?, ?)", row)


def _record(row: Sequence[Any]) -> Record:
    state = json.loads(row[5])
    for _, gained in sorted(json.loads(f"[{row[-1] or ''}]")):
        state["vault"]["values"] |= gained["values"]
        state["vault"]["reserved"] += gained["reserved"]
    return Record(Session(*row[:4]), row[4], state, *row[6:-1])


def _entries(rows: Sequence[Any]) -> list[Entry]:
    """Parsed as one document, which takes half the time of one for each."""
    parsed = json.loads(f"[{','.join(row[4] for row in rows)}]")
    return [Entry(id_, parent, at, kind, data) for (id_, parent, at, kind, _), data in zip(rows, parsed, strict=True)]
