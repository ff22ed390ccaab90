"""Stored runs and their events."""

import asyncio
import json
from dataclasses import astuple, dataclass
from typing import Any

from pepe.supervisor.store.database import Database, Written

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

    def note(self, done: Written) -> None:
        self.failure = self.failure or done.exception()


class Traces:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._running: dict[str, _Run] = {}

    def begin(self, trace: Trace) -> Written:
        self._running[trace.id] = _Run()
        return self._write(trace.id, f"INSERT INTO traces ({_COLUMNS}) VALUES ({', '.join('?' * 11)})", *astuple(trace))

    def add(self, trace_id: str, position: int, at_ms: float, event: dict[str, Any]) -> Written:
        sql = "INSERT INTO trace_events VALUES (?, ?, ?, ?)"
        return self._write(trace_id, sql, trace_id, position, at_ms, json.dumps(event))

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
            await asyncio.wrap_future(run.last)
        if run.failure:
            raise run.failure

    def _write(self, trace_id: str, sql: str, *values: Any) -> Written:
        written = self._database.write(sql, *values)
        if run := self._running.get(trace_id):
            run.last = written
            written.add_done_callback(run.note)
        return written

    def latest(self, limit: int, *, project_id: str | None = None, agent_id: str | None = None) -> list[Trace]:
        filters = {name: value for name, value in (("project_id", project_id), ("agent_id", agent_id)) if value}
        where = " AND ".join(f"{name} = ?" for name in filters) or "1 = 1"
        sql = f"SELECT {_COLUMNS} FROM traces WHERE {where} ORDER BY started_at DESC LIMIT ?"
        return [Trace(*row) for row in self._database.read(sql, *filters.values(), limit)]

    def starting_with(self, prefix: str) -> list[Trace]:
        """Up to two, which is enough to tell that a prefix is ambiguous."""
        sql = f"SELECT {_COLUMNS} FROM traces WHERE id >= ? AND id < ? LIMIT 2"
        return [Trace(*row) for row in self._database.read(sql, prefix, prefix + "~")]

    def events(self, trace_id: str) -> list[dict[str, Any]]:
        sql = "SELECT at_ms, event FROM trace_events WHERE trace_id = ? ORDER BY position"
        return [{"at_ms": at_ms, **json.loads(event)} for at_ms, event in self._database.read(sql, trace_id)]
