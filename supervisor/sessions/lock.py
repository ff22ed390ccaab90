"""One turn at a time in a session, across processes. The kernel lets go of the lock when its holder dies."""

import asyncio
import fcntl
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from pepe.protocol.errors import UsageError
from pepe.supervisor.config.home import Home
from pepe.supervisor.store.sessions import Session

_FLAGS = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
_POLL_SECONDS = 0.02
# A reader holds the lock for an instant to see whether a turn runs, which must not count as one.
_GRACE_SECONDS = 0.1


class Busy(UsageError):
    def __init__(self, session: Session) -> None:
        super().__init__(f"A turn is running in the session {session.key!r}. Wait for it, or stop it.")


def path_of(home: Home, session: Session) -> Path:
    return home.locks / f"session-{session.id}.lock"


def _take(home: Home, path: Path) -> int | None:
    """The descriptor that holds the lock. Not by filelock, which would take a tenth of a turn's CPU."""
    while True:
        try:
            descriptor = os.open(path, _FLAGS, 0o600)
        except FileNotFoundError:
            home.make(home.locks)
            descriptor = os.open(path, _FLAGS, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Its last holder may have removed the file since it was opened.
            if os.fstat(descriptor).st_nlink:
                return descriptor
        except OSError as error:
            os.close(descriptor)
            if isinstance(error, BlockingIOError):
                return None
            raise
        os.close(descriptor)


def _release(descriptor: int) -> None:
    try:
        # Closing is not enough while a child that is being started has a copy.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    finally:
        os.close(descriptor)


def is_held(home: Home, session: Session) -> bool:
    if not (path := path_of(home, session)).exists():
        return False
    if (lock := _take(home, path)) is not None:
        _release(lock)
    return lock is None


def remove_if_free(home: Home, path: Path) -> None:
    if (lock := _take(home, path)) is not None:
        try:
            path.unlink()
        finally:
            _release(lock)


@asynccontextmanager
async def held(home: Home, session: Session, waiting: Callable[[], None] | None = None) -> AsyncIterator[None]:
    """If a turn has the lock, `waiting` is called once, and this waits. Without `waiting` it raises Busy."""
    patience: float | None = time.monotonic() + _GRACE_SECONDS
    while (lock := _take(home, path_of(home, session))) is None:
        if patience and time.monotonic() > patience:
            if waiting is None:
                raise Busy(session)
            waiting()
            patience = None
        await asyncio.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        _release(lock)
