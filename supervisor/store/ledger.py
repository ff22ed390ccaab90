"""The ledger: a row for each request that a provider may bill. Times are microseconds, amounts billionths."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Literal

from pepe.protocol.text import well_formed
from pepe.supervisor.store.database import Database, Transaction

_PAGE = 500
_BILLION = 10**9

Named = Literal["project", "agent"]
Column = Literal["project_id", "agent_id", "connection", "model", "run_id", "source", "session_key"]


@dataclass(frozen=True)
class Entry:
    """A project's own `connection` is `PROJECT_ID/NAME`. Unless `priced`, it lacked a price and the cost is too low."""

    id: str
    at: int
    project_id: str
    agent_id: str | None
    connection: str
    model: str
    purpose: str
    run_id: str
    source: str
    session_key: str | None
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    estimated: bool
    priced: bool
    list_cost: int
    billable_cost: int


@dataclass(frozen=True)
class Sums:
    calls: int = 0
    estimated_calls: int = 0
    unpriced_calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    list_cost: int = 0
    billable_cost: int = 0

    @classmethod
    def of(cls, entry: Entry) -> "Sums":
        tokens = entry.input_tokens, entry.cached_tokens, entry.output_tokens
        return cls(1, int(entry.estimated), int(not entry.priced), *tokens, entry.list_cost, entry.billable_cost)

    @classmethod
    def total(cls, parts: Iterable["Sums"]) -> "Sums":
        return cls(*map(sum, zip(*(vars(part).values() for part in parts), strict=True)))

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(*map(sum, zip(vars(self).values(), vars(other).values(), strict=True)))


@dataclass(frozen=True)
class Selection:
    """None matches any."""

    project_id: str | None = None
    agent_id: str | None = None
    source: str | None = None
    session_key: str | None = None

    def where(self) -> tuple[str, list[str]]:
        given = {name: well_formed(value) for name, value in vars(self).items() if value is not None}
        return " AND ".join(f"{name} = ?" for name in given) or "1 = 1", list(given.values())


_COLUMNS = [field.name for field in fields(Entry)]
_INSERT = f"INSERT INTO ledger ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})"


def sum_of(column: str) -> str:
    """Two sums, which `joined` makes one. A plain sum of amounts could overflow."""
    return f"coalesce(sum({column} / {_BILLION}), 0), coalesce(sum({column} % {_BILLION}), 0)"


def joined(high: int, low: int) -> int:
    return high * _BILLION + low


_FIGURES = f"""count(*), sum(estimated), sum(1 - priced), sum(input_tokens), sum(cached_tokens), sum(output_tokens),
    {sum_of("list_cost")}, {sum_of("billable_cost")}"""


def _sums(figures: Sequence[int]) -> Sums:
    return Sums(*[*figures[:-4], joined(*figures[-4:-2]), joined(*figures[-2:])])


def insert(transaction: Transaction, entry: Entry, project: str, agent: str | None) -> None:
    """The names are kept for when the config no longer has them."""
    transaction.execute(_INSERT, tuple(vars(entry).values()))
    names = ["project", entry.project_id, project, *(["agent", entry.agent_id, agent] if agent else [])]
    sql = f"""INSERT INTO ledger_names VALUES (?, ?, ?){", (?, ?, ?)" * bool(agent)} ON CONFLICT (kind, id) DO UPDATE
        SET name = excluded.name WHERE ledger_names.name <> excluded.name"""
    transaction.execute(sql, names)


class Ledger:
    def __init__(self, database: Database) -> None:
        self._database = database

    def names(self, kind: Named) -> dict[str, str]:
        """By id, the name that each had at its last call."""
        return dict(self._database.read("SELECT id, name FROM ledger_names WHERE kind = ?", kind))

    def latest_before(self, selection: Selection, before: int) -> int | None:
        where, values = selection.where()
        sql = f"SELECT at FROM ledger WHERE {where} AND at < ? ORDER BY at DESC LIMIT 1"
        return next((at for (at,) in self._database.read(sql, *values, before)), None)

    def sums(
        self, selection: Selection, starts: int, ends: int, by: Sequence[Column]
    ) -> Iterator[tuple[tuple[str | None, ...], Sums]]:
        (where, values), keys = selection.where(), ", ".join(by)
        sql = f"SELECT {keys}, {_FIGURES} FROM ledger WHERE {where} AND at >= ? AND at < ? GROUP BY {keys}"
        for row in self._database.read(sql, *values, starts, ends):
            yield row[: len(by)], _sums(row[len(by) :])

    def count(self, selection: Selection, starts: int, ends: int) -> int:
        where, values = selection.where()
        sql = f"SELECT count(*) FROM ledger WHERE {where} AND at >= ? AND at < ?"
        return int(self._database.read(sql, *values, starts, ends)[0][0])

    def of_session(self, agent_id: str, key: str) -> Sums:
        sql = f"SELECT {_FIGURES} FROM ledger WHERE agent_id = ? AND session_key = ? GROUP BY agent_id"
        return next(map(_sums, self._database.read(sql, agent_id, key)), Sums())

    def of_runs(self, run_ids: Sequence[str]) -> dict[str, Sums]:
        """By run. One that has made no call is left out."""
        sql = f"SELECT run_id, {_FIGURES} FROM ledger WHERE run_id IN ({', '.join('?' * len(run_ids))}) GROUP BY run_id"
        return {row[0]: _sums(row[1:]) for row in self._database.read(sql, *run_ids)} if run_ids else {}

    def latest_runs(self, selection: Selection, limit: int) -> list[str]:
        """Their ids, newest first. Reads no further back than it must."""
        where, values = selection.where()
        sql = f"""SELECT at, id, run_id FROM ledger WHERE {where} AND at <= ? AND (at < ? OR id < ?)
            ORDER BY at DESC, id DESC LIMIT {_PAGE}"""
        runs: dict[str, None] = {}
        at, last = 2**63 - 1, ""
        while len(runs) < limit and (rows := self._database.read(sql, *values, at, at, last)):
            runs |= dict.fromkeys(row[2] for row in rows)
            at, last, _ = rows[-1]
        return list(runs)[:limit]

    def runs_starting_with(self, prefix: str) -> list[str]:
        """Up to two, which is enough to tell that a prefix is ambiguous."""
        sql = "SELECT DISTINCT run_id FROM ledger WHERE run_id >= ? AND run_id < ? LIMIT 2"
        return [run_id for (run_id,) in self._database.read(sql, prefix, prefix + "~")]

    def of_run(self, run_id: str) -> list[Entry]:
        sql = f"SELECT {', '.join(_COLUMNS)} FROM ledger WHERE run_id = ? ORDER BY at"
        return [Entry(*row) for row in self._database.read(sql, run_id)]
