"""The one opener for a folder that a command or a plugin can write to.

A path is walked one name at a time from an open directory, and the kernel is never allowed to follow a link. So
swapping a name for a link in mid-walk can fail the call, but cannot lead it out of the folder.
"""

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from pepe.protocol.errors import ToolError
from pepe.protocol.limits import MIB
from pepe.protocol.text import printable, well_formed

PATH_BYTES = 4096
DEPTH = 100
LINKS = 40
COPY_BYTES = 1024 * MIB
COPY_ENTRIES = 10_000

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_EXISTING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_CAUSES = {
    errno.ENOENT: "does not exist",
    errno.EEXIST: "already exists",
    errno.ENOTDIR: "goes through something that is not a folder",
    errno.ELOOP: "goes through too many links",
    errno.ENAMETOOLONG: "has a name that is too long: the most is 255 bytes",
    errno.ENOTEMPTY: "is a folder that is not empty",
}


class FolderError(ToolError):
    """A path in a folder cannot be used. The message names it and the cause."""


class Missing(FolderError):
    """Nothing is at the path."""


class _Refused(Exception):
    """A cause, as a clause that follows the path."""


class Kind(StrEnum):
    FILE = "file"
    FOLDER = "folder"
    LINK = "link"
    OTHER = "special file"


_KINDS = {stat.S_IFREG: Kind.FILE, stat.S_IFDIR: Kind.FOLDER, stat.S_IFLNK: Kind.LINK}


@dataclass(frozen=True)
class Entry:
    name: str
    kind: Kind
    size: int


@dataclass(frozen=True)
class _Spot:
    """A name in an open directory. The name `.` is that directory itself."""

    parent: int
    name: str

    def status(self) -> os.stat_result:
        return os.stat(self.name, dir_fd=self.parent, follow_symlinks=False)


def quoted(path: str) -> str:
    """A path as a message shows it."""
    shown = printable(path if len(path) <= 200 else f"{path[:120]}…{path[-60:]}").replace("\n", "\\n")
    return f"'{shown}'"


def size_text(size: int) -> str:
    for unit, name in ((1024 * MIB, "GiB"), (MIB, "MiB"), (1024, "KiB")):
        if size >= unit:
            return f"{round(size / unit, 1):g} {name}"
    return "1 byte" if size == 1 else f"{size} bytes"


def check_path(path: str) -> None:
    if "\0" in path:
        raise FolderError(f"{quoted(path)} holds a NUL character, which no path can.")
    if len(path.encode(errors="replace")) > PATH_BYTES:
        raise FolderError(f"{quoted(path)} is too long: the most for a path is {PATH_BYTES} bytes.")
    if well_formed(path) != path:
        raise FolderError(f"{quoted(path)} holds a lone surrogate, which is not valid Unicode.")


