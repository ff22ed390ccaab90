"""Which supervisor a container belongs to, and whether that one still lives.

An owner holds a lock on a file of a random name in its home. The kernel frees the lock when the process dies, and
another install, even with its home at the same path, has no such file.
"""

import fcntl
import os
import secrets
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from pepe.sandbox.command import SandboxError
from pepe.sandbox.docker.engine import Engine
from pepe.sandbox.docker.heir import OWNER_LABEL, Heir

HOME_LABEL = "pepe.home"


class Owner:
    """Every method blocks."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._file = home / "data" / "locks" / "sandbox" / f"{secrets.token_hex(8)}.owner"
        self.labels = {HOME_LABEL: str(home), OWNER_LABEL: self._file.stem}
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Locked before it has its name, or a sweep could take it for a dead owner's.
            draft = self._file.with_suffix(".new")
            self._lock = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            draft.rename(self._file)
        except OSError as error:
            raise SandboxError(f"Cannot write {self._file}: {error.strerror}. Is PEPE_HOME writable?") from error
        self._heir = Heir(self._file.stem)

    def sweep(self, engine: Engine, in_use: Callable[[str], bool]) -> None:
        """Remove the containers of dead owners, in any state, and those of our own that are not in use."""
        with ExitStack() as held:
            dead = {file.stem: file for file in self._file.parent.glob("*.owner") if _is_free(file, held)}
            for name, labels in engine.labelled(HOME_LABEL, str(self._home)).items():
                owner = labels.get(OWNER_LABEL)
                if owner in dead or (owner == self._file.stem and not in_use(name)):
                    engine.remove(name)
            for file in dead.values():
                file.unlink(missing_ok=True)

    def release(self, *, clean: bool) -> None:
        """Unless all our containers are known to be gone, the file stays for the next sweep."""
        if clean:
            with suppress(OSError):
                self._file.unlink()
        os.close(self._lock)
        self._heir.dismiss()


def _is_free(file: Path, held: ExitStack) -> bool:
    try:
        fcntl.flock(held.enter_context(file.open("r+b")), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
