"""Stored sessions. Entries are only ever added; the path from the leaf back to a root is the conversation."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pepe.protocol.messages import Message
from pepe.supervisor.store.database import Database, Transaction, Written


@dataclass(frozen=True)
class Session:
    id: str
    project_id: str
    agent_id: str
    key: str


@dataclass(frozen=True)
class Entry:
    id: int
    message: Message


class Sessions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def load(self, session: Session) -> tuple[dict[str, Any] | None, list[Entry]]:
        """Its state and its conversation. The state is None if it has never been saved."""
        found = self._database.read("SELECT leaf, state FROM sessions WHERE id = ?", session.id)
        if not found:
            return None, []
        (at, state), branch = found[0], []
        rows = self._database.read("SELECT id, parent, data FROM session_entries WHERE session_id = ?", session.id)
        entries = {id_: (parent, data) for id_, parent, data in rows}
        while at is not None:
            branch.append(Entry(at, json.loads(entries[at][1])))
            at = entries[at][0]
        return json.loads(state), branch[::-1]

    def save(self, session: Session, state: Mapping[str, Any], parent: int | None, added: Sequence[Message]) -> Written:
        """Make the conversation go on from `parent` with these messages. The result is their entries."""
        now, written_state = time.time(), json.dumps(state)

        def change(transaction: Transaction) -> list[Entry]:
            sql = "SELECT COALESCE(MAX(id), 0) FROM session_entries WHERE session_id = ?"
            last = transaction.execute(sql, (session.id,)).fetchone()[0]
            entries = [Entry(id_, message) for id_, message in enumerate(added, last + 1)]
            chain = [parent, *(entry.id for entry in entries)]
            transaction.execute(
                "INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE"
                " SET leaf = excluded.leaf, state = excluded.state, updated_at = excluded.updated_at",
                (session.id, session.project_id, session.agent_id, session.key, chain[-1], written_state, now),
            )
            transaction.executemany(
                "INSERT INTO session_entries VALUES (?, ?, ?, ?, 'message', ?)",
                [
                    (session.id, entry.id, before, now, json.dumps(entry.message, default=str))
                    for before, entry in zip(chain, entries, strict=False)
                ],
            )
            return entries

        return self._database.submit(change)

    def keep_state(self, session: Session) -> Written:
        """Put the saved state under the leaf, as an entry. Without it, that branch's tokens could never be read."""
        return self._database.write(
            "INSERT INTO session_entries SELECT id, (SELECT MAX(id) + 1 FROM session_entries WHERE session_id = ?),"
            " leaf, updated_at, 'state', state FROM sessions WHERE id = ? AND leaf IS NOT NULL",
            session.id,
            session.id,
        )
