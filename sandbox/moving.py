"""Moving to a free name, by a bounded copy where that lies on another file system."""

import errno
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

from pepe.protocol.limits import MIB
from pepe.protocol.wording import size_text
from pepe.sandbox.spot import (
    DEPTH,
    NEW,
    Kind,
    Refused,
    Spot,
    create,
    inherit,
    kind_of,
    names_in,
    open_directory,
    open_regular,
    rename,
    staged,
)

COPY_BYTES = 1024 * MIB
COPY_ENTRIES = 10_000


@contextmanager
def claimed(target: Spot, like: os.stat_result) -> Iterator[None]:
    """Take a free name with an empty stand-in, since a rename alone would replace whatever is there."""
    is_folder = kind_of(like) is Kind.FOLDER
    if is_folder:
        os.mkdir(target.name, 0o700, dir_fd=target.parent)
    else:
        os.close(os.open(target.name, NEW, 0o600, dir_fd=target.parent))
    try:
        yield
    except BaseException:
        with suppress(OSError):
            (os.rmdir if is_folder else os.unlink)(target.name, dir_fd=target.parent)
        raise


def rename_or_copy(source: Spot, target: Spot) -> bool:
    """True if it had to copy, which leaves the source in place."""
    try:
        rename(source, target)
    except OSError as error:
        if error.errno == errno.EINVAL:
            raise Refused("cannot be moved into itself") from error
        if error.errno != errno.EXDEV:
            raise
        with staged(target) as draft:
            _Copy().run(source, draft, DEPTH)
        return True
    return False


class _Copy:
    """One bounded copy from one file system to another. Links are copied as links."""

    def __init__(self) -> None:
        self._bytes = 0
        self._entries = 0

    def run(self, source: Spot, target: Spot, depth: int) -> None:
        status = source.status()
        self._entries += 1
        if depth < 0 or self._entries > COPY_ENTRIES or self._bytes + status.st_size > COPY_BYTES:
            raise self._too_large()
        with ExitStack() as stack:
            match kind_of(status):
                case Kind.LINK:
                    os.symlink(os.readlink(source.name, dir_fd=source.parent), target.name, dir_fd=target.parent)
                    return
                case Kind.FOLDER:
                    os.mkdir(target.name, 0o700, dir_fd=target.parent)
                    old, new = stack.enter_context(open_directory(source)), stack.enter_context(open_directory(target))
                    for name in names_in(old, COPY_ENTRIES):
                        self.run(Spot(old, name), Spot(new, name), depth - 1)
                    inherit(new, status)
                case Kind.FILE:
                    copy = stack.enter_context(create(target, like=status))
                    self._pour(stack.enter_context(open_regular(source)), copy)
                    new = copy.fileno()
                case Kind.OTHER:
                    raise Refused("holds a special file, which cannot be moved to another file system")
            os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns))

    def _pour(self, source: BinaryIO, target: BinaryIO) -> None:
        while chunk := source.read(MIB):
            self._bytes += len(chunk)
            if self._bytes > COPY_BYTES:
                raise self._too_large()
            target.write(chunk)
        target.flush()

    def _too_large(self) -> Refused:
        most = f"{size_text(COPY_BYTES)}, {COPY_ENTRIES:,} entries and {DEPTH} levels"
        return Refused(f"is too large to move to another file system: the most is {most}")
