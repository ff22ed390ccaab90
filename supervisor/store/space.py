"""What the database holds, and taking the old out of it. Every read here may be long, so make it in a thread."""

from collections.abc import Sequence
from typing import NamedTuple

from pepe.supervisor.store.database import Database, Transaction
from pepe.supervisor.store.reserve import FOR_PRUNING_BYTES, RESERVE_BYTES
from pepe.supervisor.store.sessions import Session, erase
from pepe.supervisor.store.written import Written

_PAGE = 200
_EVENTS_AT_ONCE = 8
_PAGES_AT_ONCE = 256
_LONGEST_BACKLOG = 4096
_INCREMENTAL = 2

# The numbers are about what a row and its index entries take beside the text.
_MEASURE = """300 + LENGTH(prompt)
    + (SELECT COALESCE(SUM(LENGTH(event) + 60), 0) FROM trace_events WHERE trace_id = traces.id)"""
_OVER = "(outcome <> 'unfinished' OR started_at < ?)"
_NOTE = "UPDATE traces SET bytes = ? WHERE id = ?"
_IDLE = "updated_at < ? AND NOT EXISTS (SELECT 1 FROM session_queue WHERE session_id = sessions.id AND at >= ?)"


class Stored(NamedTuple):
    started_at: float
    id: str
    size: int


class Idle(NamedTuple):
    updated_at: float
    session: Session


class Space:
    """A trace that is unfinished counts as over only if it began before `abandoned`."""

    def __init__(self, database: Database) -> None:
        self.reserve = database.reserve
        self.reusable_bytes = database.reusable_bytes
        self.check_room = database.check_room
        self._database = database

    def trace_bytes(self) -> int:
        sql = f"""SELECT (SELECT COALESCE(SUM(bytes), 0) FROM traces)
            + (SELECT COALESCE(SUM({_MEASURE}), 0) FROM traces WHERE bytes IS NULL)"""
        return int(self._database.read(sql)[0][0])

    def unmeasured(self) -> list[Stored]:
        sql = f"""SELECT started_at, id, {_MEASURE} FROM traces
            WHERE bytes IS NULL AND outcome <> 'unfinished' LIMIT {_PAGE}"""
        return [Stored(*row) for row in self._database.read(sql)]

    def note_sizes(self, traces: Sequence[Stored]) -> Written:
        """So that each trace is read once, and no turn pays for it."""
        rows = [(trace.size, trace.id) for trace in traces]
        return self._database.submit(lambda change: change.executemany(_NOTE, rows).rowcount)

    def oldest_traces(self, after: Stored | None, abandoned: float) -> list[Stored]:
        at, id_ = after[:2] if after else (float("-inf"), "")
        sql = f"""SELECT started_at, id, COALESCE(bytes, {_MEASURE}) FROM traces
            WHERE started_at >= ? AND (started_at > ? OR id > ?) AND {_OVER} ORDER BY started_at, id LIMIT {_PAGE}"""
        return [Stored(*row) for row in self._database.read(sql, at, at, id_, abandoned)]

    def shorten_trace(self, trace_id: str) -> Written:
        """Take the last few events of a trace that is too large to go at once. Gives how many went."""
        sql = f"""DELETE FROM trace_events WHERE trace_id = ? AND position IN
            (SELECT position FROM trace_events WHERE trace_id = ? ORDER BY position DESC LIMIT {_EVENTS_AT_ONCE})"""
        return self._delete(sql, [(trace_id, trace_id)])

    def remove_traces(self, ids: Sequence[str]) -> Written:
        return self._delete("DELETE FROM traces WHERE id = ?", [(id_,) for id_ in ids])

    def idle_sessions(self, after: Idle | None, before: float) -> list[Idle]:
        at, id_ = (after.updated_at, after.session.id) if after else (float("-inf"), "")
        sql = f"""SELECT updated_at, id, project_id, agent_id, session_key FROM sessions
            WHERE updated_at >= ? AND (updated_at > ? OR id > ?) AND {_IDLE} ORDER BY updated_at, id LIMIT {_PAGE}"""
        return [Idle(row[0], Session(*row[1:])) for row in self._database.read(sql, at, at, id_, before, before)]

    def remove_session(self, session_id: str, before: float) -> Written:
        """Gives False if it has been used meanwhile."""

        def change(transaction: Transaction) -> bool:
            sql = f"SELECT 1 FROM sessions WHERE id = ? AND {_IDLE}"
            if idle := bool(transaction.execute(sql, (session_id, before, before)).fetchall()):
                erase(transaction, session_id)
            return idle

        return self._database.submit(change)

    def remove_holds(self, lapsed_before: int) -> Written:
        return self._database.write("DELETE FROM holds WHERE expires < ?", lapsed_before)

    def shrink(self) -> Written:
        """Give some free pages back to the file system, if the database was made for that. Gives how many."""

        def change(transaction: Transaction) -> int:
            if transaction.execute("PRAGMA auto_vacuum").fetchone()[0] != _INCREMENTAL:
                return 0
            pages: int = min(transaction.execute("PRAGMA freelist_count").fetchone()[0], _PAGES_AT_ONCE)
            # One at a time, since Python's driver does not always step this pragma to its end.
            for _ in range(pages):
                transaction.execute("PRAGMA incremental_vacuum(1)").close()
            return pages

        return self._database.submit(change)

    def make_room(self) -> None:
        """Before deleting. Once others have spent their part of the reserve, this takes the rest."""
        if self.reserve.size() != RESERVE_BYTES or self.reserve.free_bytes() < RESERVE_BYTES - FOR_PRUNING_BYTES:
            self.reserve.spend(leaving=0)
            self.checkpoint()

    def checkpoint(self) -> bool:
        """Waits for nobody. False if a long reader, such as a backup, makes the log grow with every change."""
        [(_, logged, copied)] = self._database.read("PRAGMA wal_checkpoint(PASSIVE)")
        return bool(logged - copied < _LONGEST_BACKLOG)

    def _delete(self, sql: str, rows: Sequence[tuple[str, ...]]) -> Written:
        def change(transaction: Transaction) -> int:
            # Overwriting each freed page would take as much log as it frees, which a full disk does not have.
            earlier = transaction.execute("PRAGMA secure_delete").fetchone()[0]
            transaction.execute("PRAGMA secure_delete = FAST")
            try:
                return transaction.executemany(sql, rows).rowcount
            finally:
                transaction.execute(f"PRAGMA secure_delete = {('OFF', 'ON', 'FAST')[earlier]}")

        return self._database.submit(change)