class Folder:
    """`root` is trusted, and nothing under it is. Errors put `prefix` before the path that they name."""

    def __init__(self, root: Path, prefix: str = "") -> None:
        self.root = root
        self._prefix = prefix

    def relative(self, absolute: str) -> str | None:
        """The rest of an absolute path that leads into this folder, by whichever of the folder's names."""
        names = absolute.split("/")
        with suppress(OSError):
            root = self.root.stat()
            for count in range(1, len(names) + 1):
                if os.path.samestat(os.stat("/".join(names[:count]) or "/"), root):
                    rest = "/".join(names[count:]).lstrip("/")
                    if os.path.normpath(rest).partition("/")[0] != "..":
                        return rest
        return None

    def kind(self, relative: str) -> Kind | None:
        """What is at the path, without following a link at its end, or None if nothing is."""
        with suppress(Missing), self._at(relative, follow=False) as spot:
            return _kind(spot.status())
        return None

    @contextmanager
    def open(self, relative: str, limit: int) -> Iterator[BinaryIO]:
        """A regular file that has at most `limit` bytes now. It can still grow."""
        with self._at(relative) as spot, _open_regular(spot) as file:
            _check_size(os.fstat(file.fileno()).st_size, limit)
            yield file

    def read(self, relative: str, limit: int) -> bytes:
        with self.open(relative, limit) as file:
            data = file.read(limit + 1)
            _check_size(len(data), limit)
            return data

    def write(self, relative: str, data: bytes) -> None:
        """Create or replace a file in one step, making the folders above it."""
        if relative.endswith(("/", "/.")):
            raise self._error(relative, "names a folder, not a file")
        with self._at(relative, make_parents=True) as spot:
            old = None
            with suppress(FileNotFoundError):
                old = _regular(spot.status())
            with _staged(spot) as draft, _create(draft, like=old) as file:
                file.write(data)

    def entries(self, relative: str = ".", limit: int = 10_000) -> list[Entry]:
        """A folder's entries by name. Of more than `limit`, which ones are given is up to the file system."""
        found = []
        with self._at(relative) as spot:
            if (kind := _kind(spot.status())) is not Kind.FOLDER:
                raise _Refused(f"is a {kind}, not a folder")
            with _directory(spot) as directory:
                for name in _names(directory, limit):
                    with suppress(FileNotFoundError):
                        status = _Spot(directory, name).status()
                        found.append(Entry(name, _kind(status), status.st_size))
        return sorted(found, key=lambda entry: entry.name)

    def remove(self, relative: str) -> None:
        """Remove a file, an empty folder, or a link itself."""
        with self._at(relative, follow=False) as spot:
            (os.rmdir if _kind(_named(spot).status()) is Kind.FOLDER else os.unlink)(spot.name, dir_fd=spot.parent)

    def move(self, relative: str, into: "Folder", new_relative: str) -> None:
        """Move a file, a folder or a link itself to a free name, making the folders above that."""
        with self._at(relative, follow=False) as source:
            status = _named(source).status()
            if _kind(status) is Kind.OTHER:
                _regular(status)
            destination = into._at(new_relative, follow=False, make_parents=True)
            with destination as target, _claimed(target, status), self._naming(relative):
                copied = _rename_or_copy(source, target)
            if copied:
                try:
                    _delete(source)
                except OSError as error:
                    raise _Refused(f"was copied to its new place, but not removed: {error.strerror}") from error

    def _error(self, relative: str, cause: str, kind: type[FolderError] = FolderError) -> FolderError:
        return kind(f"{quoted(self._prefix + relative or '.')} {cause}.")

    @contextmanager
    def _naming(self, relative: str) -> Iterator[None]:
        try:
            yield
        except _Refused as refusal:
            raise self._error(relative, str(refusal)) from None
        except OSError as error:
            cause = _CAUSES.get(error.errno or 0, f"cannot be used: {error.strerror}")
            raise self._error(relative, cause, Missing if error.errno == errno.ENOENT else FolderError) from error

    @contextmanager
    def _at(self, relative: str, *, follow: bool = True, make_parents: bool = False) -> Iterator[_Spot]:
        check_path(relative)
        trail: list[int] = []
        try:
            with self._naming(relative):
                if relative.startswith("/"):
                    raise _Refused("must be relative to the folder")
                trail.append(os.open(self.root, os.O_RDONLY | os.O_DIRECTORY))
                yield self._walk(trail, _steps(relative), follow, make_parents)
        finally:
            for descriptor in trail:
                os.close(descriptor)

    def _walk(self, trail: list[int], steps: list[str], follow: bool, make_parents: bool) -> _Spot:
        """`trail` holds the open directories from the root down, and `steps` the names still to go, last first."""
        links = 0
        while steps:
            spot = _Spot(trail[-1], steps.pop())
            if spot.name == ".." and len(trail) > 1:
                os.close(trail.pop())
            elif spot.name == "..":
                steps = self._reenter("/".join([str(self.root), "..", *reversed(steps)]), trail, links)
            elif (steps or follow) and (target := _link_target(spot)) is not None:
                if (links := links + 1) > LINKS:
                    raise _Refused(_CAUSES[errno.ELOOP])
                onward = "/".join([target, *reversed(steps)])
                steps = self._reenter(onward, trail, links) if target.startswith("/") else _steps(onward)
            elif not steps:
                return spot
            elif len(trail) + (len(steps) - 1 if make_parents else 0) > DEPTH:
                raise _Refused(f"is more than {DEPTH} folders deep")
            else:
                if make_parents and ".." not in steps:
                    with suppress(FileExistsError):
                        os.mkdir(spot.name, dir_fd=spot.parent)
                trail.append(os.open(spot.name, _DIRECTORY, dir_fd=spot.parent))
        return _Spot(trail[-1], ".")

    def _reenter(self, absolute: str, trail: list[int], links: int) -> list[str]:
        if (rest := self.relative(absolute)) is None:
            raise _Refused(f"leads out of {self.root}{' through a link' if links else ''}, so it cannot be used")
        while len(trail) > 1:
            os.close(trail.pop())
        return _steps(rest)


def _steps(path: str) -> list[str]:
    return [name for name in reversed(path.split("/")) if name not in ("", ".")]


def _kind(status: os.stat_result) -> Kind:
    return _KINDS.get(stat.S_IFMT(status.st_mode), Kind.OTHER)


def _regular(status: os.stat_result) -> os.stat_result:
    if (kind := _kind(status)) is not Kind.FILE:
        raise _Refused(f"is a {kind}, not a regular file")
    return status


def _named(spot: _Spot) -> _Spot:
    if spot.name == ".":
        raise _Refused("is the folder itself, not something in it")
    return spot


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise _Refused(f"is too large: it has {size:,} bytes, and the limit is {size_text(limit)}")


def _link_target(spot: _Spot) -> str | None:
    try:
        return os.readlink(spot.name, dir_fd=spot.parent)
    except OSError as error:
        if error.errno in (errno.EINVAL, errno.ENOENT):
            return None
        raise


