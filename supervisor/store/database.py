"""SQLite in WAL mode. Reads never wait for a lock; writes go in order through one thread."""

import asyncio
import errno
import queue
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from pepe.protocol.errors import PepeError
from pepe.protocol.limits import MIB
from pepe.supervisor.store.migrations import MIGRATIONS
from pepe.supervisor.store.reserve import FLOOR_BYTES, RESERVE_BYTES, Reserve
from pepe.supervisor.store.written import Written

_LOCK_WAIT_SECONDS = 30
# Every write empties a reader's cache, and each thread that refills it keeps that much memory for itself.
_READER_CACHE_KIB = 128
_LINGER_SECONDS = 0.005
_ROOMY_BYTES = 2048 * MIB
_ROOMY_SECONDS = 0.1
LOG_BYTES = 8 * MIB

Transaction = sqlite3.Connection
Change = Callable[[Transaction], Any]


class StoreError(PepeError):
    """The database cannot be read or written."""


class DiskFull(StoreError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"The disk that holds {path} is full. Free some space, or see `pepe prune --help`.")
        self.__cause__ = OSError(errno.ENOSPC, "No space left on device")


class Database:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._readers: list[sqlite3.Connection] = []
        self.reserve = Reserve(path)
        self._failing = False
        self._roomy_until = 0.0
        try:
            # Even to be read, the database needs room for its log's index.
            if self.reserve.free_bytes() < MIB:
                self.reserve.spend()
            # Made here, so that the file and its journal are private from the start.
            with suppress(FileExistsError):
                path.touch(0o600, exist_ok=False)
            with closing(self._connect()) as connection:
                self._migrate(connection)
            self._writer = self._connect()
        except (sqlite3.Error, OSError) as error:
            raise self._error(error) from error
        self._changes: deque[tuple[Change, Written] | None] = deque()
        self._bell: queue.SimpleQueue[bool] = queue.SimpleQueue()
        """Rung with whether someone may be waiting."""
        self._lingering = False
        self._thread = threading.Thread(target=self._write_all, name="pepe-store", daemon=True)
        self._thread.start()

    def read(self, sql: str, *values: Any) -> list[Any]:
        """Each read borrows a connection: on a shared one, a long read would hold the others in its snapshot."""
        try:
            try:
                reader = self._readers.pop()
            except IndexError:
                reader = self._connect()
                reader.execute(f"PRAGMA cache_size = -{_READER_CACHE_KIB}")
            try:
                return reader.execute(sql, values).fetchall()
            finally:
                self._readers.append(reader)
        except sqlite3.Error as error:
            raise self._error(error) from error

    def submit(self, change: Change, *, awaited: bool = True) -> Written:
        """Queue a change, which runs in a transaction. Its result comes once that is committed.

        One that is not `awaited` stays a few milliseconds for company, as waking the writer costs more than a row.
        If someone does wait for it, it goes at once.
        """
        written = Written(None if awaited else self._hurry)
        self._changes.append((change, written))
        if awaited or not self._lingering:
            self._lingering = True
            self._bell.put(awaited)
        return written

    def write(self, sql: str, *values: Any, awaited: bool = True) -> Written:
        return self.submit(lambda transaction: transaction.execute(sql, values).rowcount, awaited=awaited)

    def reusable_bytes(self) -> int:
        return int(self.read("PRAGMA freelist_count")[0][0] * self.read("PRAGMA page_size")[0][0])

    def check_room(self) -> bool:
        """Whether a write is sure to fit. While a server keeps a reserve, raises DiskFull below the floor."""
        if time.monotonic() < self._roomy_until and not self._failing:
            return True
        try:
            free, reserved = self.reserve.free_bytes(), self.reserve.size()
        except OSError as error:
            raise self._error(error) from error
        if free < FLOOR_BYTES and reserved is not None and free + self.reusable_bytes() < FLOOR_BYTES:
            raise DiskFull(self._path)
        sound = free >= FLOOR_BYTES and reserved in (None, RESERVE_BYTES) and not self._failing
        # No disk fills that fast.
        self._roomy_until = time.monotonic() + _ROOMY_SECONDS if sound and free > _ROOMY_BYTES else 0
        return sound

    async def close(self) -> None:
        """Returns when all that was queued is written."""
        self._changes.append(None)
        self._bell.put(True)
        await asyncio.to_thread(self._thread.join)
        for connection in (*self._readers, self._writer):
            connection.close()

    def _hurry(self) -> None:
        self._bell.put(True)

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._path, timeout=_LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute(f"PRAGMA journal_size_limit = {LOG_BYTES}")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _migrate(self, connection: sqlite3.Connection) -> None:
        if self._version(connection) == len(MIGRATIONS):
            return
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while True:
            try:
                # So that pruning can shrink the file. It takes effect only in one that is still empty.
                connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
                connection.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                # These pragmas do not wait for another process that is doing the same.
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        connection.execute("BEGIN IMMEDIATE")
        for migration in MIGRATIONS[self._version(connection) :]:
            for statement in migration:
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
        connection.execute("COMMIT")

    def _version(self, connection: sqlite3.Connection) -> int:
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > len(MIGRATIONS):
            raise StoreError(
                f"{self._path} has format version {version}, and this Pepe reads {len(MIGRATIONS)}. Upgrade Pepe."
            )
        return version

    def _write_all(self) -> None:
        while True:
            if not self._bell.get():
                with suppress(queue.Empty):
                    self._bell.get(timeout=_LINGER_SECONDS)
            while not self._bell.empty():
                self._bell.get()
            self._lingering = False
            batch = [self._changes.popleft() for _ in range(len(self._changes))]
            self._commit([item for item in batch if item])
            if None in batch:
                return

    def _commit(self, batch: Sequence[tuple[Change, Written]]) -> None:
        if not batch:
            return
        try:
            self._writer.execute("BEGIN IMMEDIATE")
            outcomes = [(written, change(self._writer)) for change, written in batch]
            self._writer.execute("COMMIT")
        except Exception as error:
            began = self._writer.in_transaction
            with suppress(sqlite3.Error):
                self._writer.execute("ROLLBACK")
            if _lacks_room(error) and self.reserve.spend():
                self._commit(batch)
                return
            for item in batch:
                # One bad change must not take its neighbours with it.
                if began and len(batch) > 1:
                    self._commit([item])
                else:
                    self._failing = True
                    Written.settle([(item[1], None)], self._error(error))
        else:
            self._failing = False
            Written.settle(outcomes)

    def _error(self, error: Exception) -> StoreError:
        full = _code(error) == sqlite3.SQLITE_FULL or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        with suppress(OSError):
            full = full or (_lacks_room(error) and self.reserve.free_bytes() < MIB)
        if full:
            return DiskFull(self._path)
        return StoreError(f"Cannot use the database {self._path}: {error}. Check the file and the disk's free space.")


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _lacks_room(error: Exception) -> bool:
    """SQLite reports a quota, and no room for its log's index, as errors of I/O."""
    return _code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
