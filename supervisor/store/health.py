"""How plugins and slots have fared, where every process that shares the home can see it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field

from pepe.supervisor.store.database import Database, Transaction
from pepe.supervisor.store.written import Written

KEPT_LATENCIES = 200
_SAMPLED_PROJECTS = 10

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
    fallbacks: int = 0


@dataclass(frozen=True)
class LastFailure:
    target: str
    project_id: str
    at: float
    reason: str
    detail: str
    traceback: str


def _within(project_id: str | None) -> str:
    """A condition that takes the id, where None means every project. Unlike `coalesce`, it can use an index."""
    return "? IS NULL" if project_id is None else "project_id = ?"


class HealthRecords:
    def __init__(self, database: Database) -> None:
        self._database = database

    def breaker(self, plugin: str, project_id: str) -> BreakerState | None:
        sql = "SELECT revision, failures, open_until FROM breakers WHERE plugin = ? AND project_id = ?"
        return next((BreakerState(*row) for row in self._database.read(sql, plugin, project_id)), None)

    def failing_in(self, plugin: str, times: int) -> set[str]:
        """The ids of the projects whose breaker has counted at least so many failures."""
        sql = "SELECT project_id FROM breakers WHERE plugin = ? AND failures >= ?"
        return {project_id for (project_id,) in self._database.read(sql, plugin, times)}

    def troubled(self, project_id: str | None, since: float, limit: int) -> set[tuple[str, str]]:
        """Plugins, each with a project's id: those whose breaker has counted most, and those that failed last."""
        within = _within(project_id)
        counted = f"SELECT plugin, project_id FROM breakers WHERE {within} ORDER BY failures DESC LIMIT ?"
        failed = f"SELECT plugin, project_id FROM last_failures WHERE {within} AND at > ? ORDER BY at DESC LIMIT ?"
        rows = *self._database.read(counted, project_id, limit), *self._database.read(failed, project_id, since, limit)
        return {(plugin, project) for plugin, project in rows}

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
            sums = "calls = calls + ?, failures = failures + ?, fallbacks = fallbacks + ?"
            blank = "INSERT INTO call_tallies VALUES (?, ?, ?, 0, 0, '[]', 0) ON CONFLICT DO NOTHING"
            for key, tally in tallies.items():
                transaction.execute(blank, key)
                (earlier,) = transaction.execute(f"SELECT latencies_ms FROM call_tallies WHERE {where}", key).fetchone()
                latencies = json.dumps([*json.loads(earlier), *tally.latencies_ms][-KEPT_LATENCIES:])
                transaction.execute(
                    f"UPDATE call_tallies SET {sums}, latencies_ms = ? WHERE {where}",
                    (tally.calls, tally.failures, tally.fallbacks, latencies, *key),
                )

        return self._database.submit(change)

    def tally(self, occupant: str, target: str, project_id: str | None) -> Tally:
        """Over all projects, the latencies are those of the busiest."""
        rows = f"FROM call_tallies WHERE occupant = ? AND target = ? AND {_within(project_id)}"
        key = occupant, target, project_id
        (sums,) = self._database.read(f"SELECT sum(calls), sum(failures), sum(fallbacks) {rows}", *key)
        calls, failures, fallbacks = (count or 0 for count in sums)
        kept = self._database.read(f"SELECT latencies_ms {rows} ORDER BY calls DESC LIMIT ?", *key, _SAMPLED_PROJECTS)
        return Tally(calls, failures, [ms for (latencies,) in kept for ms in json.loads(latencies)], fallbacks)

    def save_failure(self, plugin: str, failure: LastFailure) -> Written:
        sql = """INSERT INTO last_failures VALUES (?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT (plugin, target, project_id) DO UPDATE
            SET at = excluded.at, reason = excluded.reason, detail = excluded.detail, traceback = excluded.traceback"""
        return self._database.write(sql, plugin, *astuple(failure))

    def last_failure(self, plugin: str, project_id: str | None, targets: Sequence[str] = ()) -> LastFailure | None:
        """In one of these targets, or with none in any."""
        among = f"AND target IN ({', '.join('?' * len(targets))})" if targets else ""
        sql = f"""SELECT target, project_id, at, reason, detail, traceback FROM last_failures
            WHERE plugin = ? AND {_within(project_id)} {among} ORDER BY at DESC LIMIT 1"""
        return next((LastFailure(*row) for row in self._database.read(sql, plugin, project_id, *targets)), None)

    def failures(self, plugin: str, project_id: str | None = None) -> list[LastFailure]:
        """The last failure of each of a plugin's targets, newest first."""
        sql = """SELECT target, project_id, at, reason, detail, traceback FROM last_failures
            WHERE plugin = ? AND project_id = coalesce(?, project_id) ORDER BY at DESC"""
        return [LastFailure(*row) for row in self._database.read(sql, plugin, project_id)]
