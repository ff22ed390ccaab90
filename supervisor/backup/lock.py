"""Who may use a home: any number of supervisors and backups, or one restore.

The lock is on the folder itself, which a restore never replaces and no worker or command can open.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pepe.protocol.errors import ConfigError, PepeError
from pepe.supervisor.config.home import Home

STAGING = ".restoring"
JOURNAL = f"{STAGING}/moves.json"
# In the order in which an install takes them, with the seconds to wait for each.
_CHANGE_LOCKS = {"plugins.lock": 120, "skills.lock": 60, "config.lock": 60}


class HomeBusy(PepeError):
    """Another process keeps this one out of the home."""


@contextmanager
def shared(home: Home) -> Iterator[None]:
    with _opened(home) as folder:
        try:
            fcntl.flock(folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HomeBusy(f"A backup is being restored into {home.root}. Try again when that has ended.") from None
        except OSError:
            pass  # Where the file system has no locks, no restore can start either.
        if os.path.lexists(home.root / JOURNAL):
            raise HomeBusy(f"A restore into {home.root} was cut off. Run `pepe restore` again, which first undoes it.")
        yield


@contextmanager
def exclusive(home: Home) -> Iterator[None]:
    with _opened(home) as folder:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HomeBusy(f"Another Pepe process is using {home.root}. Stop it, and restore again.") from None
        except OSError as error:
            raise HomeBusy(f"Cannot lock {home.root}: {error.strerror}. Use a local file system.") from error
        yield


@contextmanager
def changes_held(home: Home) -> Iterator[None]:
    """Installs and config edits wait until the block ends. Turns go on."""
    from filelock import FileLock, Timeout

    folder = home.make(home.locks)
    try:
        with ExitStack() as stack:
            for name, seconds in _CHANGE_LOCKS.items():
                stack.enter_context(FileLock(folder / name, timeout=seconds))
            hand_over(home, folder.parent, folder, *(folder / name for name in _CHANGE_LOCKS))
            yield
    except Timeout as error:
        raise HomeBusy(f"Another command keeps holding {error.lock_file}. Let it finish, and try again.") from error


def hand_over(home: Home, *paths: Path) -> None:
    """What root makes in another user's home must not lock that user out."""
    if os.geteuid() == 0:
        owner = home.root.stat()
        for path in paths:
            with suppress(OSError):
                if path.lstat().st_uid == 0 != owner.st_uid:
                    os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)


@contextmanager
def _opened(home: Home) -> Iterator[int]:
    try:
        folder = os.open(home.make(home.root), os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC)
    except OSError as error:
        raise ConfigError(f"Cannot open {home.root}: {error.strerror}. Is PEPE_HOME a folder of yours?") from error
    try:
        yield folder
    finally:
        os.close(folder)
