"""Parts of a session, for a reader who is shown one page of it, and the runs that its entries came from."""

import json
from collections.abc import Collection
from typing import Any, NamedTuple

from pepe.supervisor.store.database import Database
from pepe.supervisor.store.sessions import Entry, Session

_ON_A_BRANCH = "kind NOT IN ('stand_in', 'state')"


class Run(NamedTuple):
    id: str
    started_at: float


class SessionPages:
    def __init__(self, database: Database, session: Session) -> None:
        self._read = database.read
        self._session = session

    def path(self, leaf: int | None, most: int, since: int = 0) -> list[Entry]:
        """The last entries down to this leaf, oldest first. One older than `since` is the earliest."""
        sql = f"""WITH RECURSIVE path (id, parent, at, kind, data, depth) AS (
            SELECT id, parent, at, kind, data, 1 FROM session_entries WHERE session_id = ? AND id = ? AND {_ON_A_BRANCH}
            UNION ALL SELECT e.id, e.parent, e.at, e.kind, e.data, depth + 1 FROM path JOIN session_entries e
            ON e.session_id = ? AND e.id = path.parent WHERE depth < ? AND path.id >= ?
        ) SELECT id, parent, at, kind, data FROM path ORDER BY id"""
        rows = self._read(sql, self._session.id, leaf, self._session.id, most, since)
        return [Entry(id_, parent, at, kind, json.loads(data)) for id_, parent, at, kind, data in rows]

    def children(self, parent: int | None) -> list[int]:
        """Oldest first. Those of None are the roots."""
        sql = f"SELECT id FROM session_entries WHERE session_id = ? AND parent IS ? AND {_ON_A_BRANCH}"
        return sorted(id_ for (id_,) in self._read(sql, self._session.id, parent))

    def leaves(self, limit: int, offset: int) -> list[int]:
        """Newest first."""
        sql = f"""SELECT id FROM session_entries e WHERE session_id = ? AND NOT EXISTS (
            SELECT 1 FROM session_entries WHERE session_id = e.session_id AND parent = e.id AND {_ON_A_BRANCH}
        ) AND {_ON_A_BRANCH} ORDER BY id DESC LIMIT ? OFFSET ?"""
        return [id_ for (id_,) in self._read(sql, self._session.id, limit, offset)]

    def tip(self, entry: int) -> int:
        """The newest entry that follows from this one."""
        return self._newest_below(entry, _ON_A_BRANCH) or entry

    def root(self, entry: int | None) -> int | None:
        sql = """WITH RECURSIVE path (id) AS (
            SELECT ? UNION ALL SELECT parent FROM path JOIN session_entries e ON e.session_id = ? AND e.id = path.id
        ) SELECT MIN(id) FROM path"""
        found: int | None = self._read(sql, entry, self._session.id)[0][0]
        return found

    def left_state(self, root: int) -> int | None:
        """The entry with what the session remembered when it last left this conversation."""
        return self._newest_below(root, "kind = 'state'")

    def run_at(self, at: float) -> Run | None:
        """The session's latest run that had begun by then, while its trace is kept."""
        sql = (
            "SELECT id, started_at FROM traces WHERE agent_id = ? AND session_key = ? AND started_at <= ?"
            " ORDER BY started_at DESC LIMIT 1"
        )
        return next((Run(*row) for row in self._read(sql, self._session.agent_id, self._session.key, at)), None)

    def events(self, run: Run, types: Collection[str], after: float, until: float) -> list[dict[str, Any]]:
        """Between two moments. Each has its `position`, and its moment as `at`."""
        sql = (
            "SELECT position, at_ms, event FROM trace_events WHERE trace_id = ? AND at_ms >= ? AND at_ms < ?"
            f" AND JSON_EXTRACT(event, '$.type') IN ({', '.join('?' * len(types))}) ORDER BY position"
        )
        rows = self._read(sql, run.id, (after - run.started_at) * 1000, (until - run.started_at) * 1000, *types)
        return [{**json.loads(event), "position": at, "at": run.started_at + ms / 1000} for at, ms, event in rows]

    def event(self, run_id: str, position: int) -> dict[str, Any] | None:
        """Only of one of this session's runs."""
        sql = (
            "SELECT event FROM trace_events JOIN traces ON id = trace_id"
            " WHERE trace_id = ? AND position = ? AND agent_id = ? AND session_key = ?"
        )
        rows = self._read(sql, run_id, position, self._session.agent_id, self._session.key)
        return json.loads(rows[0][0]) if rows else None

    def _newest_below(self, entry: int, condition: str) -> int | None:
        sql = f"""WITH RECURSIVE below (id, kind) AS (
            SELECT id, kind FROM session_entries WHERE session_id = ? AND id = ?
            UNION ALL SELECT e.id, e.kind FROM below CROSS JOIN session_entries e
            WHERE e.session_id = ? AND e.parent = below.id
        ) SELECT MAX(id) FROM below WHERE {condition}"""
        found: int | None = self._read(sql, self._session.id, entry, self._session.id)[0][0]
        return found


def sources(database: Database) -> list[str]:
    """The surfaces that sessions were last used from, with one look at the index for each."""
    found = [""]
    while name := database.read("SELECT MIN(source) FROM sessions WHERE source > ?", found[-1])[0][0]:
        found.append(name)
    return found[1:]
