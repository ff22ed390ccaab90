"""Adding one file that somebody may be writing to."""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

from pepe.protocol.limits import MIB
from pepe.sandbox.spot import Kind, Refused, Spot, open_regular
from pepe.supervisor.backup.manifest import MAX_EXTENTS, Extents, Member, Names
from pepe.supervisor.backup.writer import Writer

SQLITE_SIDE_FILES = ("-journal", "-wal", "-shm")
_TRIES = 3
_SQLITE = b"SQLite format 3\0"
# The length and offset of the bytes that SQLite's readers lock.
_SQLITE_SHARED = (510, 0x40000002)
_SQLITE_COPIES = 10
_SQLITE_WAITS = 200
_WAL_HEADER = 32


class _Changed(Exception):
    pass


def add_file(writer: Writer, spot: Spot, path: Names) -> bool:
    """Returns False if it never held still, and was stored as it was read."""
    for tries_left in reversed(range(_TRIES)):
        with suppress(_Changed), open_regular(spot) as file, writer.tentatively():
            before = os.fstat(file.fileno())
            _add(writer, file, path, before)
            still = _stamp(before) == _stamp(os.fstat(file.fileno()))
            if tries_left and not still:
                raise _Changed
            return still
    raise Refused("kept shrinking as it was read")


def is_sqlite(spot: Spot) -> bool:
    with open_regular(spot) as file:
        return os.pread(file.fileno(), len(_SQLITE), 0) == _SQLITE


def add_sqlite(writer: Writer, spot: Spot, path: Names, scratch: Path) -> bool:
    """Store a database with its journal as a power cut would leave them. Returns False if it could not.

    SQLite must not open a stranger's database here: it would follow links, and obey what a journal tells it to delete.
    """
    copies_left = _SQLITE_COPIES
    for _ in range(_SQLITE_WAITS):
        with ExitStack() as stack:
            try:
                copies = _copy_sqlite(spot, scratch, stack)
            except BlockingIOError:
                time.sleep(0.005)
                continue
            except _Changed:
                if not (copies_left := copies_left - 1):
                    break
                continue
            with writer.tentatively():
                for suffix, (copy, status) in copies.items():
                    _add(writer, copy, (*path[:-1], path[-1] + suffix), status)
            return True
    return False


def _copy_sqlite(spot: Spot, scratch: Path, stack: ExitStack) -> dict[str, tuple[BinaryIO, os.stat_result]]:
    """The copies are not compressed yet, so that a writer waits for as short a time as can be."""

    def copy(file: BinaryIO) -> tuple[BinaryIO, os.stat_result]:
        target = stack.enter_context(TemporaryFile(dir=scratch))  # noqa: SIM115
        status = os.fstat(file.fileno())
        for part in _extents(file, status) or ((0, status.st_size),):
            target.seek(part[0])
            target.writelines(_chunks(file, (part,)))
        target.truncate(status.st_size)
        return target, status

    with open_regular(spot) as database:
        fcntl.lockf(database, fcntl.LOCK_SH | fcntl.LOCK_NB, *_SQLITE_SHARED)
        # The lock stops commits, except in WAL mode. There the log has every page that changes until it starts anew.
        header = _wal_header(spot)
        copies = {"": copy(database)}
        for suffix in ("-journal", "-wal"):
            with suppress(FileNotFoundError), open_regular(_beside(spot, suffix)) as file:
                copies[suffix] = copy(file)
        if header != _wal_header(spot) or not (header or _stamp(copies[""][1]) == _stamp(os.fstat(database.fileno()))):
            raise _Changed
    return copies


def _beside(spot: Spot, suffix: str) -> Spot:
    return Spot(spot.parent, spot.name + suffix)


def _wal_header(spot: Spot) -> bytes:
    with suppress(FileNotFoundError), open_regular(_beside(spot, "-wal")) as file:
        return file.read(_WAL_HEADER)
    return b""


def _add(writer: Writer, file: BinaryIO, path: Names, status: os.stat_result) -> None:
    mode, extents = status.st_mode & 0o777, _extents(file, status)
    member = Member(path, Kind.FILE, mode, status.st_mtime_ns, status.st_size, extents=extents)
    writer.add(member, _chunks(file, member.parts))


def _chunks(file: BinaryIO, parts: Extents) -> Iterator[bytes]:
    for offset, length in parts:
        end = offset + length
        while offset < end:
            if not (chunk := os.pread(file.fileno(), min(MIB, end - offset), offset)):
                raise _Changed
            offset += len(chunk)
            yield chunk


def _extents(file: BinaryIO, status: os.stat_result) -> Extents | None:
    """None unless the file is mostly holes."""
    size, end = status.st_size, 0
    if size <= max(MIB, 2 * 512 * status.st_blocks):
        return None
    found: list[tuple[int, int]] = []
    try:
        while (start := os.lseek(file.fileno(), end, os.SEEK_DATA)) < size:
            end = min(size, os.lseek(file.fileno(), start, os.SEEK_HOLE))
            found.append((start, end - start))
            if len(found) > MAX_EXTENTS:
                raise Refused(f"is a sparse file in over {MAX_EXTENTS:,} pieces")
    except OSError as error:
        if error.errno == errno.EINVAL:
            return None
        if error.errno != errno.ENXIO:
            raise
    return (*found, (size, 0))


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
