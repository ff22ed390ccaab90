"""Exchanging a home's content, wholly or not at all. The folder itself stays, since it may be a mount point.

The renames are written down first. While that journal is there no supervisor starts, and the next restore undoes them.
"""

import json
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pepe.sandbox.erase import erase
from pepe.supervisor.backup.create import sync_folder
from pepe.supervisor.backup.layout import PREVIOUS, staying
from pepe.supervisor.backup.lock import JOURNAL, STAGING
from pepe.supervisor.config.file import replace_file

Move = tuple[Path, Path]


def content_of(root: Path) -> list[Path]:
    """What a restore exchanges, from the top of the home. `data` itself stays, with the locks in it."""
    found = [path.relative_to(root) for path in root.iterdir()] if root.is_dir() else []
    if (root / "data").is_dir() and not (root / "data").is_symlink():
        found.remove(Path("data"))
        found += [path.relative_to(root) for path in (root / "data").iterdir()]
    return sorted(path for path in found if path.parts not in staying)


def swap(root: Path, moves: Sequence[Move], last_step: Callable[[], None]) -> None:
    """`last_step` does its work wholly or not at all."""
    written = [[os.path.relpath(path, root) for path in move] for move in moves]
    replace_file(root / JOURNAL, json.dumps(written).encode())
    _flush(root)
    try:
        for source, target in moves:
            target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.rename(source, target)
        _flush(root)
        last_step()
    except BaseException:
        undo(root)
        raise
    (root / JOURNAL).unlink()
    sync_folder(root / STAGING)


def undo(root: Path) -> None:
    """Take back the renames in the journal, if there is one. This can itself be cut off, and run again."""
    if not (root / JOURNAL).exists():
        return
    for names in reversed(json.loads((root / JOURNAL).read_bytes())):
        source, target = (root / name for name in names)
        if source == root / "data" and os.path.lexists(target):
            _prune(source)  # It was a link, and a folder took its name.
        if os.path.lexists(target) and not os.path.lexists(source):
            os.rename(target, source)
    (root / JOURNAL).unlink()
    for previous in root.glob(f"{PREVIOUS}*"):
        _prune(previous)


def _prune(folder: Path) -> None:
    """Remove it if it holds nothing but what a restore or a lock made."""
    if not folder.is_symlink():
        with suppress(OSError):
            erase(folder / "locks") if folder.name == "data" else (folder / "data").rmdir()
        with suppress(OSError):
            folder.rmdir()


def clear(root: Path) -> None:
    if not (root / JOURNAL).exists():
        erase(root / STAGING)


@contextmanager
def undisturbed() -> Iterator[None]:
    """Signals wait until the block has ended."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP))
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _flush(root: Path) -> None:
    """One call for the file system costs far less than one for each file."""
    import ctypes

    if (syncfs := getattr(ctypes.CDLL(None, use_errno=True), "syncfs", None)) is None:
        os.sync()
        return
    descriptor = os.open(root, os.O_RDONLY)
    try:
        if syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    finally:
        os.close(descriptor)
