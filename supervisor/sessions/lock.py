"""One turn at a time in a session, across processes. The kernel lets go of the lock when its holder dies."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from pepe.protocol.errors import UsageError
from pepe.supervisor.config.home import Home
from pepe.supervisor.store.sessions import Session

_POLL_SECONDS = 0.02
# A reader holds the lock for an instant to see whether a turn runs, which must not count as one.
_GRACE_SECONDS = 0.1


class Busy(UsageError):
    def __init__(self, session: Session) -> None:
        super().__init__(f"A turn is running in the session {session.key!r}. Wait for it, or stop it.")


def path_of(home: Home, session: Session) -> Path:
    return home.locks / f"session-{session.id}.lock"


def _try(home: Home, session: Session) -> FileLock | None:
    home.make(home.locks)
    lock = FileLock(path_of(home, session))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock


def is_held(home: Home, session: Session) -> bool:
    if not path_of(home, session).exists():
        return False
    if lock := _try(home, session):
        lock.release()
    return lock is None


@asynccontextmanager
async def held(home: Home, session: Session, waiting: Callable[[], None] | None = None) -> AsyncIterator[None]:
    """If a turn has the lock, `waiting` is called once, and this waits. Without `waiting` it raises Busy."""
    patience: float | None = time.monotonic() + _GRACE_SECONDS
    while (lock := _try(home, session)) is None:
        if patience and time.monotonic() > patience:
            if waiting is None:
                raise Busy(session)
            waiting()
            patience = None
        await asyncio.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        lock.release()
