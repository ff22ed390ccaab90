"""Schedules and their history. A due time, and every change of a run, is claimed by compare-and-swap."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any

from pepe.supervisor.store.database import Change, Database, Transaction
from pepe.supervisor.store.written import Written

KEPT_RUNS = 100
KEPT_SKIPS = 20


class Status(StrEnum):
    RUNNING = "running"
    OK = "ok"
    INCOMPLETE = "incomplete"
    WAITING = "waiting_human"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    CANCELLED = "cancelled"
    MISSED = "missed"
    SKIPPED = "skipped"


class Delivery(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"


@dataclass(frozen=True)
class Work:
    """`text` is the prompt, or a graph's input. `id` is that of a flow or a graph."""

    kind: str
    text: str = ""
    id: str | None = None


@dataclass(frozen=True)
class Terms:
    """`approved` is the digest of the work that `allow` was given for. `outside` is what its author had read."""

    work: Work
    deliver: str
    model: str | None = None
    overlap: bool = False
    allow: Sequence[str] = ()
    approved: str = ""
    outside: Sequence[str] = ()


@dataclass(frozen=True)
class Job:
    """One that is disabled has no `next_at`."""

    id: str
    project_id: str
    agent_id: str
    name: str
    expression: str
    timezone: str
    by_chat: bool
    created_at: float
    next_at: int | None
    last_due_at: int | None
    terms: Terms


@dataclass(frozen=True)
class Report:
    """`text` is the answer, question or error. `denied` counts the refused calls, and `notes` say what fell short."""

    text: str = ""
    notes: Sequence[str] = ()
    denied: int = 0
    outside: Sequence[str] = ()


@dataclass(frozen=True)
class Firing:
    """A row of history. One started by hand has no `due_at`. `run_id` is that of a trace, or of a graph's run."""

    schedule_id: str
    number: int
    due_at: int | None
    started_at: float
    ended_at: float | None
    status: Status
    delivery: Delivery | None = None
    delivery_error: str | None = None
    owner: str | None = None
    run_id: str | None = None
    revision: int = 0
    report: Report = field(default_factory=Report)


_JOB = ", ".join(Job.__annotations__)
_FIRING = ", ".join(Firing.__annotations__)
# A next time is worked out from a timetable that was read earlier, and may have been edited since.
_SAME_TIMETABLE = "id = ? AND expression = ? AND timezone = ?"
_RUNNING = "SELECT 1 FROM schedule_runs WHERE status = 'running' AND schedule_id = ? LIMIT 1"
# It hops from project to project in the index. A GROUP BY would read every schedule, once for each run that ends.
_PROJECTS_DUE = """WITH RECURSIVE projects (id) AS (
        SELECT MIN(project_id) FROM schedules UNION ALL
        SELECT (SELECT MIN(project_id) FROM schedules WHERE project_id > projects.id) FROM projects WHERE id IS NOT NULL
    ), firsts AS (SELECT id, (SELECT MIN(next_at) FROM schedules WHERE project_id = projects.id) AS due FROM projects)
    SELECT id FROM firsts WHERE due <= ? ORDER BY due"""
_PRUNE = """DELETE FROM schedule_runs WHERE schedule_id = ? AND status {0} 'skipped'
    AND status NOT IN ('running', 'waiting_human') AND COALESCE(delivery, '') <> 'pending' AND number <= (
        SELECT number FROM schedule_runs WHERE schedule_id = ? AND status {0} 'skipped'
        ORDER BY number DESC LIMIT 1 OFFSET ?
    )"""