def _names(directory: int, limit: int) -> list[str]:
    with os.scandir(directory) as scan:
        return [entry.name for entry in islice(scan, limit)]


@contextmanager
def _directory(spot: _Spot) -> Iterator[int]:
    descriptor = os.open(spot.name, _DIRECTORY, dir_fd=spot.parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _open_regular(spot: _Spot) -> Iterator[BinaryIO]:
    # Merely opening a device or a pipe has effects, so look first. The second look is the one that cannot be raced.
    _regular(spot.status())
    with open(spot.name, "rb", opener=lambda name, _: os.open(name, _EXISTING, dir_fd=spot.parent)) as file:
        _regular(os.fstat(file.fileno()))
        yield file


@contextmanager
def _create(spot: _Spot, like: os.stat_result | None) -> Iterator[BinaryIO]:
    with open(os.open(spot.name, _NEW, 0o600 if like else 0o666, dir_fd=spot.parent), "wb") as file:
        if like:
            _inherit(file.fileno(), like)
        yield file
        file.flush()
        os.fsync(file.fileno())


def _inherit(descriptor: int, like: os.stat_result) -> None:
    # Only root can give a file away, and some file systems have no modes. Set-id bits do not pass to new content.
    with suppress(OSError):
        os.fchown(descriptor, like.st_uid, like.st_gid)
    with suppress(PermissionError):
        os.fchmod(descriptor, like.st_mode & 0o777)


def _rename(source: _Spot, target: _Spot) -> None:
    os.rename(source.name, target.name, src_dir_fd=source.parent, dst_dir_fd=target.parent)


def _delete(spot: _Spot) -> None:
    (shutil.rmtree if _kind(spot.status()) is Kind.FOLDER else os.unlink)(spot.name, dir_fd=spot.parent)


@contextmanager
def _staged(target: _Spot) -> Iterator[_Spot]:
    """A free name beside the target. What is built there takes the target's place, or is deleted."""
    draft = _Spot(target.parent, f".pepe-{os.urandom(8).hex()}.tmp")
    try:
        yield draft
        _rename(draft, target)
    except BaseException:
        with suppress(OSError):
            _delete(draft)
        raise


@contextmanager
def _claimed(target: _Spot, like: os.stat_result) -> Iterator[None]:
    """Take a free name with an empty stand-in, since a rename alone would replace whatever is there."""
    is_folder = _kind(like) is Kind.FOLDER
    if is_folder:
        os.mkdir(target.name, 0o700, dir_fd=target.parent)
    else:
        os.close(os.open(target.name, _NEW, 0o600, dir_fd=target.parent))
    try:
        yield
    except BaseException:
        with suppress(OSError):
            (os.rmdir if is_folder else os.unlink)(target.name, dir_fd=target.parent)
        raise


def _rename_or_copy(source: _Spot, target: _Spot) -> bool:
    """True if it had to copy, which leaves the source in place."""
    try:
        _rename(source, target)
    except OSError as error:
        if error.errno == errno.EINVAL:
            raise _Refused("cannot be moved into itself") from error
        if error.errno != errno.EXDEV:
            raise
        with _staged(target) as draft:
            _Copy().run(source, draft, DEPTH)
        return True
    return False


class _Copy:
    """One bounded copy from one file system to another. Links are copied as links."""

    def __init__(self) -> None:
        self._bytes = 0
        self._entries = 0

    def run(self, source: _Spot, target: _Spot, depth: int) -> None:
        status = source.status()
        self._entries += 1
        if depth < 0 or self._entries > COPY_ENTRIES or self._bytes + status.st_size > COPY_BYTES:
            raise self._too_large()
        with ExitStack() as stack:
            match _kind(status):
                case Kind.LINK:
                    os.symlink(os.readlink(source.name, dir_fd=source.parent), target.name, dir_fd=target.parent)
                    return
                case Kind.FOLDER:
                    os.mkdir(target.name, 0o700, dir_fd=target.parent)
                    old, new = stack.enter_context(_directory(source)), stack.enter_context(_directory(target))
                    for name in _names(old, COPY_ENTRIES):
                        self.run(_Spot(old, name), _Spot(new, name), depth - 1)
                    _inherit(new, status)
                case Kind.FILE:
                    copy = stack.enter_context(_create(target, like=status))
                    self._pour(stack.enter_context(_open_regular(source)), copy)
                    new = copy.fileno()
                case Kind.OTHER:
                    raise _Refused("holds a special file, which cannot be moved to another file system")
            os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns))

    def _pour(self, source: BinaryIO, target: BinaryIO) -> None:
        while chunk := source.read(MIB):
            self._bytes += len(chunk)
            if self._bytes > COPY_BYTES:
                raise self._too_large()
            target.write(chunk)
        target.flush()

    def _too_large(self) -> _Refused:
        most = f"{size_text(COPY_BYTES)}, {COPY_ENTRIES:,} entries and {DEPTH} levels"
        return _Refused(f"is too large to move to another file system: the most is {most}")
