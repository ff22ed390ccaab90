"""What counts toward a project's caps. Each check and the change that it allows are one transaction.

A running total stands for the rows within its span. It is made from them on first need and then kept up, so a check
reads one row, and a new month, timezone or reset only asks for another span.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from pepe.supervisor.store import ledger
from pepe.supervisor.store.database import Database, Transaction
from pepe.supervisor.store.written import Written

LARGEST_AMOUNT = 10**18
"""The largest budget. A cost or a total stops here, far below what a column can hold."""
LEASE_SECONDS = 60

Read = Callable[..., list[Any]]
Span = tuple[int, int]
Clock = Callable[[], int]


class Cap(StrEnum):
    BUDGET = "budget"
    MESSAGES = "message_limit"


@dataclass(frozen=True)
class Limits:
    """A project's caps, and the month that they apply to."""

    project_id: str
    month: Span
    budget: int | None
    messages: int | None


@dataclass(frozen=True)
class Total:
    """`span` is the month, or what is left of it after a reset. `alerted` is the last threshold announced."""

    span: Span
    amount: int
    alerted: int | None = None
    stored: bool = False


@dataclass(frozen=True)
class Refusal:
    cap: Cap
    amount: int


@dataclass(frozen=True)
class Hold:
    """Money set aside for a request under way."""

    id: str
    project_id: str
    amount: int


@dataclass(frozen=True)
class Posting:
    entry: ledger.Entry
    project: str
    agent: str | None


_FROM_ROWS = {
    Cap.BUDGET: f"SELECT {ledger.sum_of('billable_cost')} FROM ledger",
    Cap.MESSAGES: "SELECT 0, count(*) FROM customer_messages",
}
_ONE_TOTAL = "project_id = ? AND cap = ? AND starts = ? AND ends = ?"


class CapRecords:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock

    def total(self, cap: Cap, limits: Limits, of_month: int | None = None) -> Total:
        """`of_month` is the whole month's amount, if the caller has summed its rows already."""
        return _total(self._database.read, cap, limits, of_month)

    def admit(self, limits: Limits, message_of_run: str | None) -> Written:
        """Gives a Refusal, or None once the customer's message, if there is one, is counted."""

        def change(transaction: Transaction) -> Refusal | None:
            allowed = {Cap.BUDGET: limits.budget, Cap.MESSAGES: None if message_of_run is None else limits.messages}
            for cap, limit in allowed.items():
                if limit is not None and (amount := _kept_total(transaction, cap, limits).amount) >= limit:
                    return Refusal(cap, amount)
            if message_of_run is not None:
                # Within the month that was checked, though the write may have waited past its end.
                at = min(self._clock(), limits.month[1] - 1)
                row = limits.project_id, at, message_of_run
                transaction.execute("INSERT INTO customer_messages VALUES (?, ?, ?)", row)
                _add(transaction, Cap.MESSAGES, limits.project_id, at, 1)
            return None

        return self._database.submit(change)

    def uncount(self, run_id: str, unless_purpose: str) -> Written:
        """Take back a run's message, unless the run has made a call for this purpose."""

        def change(transaction: Transaction) -> None:
            read = _reader(transaction)
            if not read("SELECT 1 FROM ledger WHERE run_id = ? AND purpose = ? LIMIT 1", run_id, unless_purpose):
                for project_id, at in read("SELECT project_id, at FROM customer_messages WHERE run_id = ?", run_id):
                    _add(transaction, Cap.MESSAGES, project_id, at, -1)
                transaction.execute("DELETE FROM customer_messages WHERE run_id = ?", (run_id,))

        return self._database.submit(change)

    def reserve(self, limits: Limits, hold: Hold) -> Written:
        """Gives a Refusal if the budget is spent, False if others hold all that is left of it, and else True."""

        def change(transaction: Transaction) -> Refusal | bool:
            assert limits.budget is not None
            if (spent := _kept_total(transaction, Cap.BUDGET, limits).amount) >= limits.budget:
                return Refusal(Cap.BUDGET, spent)
            if not hold.amount:
                return True
            # A lease that ends later than any could means that the clock was set back.
            lapsed = "DELETE FROM holds WHERE project_id = ? AND (expires <= ? OR expires > ?)"
            transaction.execute(lapsed, (hold.project_id, self._clock(), self._expiry(leases=2)))
            held = f"SELECT {ledger.sum_of('amount')} FROM holds WHERE project_id = ?"
            if spent + ledger.joined(*transaction.execute(held, (hold.project_id,)).fetchone()) >= limits.budget:
                return False
            self._lease(transaction, hold)
            return True

        return self._database.submit(change)

    def renew(self, hold: Hold) -> Written:
        return self._database.submit(lambda transaction: self._lease(transaction, hold))

    def settle(self, postings: Sequence[Posting], hold: Hold | None = None) -> Written:
        """The hold goes in the same step as the cost comes, so that no check sees neither."""

        def change(transaction: Transaction) -> None:
            for posting in postings:
                entry = posting.entry
                ledger.insert(transaction, entry, posting.project, posting.agent)
                _add(transaction, Cap.BUDGET, entry.project_id, entry.at, entry.billable_cost)
            if hold:
                transaction.execute("DELETE FROM holds WHERE project_id = ? AND id = ?", (hold.project_id, hold.id))

        return self._database.submit(change, awaited=hold is not None)

    def claim_alert(self, limits: Limits, threshold: int) -> Written:
        """Gives True to the first who asks, in any process."""

        def change(transaction: Transaction) -> bool:
            total = _kept_total(transaction, Cap.BUDGET, limits)
            key = limits.project_id, Cap.BUDGET, *total.span
            transaction.execute(f"UPDATE cap_totals SET alerted = ? WHERE {_ONE_TOTAL}", (threshold, *key))
            return total.alerted != threshold

        return self._database.submit(change)

    def reset(self, cap: Cap, limits: Limits) -> Written:
        """Count from now on. Gives the amount that no longer counts."""

        def change(transaction: Transaction) -> int:
            before = _total(_reader(transaction), cap, limits).amount
            sql = "INSERT INTO cap_resets VALUES (?, ?, ?) ON CONFLICT (project_id, cap) DO UPDATE SET at = excluded.at"
            transaction.execute(sql, (limits.project_id, cap, self._clock()))
            return before

        return self._database.submit(change)

    def _expiry(self, leases: int = 1) -> int:
        return self._clock() + leases * LEASE_SECONDS * 1_000_000

    def _lease(self, transaction: Transaction, hold: Hold) -> None:
        sql = """INSERT INTO holds VALUES (?, ?, ?, ?)
            ON CONFLICT (project_id, id) DO UPDATE SET expires = excluded.expires"""
        transaction.execute(sql, (hold.project_id, hold.id, hold.amount, self._expiry()))


