"""Deleting a folder that a plugin or command has filled, however deep it goes and whatever its modes."""

import os
import stat
from pathlib import Path

from pepe.sandbox.spot import DIRECTORY


def erase(path: Path) -> None:
    """Links are removed and not followed. A path that is not there is no error."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    root = os.open(path, DIRECTORY)
    try:
        # Each folder's subfolders move up to the top, so the walk needs neither recursion nor a long path.
        pending = _empty(root, root)
        while pending:
            name = pending.pop()
            folder = os.open(name, DIRECTORY, dir_fd=root)
            try:
                pending += _empty(folder, root)
            finally:
                os.close(folder)
            os.rmdir(name, dir_fd=root)
    finally:
        os.close(root)
    path.rmdir()


def _empty(folder: int, root: int) -> list[str]:
    """Delete a folder's files, and move its subfolders to `root`. Returns their names there."""
    moved = []
    for name in os.listdir(folder):
        mode = os.lstat(name, dir_fd=folder).st_mode
        if not stat.S_ISDIR(mode):
            os.unlink(name, dir_fd=folder)
            continue
        if mode & 0o700 != 0o700:
            os.chmod(name, 0o700, dir_fd=folder, follow_symlinks=False)
        moved.append(os.urandom(12).hex())
        os.rename(name, moved[-1], src_dir_fd=folder, dst_dir_fd=root)
    return moved
