"""Space that a server sets aside. On a full disk SQLite cannot even delete, since that too is written to its log."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from pepe.protocol.limits import MIB

RESERVE_BYTES = 32 * MIB
FOR_PRUNING_BYTES = 24 * MIB
"""No other write gets these. What the others put in the log takes as much again once it is copied to the file."""
FLOOR_BYTES = 48 * MIB
"""With less room than this, a server starts no model call and no tool. What the reserve frees stays below it."""


class Reserve:
    """A file that is there while a server runs, and shorter once spent. So every process sees the same state."""

    def __init__(self, database: Path) -> None:
        self._folder = database.parent
        # In the cache, which no backup takes.
        self._path = self._folder / "cache" / "reserve"

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._folder).free

    def size(self) -> int | None:
        try:
            return self._path.stat().st_size
        except OSError:
            return None

    def keep(self) -> None:
        """Set it aside if there is room. This blocks."""
        with suppress(OSError):
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            self._path.touch(0o600)
        before = self.size() or 0
        if before == RESERVE_BYTES or self.free_bytes() + before < FLOOR_BYTES + RESERVE_BYTES:
            return
        try:
            with self._path.open("r+b", buffering=0) as file:
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)
                else:
                    file.write(os.urandom(RESERVE_BYTES))
        except OSError:
            self.spend(leaving=before)

    def spend(self, leaving: int = FOR_PRUNING_BYTES) -> bool:
        """Whether that freed anything."""
        with suppress(OSError):
            if (self.size() or 0) > leaving:
                os.truncate(self._path, leaving)
                return True
        return False

    def give_up(self) -> None:
        with suppress(OSError):
            self._path.unlink()
