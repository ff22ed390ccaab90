"""Which of a home's processes are alive. Each holds a lock, which the kernel lets go of however it ends."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from pepe.supervisor.config.home import Home

SERVER = "server"


class Presence:
    """That of one supervisor. Work that it has claimed in the store carries its `id`."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._id = os.urandom(8).hex()
        self._held: dict[str, int] = {}

    @property
    def id(self) -> str:
        self.announce(self._id)
        return self._id

    def announce(self, name: str) -> None:
        """Until `close`, `is_here(name)` is true in every process. Several can announce one name."""
        if name not in self._held:
            self._home.make(self._home.locks)
            self._held[name] = os.open(self._path(name), os.O_RDONLY | os.O_CREAT, 0o600)
            fcntl.flock(self._held[name], fcntl.LOCK_SH)

    def is_mine(self, name: str) -> bool:
        """Whether this very process has announced it."""
        return name in self._held

    def is_here(self, name: str) -> bool:
        if name in self._held:
            return True
        # Those who ask take turns, or each would see the other's probe and take it for the process.
        with (
            suppress(FileNotFoundError),
            open(self._path(name), "rb") as file,
            open(self._path("asking"), "ab") as turn,
        ):
            fcntl.flock(turn, fcntl.LOCK_EX)
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            fcntl.flock(file, fcntl.LOCK_UN)
            if name != SERVER:
                self._path(name).unlink()
        return False

    def close(self) -> None:
        if self._id in self._held:
            self._path(self._id).unlink(missing_ok=True)
        while self._held:
            os.close(self._held.popitem()[1])

    def _path(self, name: str) -> Path:
        return self._home.locks / f"process-{name}.lock"
