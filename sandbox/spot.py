"""One name in an open directory, and what can be done to it without following a link."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice
from typing import BinaryIO

DEPTH = 100

DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_EXISTING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class Refused(Exception):
    """A cause, as a clause that follows the path."""


class Kind(StrEnum):
    FILE = "file"
    FOLDER = "folder"
    LINK = "link"
    OTHER = "special file"


_KINDS = {stat.S_IFREG: Kind.FILE, stat.S_IFDIR: Kind.FOLDER, stat.S_IFLNK: Kind.LINK}


@dataclass(frozen=True)
class Spot:
    """A name in an open directory. The name `.` is that directory itself."""

    parent: int
    name: str

    def status(self) -> os.stat_result:
        return os.stat(self.name, dir_fd=self.parent, follow_symlinks=False)


def kind_of(status: os.stat_result) -> Kind:
    return _KINDS.get(stat.S_IFMT(status.st_mode), Kind.OTHER)


def regular(status: os.stat_result) -> os.stat_result:
    if (kind := kind_of(status)) is not Kind.FILE:
        raise Refused(f"is a {kind}, not a regular file")
    return status


def names_in(directory: int, limit: int) -> list[str]:
    with os.scandir(directory) as scan:
        return [entry.name for entry in islice(scan, limit)]


@contextmanager
def open_directory(spot: Spot) -> Iterator[int]:
    descriptor = os.open(spot.name, DIRECTORY, dir_fd=spot.parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def open_regular(spot: Spot) -> Iterator[BinaryIO]:
    # Merely opening a device or a pipe has effects, so look first. The second look is the one that cannot be raced.
    regular(spot.status())
    with open(spot.name, "rb", opener=lambda name, _: os.open(name, _EXISTING, dir_fd=spot.parent)) as file:
        regular(os.fstat(file.fileno()))
        yield file


@contextmanager
def create(spot: Spot, like: os.stat_result | None) -> Iterator[BinaryIO]:
    with open(os.open(spot.name, NEW, 0o600 if like else 0o666, dir_fd=spot.parent), "wb") as file:
        if like:
            inherit(file.fileno(), like)
        yield file
        file.flush()
        os.fsync(file.fileno())


def inherit(descriptor: int, like: os.stat_result) -> None:
    # Only root can give a file away, and some file systems have no modes. Set-id bits do not pass to new content.
    with suppress(OSError):
        os.fchown(descriptor, like.st_uid, like.st_gid)
    with suppress(PermissionError):
        os.fchmod(descriptor, like.st_mode & 0o777)


def rename(source: Spot, target: Spot) -> None:
    os.rename(source.name, target.name, src_dir_fd=source.parent, dst_dir_fd=target.parent)


def delete(spot: Spot) -> None:
    (shutil.rmtree if kind_of(spot.status()) is Kind.FOLDER else os.unlink)(spot.name, dir_fd=spot.parent)


@contextmanager
def staged(target: Spot) -> Iterator[Spot]:
    """A free name beside the target. What is built there takes the target's place, or is deleted."""
    draft = Spot(target.parent, f".pepe-{os.urandom(8).hex()}.tmp")
    try:
        yield draft
        rename(draft, target)
    except BaseException:
        with suppress(OSError):
            delete(draft)
        raise
