"""How plugins and slots have fared, where every process that shares the home can see it."""

import json
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field

from pepe.supervisor.store.database import Database, Transaction, Written

KEPT_LATENCIES = 200

TallyKey = tuple[str, str, str]
"""The occupant, the slot or `tool:NAME`, and the project's id."""


@dataclass(frozen=True)
class BreakerState:
    revision: str
    failures: int
    open_until: float


@dataclass
class Tally:
    calls: int = 0
    failures: int = 0
    latencies_ms: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class LastFailure:
    target: str
    project_id: str
    at: float
    reason: str
    detail: str
    traceback: str


class HealthRecords:
    def __init__(self, database: Database) -> None:
        self._database = database

    def breaker(self, plugin: str, project_id: str) -> BreakerState | None:
        sql = "SELECT revision, failures, open_until FROM breakers WHERE plugin = ? AND project_id = ?"
        return next((BreakerState(*row) for row in self._database.read(sql, plugin, project_id)), None)

    def save_breaker(self, plugin: str, project_id: str, state: BreakerState) -> Written:
        sql = """INSERT INTO breakers VALUES (?, ?, ?, ?, ?) ON CONFLICT (plugin, project_id) DO UPDATE
            SET revision = excluded.revision, failures = excluded.failures, open_until = excluded.open_until"""
        return self._database.write(sql, plugin, project_id, *astuple(state))

    def clear_breakers(self, plugin: str | None, project_id: str | None) -> Written:
        """None means every plugin, or every project."""
        sql = "DELETE FROM breakers WHERE plugin = coalesce(?, plugin) AND project_id = coalesce(?, project_id)"
        return self._database.write(sql, plugin, project_id)

    def add_tallies(self, tallies: Mapping[TallyKey, Tally]) -> Written:
        def change(transaction: Transaction) -> None:
            where = "occupant = ? AND target = ? AND project_id = ?"
            sums = "calls = calls + ?, failures = failures + ?"
            for key, tally in tallies.items():
                transaction.execute("INSERT INTO call_tallies VALUES (?, ?, ?, 0, 0, '[]') ON CONFLICT DO NOTHING", key)
                (earlier,) = transaction.execute(f"SELECT latencies_ms FROM call_tallies WHERE {where}", key).fetchone()
                latencies = json.dumps([*json.loads(earlier), *tally.latencies_ms][-KEPT_LATENCIES:])
                transaction.execute(
                    f"UPDATE call_tallies SET {sums}, latencies_ms = ? WHERE {where}",
                    (tally.calls, tally.failures, latencies, *key),
                )

        return self._database.submit(change)

    def tally(self, occupant: str, target: str, project_id: str | None) -> Tally:
        total = Tally()
        sql = """SELECT calls, failures, latencies_ms FROM call_tallies
            WHERE occupant = ? AND target = ? AND project_id = coalesce(?, project_id)"""
        for calls, failures, latencies in self._database.read(sql, occupant, target, project_id):
            total.calls += calls
            total.failures += failures
            total.latencies_ms += json.loads(latencies)
        return total

    def save_failure(self, plugin: str, failure: LastFailure) -> Written:
        sql = """INSERT INTO last_failures VALUES (?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT (plugin, target, project_id) DO UPDATE
            SET at = excluded.at, reason = excluded.reason, detail = excluded.detail, traceback = excluded.traceback"""
        return self._database.write(sql, plugin, *astuple(failure))

    def failures(self, plugin: str, project_id: str | None = None) -> list[LastFailure]:
        """The last failure of each of a plugin's targets, newest first."""
        sql = """SELECT target, project_id, at, reason, detail, traceback FROM last_failures
            WHERE plugin = ? AND project_id = coalesce(?, project_id) ORDER BY at DESC"""
        return [LastFailure(*row) for row in self._database.read(sql, plugin, project_id)]