class Schedules:
    """Its reads block, so they are for a thread."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def job(self, id_: str) -> Job | None:
        return next(iter(self._jobs("WHERE id = ?", id_)), None)

    def jobs(self, project_id: str | None = None, agent_id: str | None = None) -> list[Job]:
        given = {key: value for key, value in (("project_id", project_id), ("agent_id", agent_id)) if value}
        where = " AND ".join(f"{key} = ?" for key in given) or "1 = 1"
        return self._jobs(f"WHERE {where} ORDER BY created_at, id", *given.values())

    def page(self, most: int, skipped: int) -> list[Job]:
        return self._jobs("ORDER BY created_at, id LIMIT ? OFFSET ?", most, skipped)

    def due(self, project_id: str, now: float, most: int) -> list[Job]:
        return self._jobs("WHERE project_id = ? AND next_at <= ? ORDER BY next_at LIMIT ?", project_id, now, most)

    def projects_due(self, now: float) -> list[str]:
        """The one that has waited longest comes first."""
        if (first := self.first_due(-1)) is None or first > now:
            return []
        return [row[0] for row in self._database.read(_PROJECTS_DUE, now)]

    def first_due(self, after: float) -> int | None:
        found: int | None = self._database.read("SELECT MIN(next_at) FROM schedules WHERE next_at > ?", after)[0][0]
        return found

    def history(self, id_: str, most: int, skipped: int = 0) -> list[Firing]:
        return self._firings("WHERE schedule_id = ? ORDER BY number DESC LIMIT ? OFFSET ?", id_, most, skipped)

    def unfinished(self) -> list[Firing]:
        """Those that run, and those with something to deliver."""
        return self._firings("WHERE status = 'running' OR delivery = 'pending'")

    def moved_on(self) -> list[Firing]:
        """Those whose graph no longer waits at the question that they show."""
        return self._firings(
            """WHERE status = 'waiting_human' AND NOT EXISTS (
                SELECT 1 FROM graph_runs WHERE id = schedule_runs.run_id
                AND COALESCE(stopped_at, updated_at) = schedule_runs.ended_at
            )"""
        )

    def following(self, run_id: str) -> Job | None:
        """The schedule that will tell its target when this graph's run next stops."""
        row = "SELECT schedule_id FROM schedule_runs WHERE status IN ('running', 'waiting_human') AND run_id = ?"
        return next(iter(self._jobs(f"WHERE id IN ({row})", run_id)), None)

    async def add(self, job: Job, most: int, most_by_chat: int) -> bool:
        """False if its project has no room."""

        def change(transaction: Transaction) -> bool:
            count = "SELECT COUNT(*), COALESCE(SUM(by_chat), 0) FROM schedules WHERE project_id = ?"
            held, by_chat = transaction.execute(count, (job.project_id,)).fetchone()
            if held >= most or (job.by_chat and by_chat >= most_by_chat):
                return False
            _insert(transaction, "schedules", job)
            return True

        return bool(await self._apply(change))

    async def remove(self, id_: str) -> None:
        await self._write("DELETE FROM schedules WHERE id = ?", id_)

    async def disable(self, id_: str) -> None:
        await self._write("UPDATE schedules SET next_at = NULL WHERE id = ?", id_)

    async def enable(self, job: Job, next_at: int) -> None:
        sql = f"""UPDATE schedules SET next_at = ?
            WHERE {_SAME_TIMETABLE} AND next_at IS NULL AND COALESCE(last_due_at, -1) < ?"""
        await self._write(sql, next_at, job.id, job.expression, job.timezone, next_at)

    async def rewrite(self, job: Job, changed: Job) -> bool:
        """False unless `job` is stored just so, down to its next and last due times."""

        def change(transaction: Transaction) -> bool:
            row = transaction.execute(f"SELECT {_JOB} FROM schedules WHERE id = ?", (job.id,)).fetchone()
            if row is None or _job(*row) != job:
                return False
            columns = ", ".join(f"{name} = ?" for name in list(Job.__annotations__)[1:])
            transaction.execute(f"UPDATE schedules SET {columns} WHERE id = ?", (*_values(changed)[1:], job.id))
            return True

        return bool(await self._apply(change))

    async def set_terms(self, job: Job, terms: Terms) -> bool:
        sql = "UPDATE schedules SET terms = ? WHERE id = ? AND terms = ?"
        return await self._write(sql, json.dumps(asdict(terms)), job.id, json.dumps(asdict(job.terms)))

    async def claim(self, job: Job, last_due_at: int, next_at: int | None, rows: Sequence[Firing]) -> list[Firing]:
        """Move the schedule on and record `rows`, as one step. Nothing is returned if another was first."""

        def change(transaction: Transaction) -> list[Firing]:
            sql = f"UPDATE schedules SET next_at = ?, last_due_at = ? WHERE {_SAME_TIMETABLE} AND next_at = ?"
            values = next_at, last_due_at, job.id, job.expression, job.timezone, job.next_at
            won = transaction.execute(sql, values).rowcount
            return [_record(transaction, job, row) for row in rows] if won else []

        claimed: list[Firing] = await self._apply(change)
        return claimed

    async def begin(self, job: Job, row: Firing) -> Firing | None:
        """A run outside the timetable. None if the schedule is gone."""

        def change(transaction: Transaction) -> Firing | None:
            there = transaction.execute("SELECT 1 FROM schedules WHERE id = ?", (job.id,)).fetchone()
            return _record(transaction, job, row) if there else None

        begun: Firing | None = await self._apply(change)
        return begun

    async def update(self, row: Firing) -> Firing | None:
        """None if the stored row has changed since this one was read, or is gone."""
        changed = replace(row, revision=row.revision + 1)
        columns = ", ".join(f"{name} = ?" for name in list(Firing.__annotations__)[2:])
        sql = f"UPDATE schedule_runs SET {columns} WHERE schedule_id = ? AND number = ? AND revision = ?"
        won = await self._write(sql, *_values(changed)[2:], row.schedule_id, row.number, row.revision)
        return changed if won else None

    def link(self, row: Firing) -> Written:
        """Store its `run_id` and its report so far, for whoever finds the row after a crash."""
        sql = "UPDATE schedule_runs SET run_id = ?, report = ? WHERE schedule_id = ? AND number = ? AND revision = ?"
        report = json.dumps(asdict(row.report))
        return self._database.write(sql, row.run_id, report, row.schedule_id, row.number, row.revision)

    async def release(self, row: Firing, owner: str) -> None:
        """Leave what is left of it to whoever looks next."""
        sql = """UPDATE schedule_runs SET owner = NULL, revision = revision + 1
            WHERE schedule_id = ? AND number = ? AND owner = ?"""
        await self._write(sql, row.schedule_id, row.number, owner)

    async def _write(self, sql: str, *values: Any) -> bool:
        return bool(await self._database.write(sql, *values))

    async def _apply(self, change: Change) -> Any:
        return await self._database.submit(change)

    def _jobs(self, rest: str, *values: Any) -> list[Job]:
        return [_job(*row) for row in self._database.read(f"SELECT {_JOB} FROM schedules {rest}", *values)]

    def _firings(self, rest: str, *values: Any) -> list[Firing]:
        return [_firing(*row) for row in self._database.read(f"SELECT {_FIRING} FROM schedule_runs {rest}", *values)]


