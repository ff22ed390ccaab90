"""The plugins folder: one writer at a time, and a plugin's code changes together with its record or not at all."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path

from pepe.protocol.errors import PepeError
from pepe.sandbox.erase import erase
from pepe.sandbox.tasks import in_thread
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.plugin_schema import PluginEntry
from pepe.supervisor.plugins import source

_LOCK_SECONDS = 120
_STAGING = ".install-"


@asynccontextmanager
async def locked(home: Home) -> AsyncIterator[Path]:
    """Take the lock, and yield a staging folder on the same file system."""
    from filelock import FileLock, Timeout

    lock = FileLock(home.make(home.locks) / "plugins.lock")
    for _ in range(_LOCK_SECONDS * 20):
        with suppress(Timeout):
            lock.acquire(blocking=False)
            break
        await asyncio.sleep(0.05)
    else:
        raise PepeError(f"Another command has been changing {home.plugins} for {_LOCK_SECONDS} s. Try again.")
    try:
        await in_thread(partial(_sweep, home))
        yield Path(tempfile.mkdtemp(prefix=_STAGING, dir=home.make(home.plugins)))
    finally:
        try:
            await in_thread(partial(_sweep, home))
        finally:
            lock.release()


def previous_paths(home: Home, name: str) -> list[Path]:
    paths = (home.plugins / ".previous" / name, home.plugins / ".previous" / f"{name}.py")
    return [path for path in paths if os.path.lexists(path)]


@contextmanager
def swapped(home: Home, name: str, candidate: Path, staging: Path) -> Iterator[None]:
    """Put `candidate` in the plugin's place, and that one in `.previous`. An error in the block undoes it all."""
    current, target = source.path_of(home, name), home.plugins / candidate.name
    with ExitStack() as undo:

        def move(origin: Path, to: Path) -> None:
            to.parent.mkdir(exist_ok=True)
            os.rename(origin, to)
            undo.callback(os.rename, to, origin)

        for old in previous_paths(home, name):
            move(old, staging / "older" / old.name)
            candidate = staging / "older" / old.name if old == candidate else candidate
        if current == str(target) and exchange(candidate, target):
            undo.callback(exchange, candidate, target)
            move(candidate, home.plugins / ".previous" / target.name)
        else:
            if current:
                move(Path(current), home.plugins / ".previous" / os.path.basename(current))
            move(candidate, target)
        yield
        undo.pop_all()


def prune_environments(home: Home, name: str, entry: PluginEntry) -> None:
    """Erase those that neither the installed version nor the previous one uses."""
    records = (entry.installed, entry.previous.installed if entry.previous else None)
    used = {record.environment for record in records if record}
    for folder in home.plugin_environments(name).glob("*"):
        if folder.name not in used:
            erase(folder)


def _sweep(home: Home) -> None:
    for folder in home.plugins.glob(f"{_STAGING}*"):
        erase(folder)


def exchange(one: Path, other: Path) -> bool:
    """Swap two names in one step, so that no call finds the plugin missing. False where the system cannot."""
    import ctypes

    here, exchange = -100, 2  # AT_FDCWD, RENAME_EXCHANGE
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    return renameat2 is not None and renameat2(here, bytes(one), here, bytes(other), exchange) == 0
