"""What a plugin's data folder takes on disk. The plugin shaped the tree and may be changing it. This blocks."""

import errno
import os
import stat
import time
from contextlib import suppress
from dataclasses import dataclass

from pepe.workers.usage import Inode, Unmeasurable

DEPTH = 100
_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_REPLACED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
# A file's times come from a clock that lags by up to a tick.
_TICK_NS = 20_000_000


@dataclass
class Footprint:
    """`disturbed`: names changed during the walk, so something may have been moved out of its way."""

    size: int = 0
    files: int = 0
    disturbed: bool = False


def measure(folder: str, *, max_files: int) -> Footprint:
    """Follows no link inside, and stops once past `max_files`. Raises Unmeasurable."""
    walk = _Walk(max_files)
    try:
        with suppress(FileNotFoundError):
            walk.visit(os.open(folder, _FOLDER), 0)
    except OSError as error:
        raise Unmeasurable(f"its data cannot be measured ({error.strerror})") from error
    return walk.found


class _Walk:
    def __init__(self, max_files: int) -> None:
        self.found = Footprint()
        self._max_files = max_files
        self._began = time.time_ns() - _TICK_NS
        self._linked: set[Inode] = set()

    def visit(self, folder: int, depth: int) -> None:
        """Closes `folder`."""
        try:
            if depth > DEPTH:
                raise Unmeasurable(f"its data has folders nested over {DEPTH} deep")
            for name in self._count_entries(folder):
                if self.found.files <= self._max_files and (inner := _enter(name, folder)) is not None:
                    self.visit(inner, depth + 1)
            status = os.fstat(folder)
            self.found.size += status.st_blocks * 512
            self.found.disturbed |= status.st_ctime_ns >= self._began
        finally:
            os.close(folder)

    def _count_entries(self, folder: int) -> list[str]:
        """Returns the subfolders."""
        subfolders = []
        with suppress(FileNotFoundError), os.scandir(folder) as entries:
            for entry in entries:
                self.found.files += 1
                if self.found.files > self._max_files:
                    break
                try:
                    status = entry.stat(follow_symlinks=False)
                except FileNotFoundError:
                    continue
                if stat.S_ISDIR(status.st_mode):
                    subfolders.append(entry.name)
                elif (inode := (status.st_dev, status.st_ino)) not in self._linked:
                    self.found.size += status.st_blocks * 512
                    if status.st_nlink > 1:
                        self._linked.add(inode)
        return subfolders


def _enter(name: str, parent: int) -> int | None:
    """None if it is no longer a folder. One that was made unreadable is opened up: its owner is our own user."""
    try:
        handle = os.open(name, getattr(os, "O_PATH", 0) | _FOLDER | os.O_NOFOLLOW, dir_fd=parent)
    except OSError as error:
        if error.errno in _REPLACED:
            return None
        raise
    try:
        if (mode := stat.S_IMODE(os.fstat(handle).st_mode)) & 0o500 != 0o500:
            # By its descriptor, since the name may be a link by now.
            os.chmod(f"/proc/self/fd/{handle}", mode | 0o500)
        return os.open(".", _FOLDER, dir_fd=handle)
    except FileNotFoundError:
        return None
    finally:
        os.close(handle)