def _job(*row: Any) -> Job:
    stored, terms = Job(*row), json.loads(row[-1])
    return replace(stored, by_chat=bool(stored.by_chat), terms=Terms(**terms | {"work": Work(**terms["work"])}))


def _firing(*row: Any) -> Firing:
    stored = Firing(*row)
    delivery = Delivery(stored.delivery) if stored.delivery else None
    return replace(stored, status=Status(stored.status), delivery=delivery, report=Report(**json.loads(row[-1])))


def _values(record: Job | Firing) -> list[Any]:
    *plain, nested = asdict(record).values()
    return [*plain, json.dumps(nested)]


def _insert(transaction: Transaction, table: str, record: Job | Firing) -> None:
    columns = type(record).__annotations__
    sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
    transaction.execute(sql, _values(record))


def _record(transaction: Transaction, job: Job, row: Firing) -> Firing:
    if row.status is Status.RUNNING and not job.terms.overlap and transaction.execute(_RUNNING, (job.id,)).fetchone():
        report = Report("An earlier run had not ended.")
        row = replace(row, status=Status.SKIPPED, ended_at=row.started_at, owner=None, report=report)
    last = transaction.execute("SELECT MAX(number) FROM schedule_runs WHERE schedule_id = ?", (job.id,)).fetchone()[0]
    _insert(transaction, "schedule_runs", row := replace(row, number=(last or 0) + 1))
    # Apart, so that the skips during a long run cannot push its result out.
    comparison, kept = ("=", KEPT_SKIPS) if row.status is Status.SKIPPED else ("<>", KEPT_RUNS)
    transaction.execute(_PRUNE.format(comparison), (job.id, job.id, kept))
    return row
