"""The one opener for a folder that a command or a plugin can write to.

A path is walked one name at a time from an open directory, and the kernel is never allowed to follow a link. So
swapping a name for a link in mid-walk can fail the call, but cannot lead it out of the folder.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pepe.protocol.errors import ToolError
from pepe.protocol.text import printable, well_formed
from pepe.protocol.wording import size_text
from pepe.sandbox.moving import claimed, rename_or_copy
from pepe.sandbox.spot import (
    DEPTH,
    DIRECTORY,
    NEW,
    Kind,
    Refused,
    Spot,
    create,
    delete,
    kind_of,
    names_in,
    open_directory,
    open_regular,
    regular,
    staged,
)

PATH_BYTES = 4096
LINKS = 40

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


@dataclass(frozen=True)
class Entry:
    name: str
    kind: Kind
    size: int


def quoted(path: str) -> str:
    """A path as a message shows it."""
    shown = printable(path if len(path) <= 200 else f"{path[:120]}…{path[-60:]}").replace("\n", "\\n")
    return f"'{shown}'"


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

    # Guards ask whether a path lies in some folder, and must get the same answer from any object for it.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Folder) and other.root == self.root

    def __hash__(self) -> int:
        return hash(self.root)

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
            return kind_of(spot.status())
        return None

    @contextmanager
    def open(self, relative: str, limit: int) -> Iterator[BinaryIO]:
        """A regular file that has at most `limit` bytes now. It can still grow."""
        with self._at(relative) as spot, open_regular(spot) as file:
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
                old = regular(spot.status())
            with staged(spot) as draft, create(draft, like=old) as file:
                file.write(data)

    def write_private(self, relative: str, data: bytes, *, replace: bool) -> None:
        """Put a file of mode 0600 in a folder that exists, never through or in place of a link at the path's end."""
        with self._at(relative, follow=False) as spot:
            try:
                regular(spot.status())
            except FileNotFoundError:
                replace = False
            if not replace:
                os.close(os.open(spot.name, NEW, 0o600, dir_fd=spot.parent))
            try:
                with staged(spot) as draft, open(os.open(draft.name, NEW, 0o600, dir_fd=draft.parent), "wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
            except BaseException:
                if not replace:
                    os.unlink(spot.name, dir_fd=spot.parent)
                raise

    def entries(self, relative: str = ".", limit: int = 10_000) -> list[Entry]:
        """A folder's entries by name. Of more than `limit`, which ones are given is up to the file system."""
        found = []
        with self._at(relative) as spot:
            if (kind := kind_of(spot.status())) is not Kind.FOLDER:
                raise Refused(f"is a {kind}, not a folder")
            with open_directory(spot) as directory:
                for name in names_in(directory, limit):
                    with suppress(FileNotFoundError):
                        status = Spot(directory, name).status()
                        found.append(Entry(name, kind_of(status), status.st_size))
        return sorted(found, key=lambda entry: entry.name)

    def remove(self, relative: str) -> None:
        """Remove a file, an empty folder, or a link itself."""
        with self._at(relative, follow=False) as spot:
            (os.rmdir if kind_of(_named(spot).status()) is Kind.FOLDER else os.unlink)(spot.name, dir_fd=spot.parent)

    def move(self, relative: str, into: "Folder", new_relative: str) -> None:
        """Move a file, a folder or a link itself to a free name, making the folders above that."""
        with self._at(relative, follow=False) as source:
            status = _named(source).status()
            if kind_of(status) is Kind.OTHER:
                regular(status)
            destination = into._at(new_relative, follow=False, make_parents=True)
            with destination as target, claimed(target, status), self._naming(relative):
                copied = rename_or_copy(source, target)
            if copied:
                try:
                    delete(source)
                except OSError as error:
                    raise Refused(f"was copied to its new place, but not removed: {error.strerror}") from error

    def _error(self, relative: str, cause: str, kind: type[FolderError] = FolderError) -> FolderError:
        return kind(f"{quoted(self._prefix + relative or '.')} {cause}.")

    @contextmanager
    def _naming(self, relative: str) -> Iterator[None]:
        try:
            yield
        except Refused as refusal:
            raise self._error(relative, str(refusal)) from None
        except OSError as error:
            cause = _CAUSES.get(error.errno or 0, f"cannot be used: {error.strerror}")
            raise self._error(relative, cause, Missing if error.errno == errno.ENOENT else FolderError) from error

    @contextmanager
    def _at(self, relative: str, *, follow: bool = True, make_parents: bool = False) -> Iterator[Spot]:
        check_path(relative)
        trail: list[int] = []
        try:
            with self._naming(relative):
                if relative.startswith("/"):
                    raise Refused("must be relative to the folder")
                trail.append(os.open(self.root, os.O_RDONLY | os.O_DIRECTORY))
                yield self._walk(trail, _steps(relative), follow, make_parents)
        finally:
            for descriptor in trail:
                os.close(descriptor)

    def _walk(self, trail: list[int], steps: list[str], follow: bool, make_parents: bool) -> Spot:
        """`trail` holds the open directories from the root down, and `steps` the names still to go, last first."""
        links = 0
        while steps:
            spot = Spot(trail[-1], steps.pop())
            if spot.name == ".." and len(trail) > 1:
                os.close(trail.pop())
            elif spot.name == "..":
                steps = self._reenter("/".join([str(self.root), "..", *reversed(steps)]), trail, links)
            elif (steps or follow) and (target := _link_target(spot)) is not None:
                if (links := links + 1) > LINKS:
                    raise Refused(_CAUSES[errno.ELOOP])
                onward = "/".join([target, *reversed(steps)])
                steps = self._reenter(onward, trail, links) if target.startswith("/") else _steps(onward)
            elif not steps:
                return spot
            elif len(trail) + (len(steps) - 1 if make_parents else 0) > DEPTH:
                raise Refused(f"is more than {DEPTH} folders deep")
            else:
                if make_parents and ".." not in steps:
                    with suppress(FileExistsError):
                        os.mkdir(spot.name, dir_fd=spot.parent)
                trail.append(os.open(spot.name, DIRECTORY, dir_fd=spot.parent))
        return Spot(trail[-1], ".")

    def _reenter(self, absolute: str, trail: list[int], links: int) -> list[str]:
        if (rest := self.relative(absolute)) is None:
            raise Refused(f"leads out of {self.root}{' through a link' if links else ''}, so it cannot be used")
        while len(trail) > 1:
            os.close(trail.pop())
        return _steps(rest)


def _steps(path: str) -> list[str]:
    return [name for name in reversed(path.split("/")) if name not in ("", ".")]


def _named(spot: Spot) -> Spot:
    if spot.name == ".":
        raise Refused("is the folder itself, not something in it")
    return spot


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Refused(f"is too large: it has {size:,} bytes, and the limit is {size_text(limit)}")


def _link_target(spot: Spot) -> str | None:
    try:
        return os.readlink(spot.name, dir_fd=spot.parent)
    except OSError as error:
        if error.errno in (errno.EINVAL, errno.ENOENT):
            return None
        raise
