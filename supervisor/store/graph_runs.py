"""Runs of graphs. A run is one small row that changes, what was frozen at its start, and a row for each step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from pepe.supervisor.store.database import Database, Transaction
from pepe.supervisor.store.written import Written

NOBODY = ""
"""The owner of work that its process has let go of."""


@dataclass(frozen=True)
class RunRow:
    """It has an `owner` just while there is work to do: nodes to run, or a report to deliver.

    `claim` is new each time that it changes hands, and `revision` at each write. `attempts` counts the processes
    that have died with it since its last step. `acting` is a JSON list of what its node has started.
    `stopped_at` is when it came to wait or to its end, and so tells one report from the next.
    """

    id: str
    graph_id: str
    graph: str
    project_id: str
    agent_id: str
    terms: str
    status: str
    node: str | None
    started_at: float
    updated_at: float
    steps: int = 0
    revision: int = 0
    owner: str | None = None
    claim: str | None = None
    attempts: int = 0
    acting: str | None = None
    waits_for: str | None = None
    text: str | None = None
    outside: str = "[]"
    delivery: str | None = None
    delivery_error: str | None = None
    stopped_at: float | None = None


@dataclass(frozen=True)
class StepRow:
    """`record` is what people are shown, `value` what later nodes are given, and `vault` what redaction learned."""

    number: int
    node: str
    record: str
    value: str
    vault: str | None


_COLUMNS = [field.name for field in fields(RunRow)]
_SELECT = f"SELECT {', '.join(_COLUMNS)} FROM graph_runs"


class GraphRuns:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, row: RunRow, definition: str, given: str) -> Written:
        def change(transaction: Transaction) -> None:
            sql = f"INSERT INTO graph_runs ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})"
            transaction.execute(sql, [getattr(row, name) for name in _COLUMNS])
            transaction.execute("INSERT INTO graph_run_starts VALUES (?, ?, ?)", (row.id, definition, given))

        return self._database.submit(change)

    def change(self, seen: RunRow, changes: Mapping[str, Any], step: StepRow | None = None) -> Written:
        """Gives False, and writes nothing, if anyone has written to the run since it was `seen`."""
        settings = "".join(f"{name} = ?, " for name in changes)
        sql = f"UPDATE graph_runs SET {settings}revision = revision + 1 WHERE id = ? AND revision = ?"

        def change(transaction: Transaction) -> bool:
            if not transaction.execute(sql, (*changes.values(), seen.id, seen.revision)).rowcount:
                return False
            if step:
                transaction.execute(
                    "INSERT INTO graph_steps VALUES (?, ?, ?, ?, ?, ?)", (seen.id, *vars(step).values())
                )
            return True

        return self._database.submit(change)

    def get(self, run_id: str) -> RunRow | None:
        return next((RunRow(*row) for row in self._database.read(f"{_SELECT} WHERE id = ?", run_id)), None)

    def latest(self, limit: int, offset: int = 0, **filters: str | None) -> list[RunRow]:
        given = {name: value for name, value in filters.items() if value}
        where = " AND ".join(f"{name} = ?" for name in given) or "1 = 1"
        sql = f"{_SELECT} WHERE {where} ORDER BY started_at DESC LIMIT ? OFFSET ?"
        return [RunRow(*row) for row in self._database.read(sql, *given.values(), limit, offset)]

    def owned(self) -> list[tuple[str, str, str, str | None, float | None]]:
        """The id, project, owner, claim and `stopped_at` of each run with work to do, oldest first."""
        sql = "SELECT started_at, id, project_id, owner, claim, stopped_at FROM graph_runs WHERE owner IS NOT NULL"
        return [row[1:] for row in sorted(self._database.read(sql))]

    def frozen(self, run_id: str) -> tuple[str, str]:
        """The definition, and the values that the run began with."""
        ((definition, given),) = self._database.read(
            "SELECT definition, given FROM graph_run_starts WHERE run_id = ?", run_id
        )
        return definition, given

    def steps(self, run_id: str) -> list[StepRow]:
        """With a value only in each node's last."""
        sql = """SELECT number, node, record,
            CASE WHEN number IN (SELECT MAX(number) FROM graph_steps WHERE run_id = ? GROUP BY node)
            THEN value ELSE '' END, vault FROM graph_steps WHERE run_id = ? ORDER BY number"""
        return [StepRow(*row) for row in self._database.read(sql, run_id, run_id)]

    def records(self, run_id: str) -> list[str]:
        sql = "SELECT record FROM graph_steps WHERE run_id = ? ORDER BY number"
        return [record for (record,) in self._database.read(sql, run_id)]

    def values(self, run_id: str) -> dict[int, str]:
        """By the number of the step."""
        return dict(self._database.read("SELECT number, value FROM graph_steps WHERE run_id = ?", run_id))

    def long_waiting(self, before: float) -> list[tuple[str, str]]:
        """The project and agent ids of the runs that began before that time, and wait."""
        sql = "SELECT DISTINCT project_id, agent_id FROM graph_runs WHERE status = 'waiting_human' AND started_at < ?"
        return self._database.read(sql, before)

    def count_over(self, before: float, gone: Sequence[str]) -> int:
        where, values = _over(before, gone)
        return int(self._database.read(f"SELECT COUNT(*) FROM graph_runs WHERE {where}", *values)[0][0])

    def remove_over(self, before: float, gone: Sequence[str], most: int) -> Written:
        """Gives how many."""
        where, values = _over(before, gone)
        sql = f"DELETE FROM graph_runs WHERE id IN (SELECT id FROM graph_runs WHERE {where} LIMIT ?)"
        return self._database.write(sql, *values, most)


def _over(before: float, gone: Sequence[str]) -> tuple[str, list[Any]]:
    """Runs untouched since then with nothing to deliver, which have ended or whose agent is among the `gone`."""
    orphaned = f" OR agent_id IN ({', '.join('?' * len(gone))})" if gone else ""
    ended = f"(status IN ('done', 'failed', 'cancelled'){orphaned})"
    return f"{ended} AND owner IS NULL AND started_at < ? AND updated_at < ?", [*gone, before, before]
