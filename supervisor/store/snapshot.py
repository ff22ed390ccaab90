"""Copying the database while others write to it, and checking such a copy."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pepe.supervisor.store.database import StoreError
from pepe.supervisor.store.migrations import MIGRATIONS

VERSION = len(MIGRATIONS)
_LOCK_WAIT_SECONDS = 30
_PAGES_A_STEP = 4096


class Damaged(StoreError):
    """SQLite cannot make sense of the file. The message is its own."""


@contextmanager
def frozen(path: Path) -> Iterator[Callable[[Path], None]]:
    """Yields a function that copies the database as it was on entry. No writer waits meanwhile."""
    with _translated(path):
        source = sqlite3.connect(f"{path.as_uri()}?mode=rw", timeout=_LOCK_WAIT_SECONDS, uri=True, isolation_level=None)

    def copy(target: Path) -> None:
        # Nobody else knows the target, and it may lie on a file system that has no locks.
        with _translated(path), closing(sqlite3.connect(f"{target.as_uri()}?nolock=1", uri=True)) as connection:
            connection.execute("PRAGMA synchronous = OFF")
            # The callback lets a signal through between steps.
            source.backup(connection, pages=_PAGES_A_STEP, progress=lambda *counts: None)

    with closing(source):
        with _translated(path):
            source.execute("BEGIN")
            source.execute("SELECT count(*) FROM sqlite_master").fetchall()
        yield copy


def check(path: Path) -> int:
    """The format version of a copy that nobody writes to. Raises Damaged."""
    with _translated(path), closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as connection:
        connection.execute("PRAGMA trusted_schema = OFF")
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        if version <= VERSION and (verdict := connection.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            raise Damaged(" ".join(verdict.split()))
        return version


@contextmanager
def _translated(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise Damaged(str(error)) from error
        raise StoreError(f"Cannot copy the database {path}: {error}. Check the file and the free space.") from error
