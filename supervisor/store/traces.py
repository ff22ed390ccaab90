"""Stored runs and their events."""

import json
import threading
from dataclasses import dataclass
from typing import Any

from pepe.supervisor.store.database import Database, Transaction
from pepe.supervisor.store.written import Written

_MOST_JOINED = 16
_COLUMNS = "id, project_id, agent_id, agent, source, session_key, prompt, started_at, ms, outcome, reason"


@dataclass(frozen=True)
class Trace:
    """`outcome` is `ok`, `error` or `cancelled`; `unfinished` while the run lasts, or if its process was killed."""

    id: str
    project_id: str
    agent_id: str
    agent: str
    source: str
    session_key: str | None
    prompt: str
    started_at: float
    ms: float | None = None
    outcome: str = "unfinished"
    reason: str | None = None


@dataclass
class _Run:
    last: Written | None = None
    failure: BaseException | None = None
    waiting: list[tuple[str, int, float, str]] | None = None

    def follow(self, written: Written) -> Written:
        self.last = written
        written.if_failed(self.note)
        return written

    def note(self, failure: Exception) -> None:
        self.failure = self.failure or failure
        self.waiting = None  # the writer may never have come to take them


class Traces:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._running: dict[str, _Run] = {}
        self._joining = threading.Lock()

    def begin(self, trace: Trace) -> Written:
        run = self._running[trace.id] = _Run()
        sql = f"INSERT INTO traces ({_COLUMNS}) VALUES ({', '.join('?' * 11)})"
        return run.follow(self._database.write(sql, *vars(trace).values(), awaited=False))

    def add(self, trace_id: str, position: int, at_ms: float, event: dict[str, Any]) -> Written:
        """It joins the run's events that are still waiting for the writer, and shares their outcome."""
        row, run = (trace_id, position, at_ms, json.dumps(event)), self._running.get(trace_id) or _Run()
        with self._joining:
            # Read once, since `note` may clear it from the writer's thread.
            if run.last and (waiting := run.waiting) and len(waiting) < _MOST_JOINED:
                waiting.append(row)
                return run.last
            run.waiting = rows = [row]

        def change(transaction: Transaction) -> None:
            with self._joining:
                run.waiting = None if run.waiting is rows else run.waiting
            marks = ", ".join(["(?, ?, ?, ?)"] * len(rows))
            transaction.execute(f"INSERT INTO trace_events VALUES {marks}", [value for row in rows for value in row])

        return run.follow(self._database.submit(change, awaited=False))

    def finish(self, trace_id: str, ms: float, outcome: str, reason: str | None) -> Written:
        sql = "UPDATE traces SET ms = ?, outcome = ?, reason = ? WHERE id = ?"
        self._running.pop(trace_id, None)
        return self._database.write(sql, ms, outcome, reason, trace_id)

    def is_running(self, trace_id: str) -> bool:
        """In this process."""
        return trace_id in self._running

    async def stored(self, trace_id: str) -> None:
        """Before a run acts. Raises StoreError if some of its trace is lost. It waits only if the disk is in doubt."""
        sound, run = self._database.check_room(), self._running.get(trace_id)
        if run is None:
            return
        if run.last and not sound:
            await run.last
        if run.failure:
            raise run.failure

    def latest(
        self,
        limit: int,
        offset: int = 0,
        *,
        project_id: str | None = None,
        agent_id: str | None = None,
        source: str | None = None,
        outcome: str | None = None,
    ) -> list[Trace]:
        given = {"project_id": project_id, "agent_id": agent_id, "source": source, "outcome": outcome}
        filters = {name: value for name, value in given.items() if value}
        where = " AND ".join(f"{name} = ?" for name in filters) or "1 = 1"
        sql = f"SELECT {_COLUMNS} FROM traces WHERE {where} ORDER BY started_at DESC LIMIT ? OFFSET ?"
        return [Trace(*row) for row in self._database.read(sql, *filters.values(), limit, offset)]

    def sources(self) -> list[str]:
        """One look-up for each, where DISTINCT could read every run."""
        found: list[str] = []
        sql = "SELECT source FROM traces WHERE source > ? ORDER BY source LIMIT 1"
        while rows := self._database.read(sql, found[-1] if found else ""):
            found.append(rows[0][0])
        return found

    def get(self, trace_id: str) -> Trace | None:
        rows = self._database.read(f"SELECT {_COLUMNS} FROM traces WHERE id = ?", trace_id)
        return Trace(*rows[0]) if rows else None

    def starting_with(self, prefix: str) -> list[Trace]:
        """Up to two, which is enough to tell that a prefix is ambiguous."""
        sql = f"SELECT {_COLUMNS} FROM traces WHERE id >= ? AND id < ? LIMIT 2"
        return [Trace(*row) for row in self._database.read(sql, prefix, prefix + "~")]

    def events(self, trace_id: str, limit: int = 2**62, offset: int = 0) -> list[dict[str, Any]]:
        sql = "SELECT at_ms, event FROM trace_events WHERE trace_id = ? ORDER BY position LIMIT ? OFFSET ?"
        rows = self._database.read(sql, trace_id, limit, offset)
        return [{"at_ms": at_ms, **json.loads(event)} for at_ms, event in rows]

    def count_events(self, trace_id: str) -> int:
        return int(self._database.read("SELECT COUNT(*) FROM trace_events WHERE trace_id = ?", trace_id)[0][0])