def _reader(transaction: Transaction) -> Read:
    return lambda sql, *values: transaction.execute(sql, values).fetchall()


def _total(read: Read, cap: Cap, limits: Limits, of_month: int | None = None) -> Total:
    (starts, ends), key = limits.month, (limits.project_id, cap)
    for (reset,) in read("SELECT at FROM cap_resets WHERE project_id = ? AND cap = ? AND at < ?", *key, ends):
        starts = max(starts, reset)
    for amount, alerted in read(f"SELECT amount, alerted FROM cap_totals WHERE {_ONE_TOTAL}", *key, starts, ends):
        return Total((starts, ends), amount, alerted, stored=True)
    if of_month is not None and (starts, ends) == limits.month:
        return Total(limits.month, min(of_month, LARGEST_AMOUNT))
    [halves] = read(f"{_FROM_ROWS[cap]} WHERE project_id = ? AND at >= ? AND at < ?", limits.project_id, starts, ends)
    return Total((starts, ends), min(ledger.joined(*halves), LARGEST_AMOUNT))


def _kept_total(transaction: Transaction, cap: Cap, limits: Limits) -> Total:
    total = _total(_reader(transaction), cap, limits)
    if not total.stored:
        sql = "INSERT INTO cap_totals (project_id, cap, starts, ends, amount) VALUES (?, ?, ?, ?, ?)"
        transaction.execute(sql, (limits.project_id, cap, *total.span, total.amount))
    return total


def _add(transaction: Transaction, cap: Cap, project_id: str, at: int, amount: int) -> None:
    sql = f"""UPDATE cap_totals SET amount = CASE WHEN amount + ? < {LARGEST_AMOUNT} THEN amount + ?
        ELSE {LARGEST_AMOUNT} END WHERE project_id = ? AND cap = ? AND ends > ? AND starts <= ?"""
    transaction.execute(sql, (amount, amount, project_id, cap, at, at))
