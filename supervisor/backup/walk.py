"""Adding a home's folders to an archive. Each step goes from an open folder, and follows no link."""

import errno
import os
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pepe.sandbox.spot import Kind, Refused, Spot, kind_of, open_directory
from pepe.supervisor.backup import files
from pepe.supervisor.backup.layout import FOLLOWED, Layout, left_out, pinned
from pepe.supervisor.backup.manifest import DEPTH, HOME, Member, Names
from pepe.supervisor.backup.writer import Writer

NAMED = 100
# A write in progress, by `Folder` or `replace_file`. Nothing is lost when that vanishes.
_DRAFT = re.compile(r"\.pepe-[0-9a-f]{16}\.tmp|\.config\.json\.\w{8}")
_OUR_FAULT = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM)


@dataclass
class Remarks:
    """`first` has a path and a cause for the first of them."""

    count: int = 0
    first: list[tuple[str, str]] = field(default_factory=list)

    def add(self, path: Names, cause: str) -> None:
        self.count += 1
        if self.count <= NAMED:
            self.first.append(("/".join(path), cause))


class Walk:
    """Paths are from the top of the home. With no `layout`, nothing can move meanwhile."""

    def __init__(self, root: Path, writer: Writer, scratch: Path, layout: Layout | None) -> None:
        self.skipped, self.unsteady = Remarks(), Remarks()
        self.links_out: list[str] = []
        self.omitted: set[Names] = set()
        self.stand_ins: dict[Names, Spot] = {}
        self._root, self._writer, self._layout = root, writer, layout
        self._scratch, self._scratch_status = scratch, scratch.stat()

    def add_top(self, name: str) -> None:
        followed = name in FOLLOWED and (self._root / name).is_dir()
        place = (self._root / name).resolve() if followed else self._root / name
        parent = os.open(place.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            self._add(Spot(parent, place.name), (name,))
        finally:
            os.close(parent)

    def _add(self, spot: Spot, path: Names) -> Collection[str]:
        """Returns the names beside it that it has dealt with."""
        if path in self.omitted or path in left_out:
            return ()
        try:
            if stand_in := self.stand_ins.get(path):
                files.add_file(self._writer, stand_in, (HOME, *path))
            elif self._admits(path, status := spot.status()):
                return self._add_by_kind(spot, path, status)
        except Refused as refusal:
            self.skipped.add(path, str(refusal))
        except OSError as error:
            if error.errno in _OUR_FAULT or path in self.stand_ins:
                raise
            if error.errno != errno.ENOENT:
                self.skipped.add(path, f"cannot be read: {error.strerror}")
            elif self._admits(path, None) and not _DRAFT.fullmatch(path[-1]):
                self.skipped.add(path, "vanished before it was read")
        return ()

    def _admits(self, path: Names, status: os.stat_result | None) -> bool:
        return self._layout is None or self._layout.admits(path, status)

    def _add_by_kind(self, spot: Spot, path: Names, status: os.stat_result) -> Collection[str]:
        kind = kind_of(status)
        if kind is Kind.FILE:
            return self._add_file(spot, path)
        if kind is Kind.OTHER:
            raise Refused("is a pipe, a socket or a device")
        if kind is Kind.LINK:
            self._add_link(spot, path, status)
        elif not os.path.samestat(status, self._scratch_status):
            self._add_folder(spot, path)
        return ()

    def _add_file(self, spot: Spot, path: Names) -> Collection[str]:
        if database := files.is_sqlite(spot):
            with suppress(Refused):
                if files.add_sqlite(self._writer, spot, (HOME, *path), self._scratch):
                    return [spot.name + suffix for suffix in files.SQLITE_SIDE_FILES]
        if not files.add_file(self._writer, spot, (HOME, *path)):
            self.unsteady.add(path, "kept changing as it was read")
        elif database:
            self.unsteady.add(path, "is a database that could not be read together with its journal")
        return ()

    def _add_link(self, spot: Spot, path: Names, status: os.stat_result) -> None:
        if path == ("data",):
            raise Refused("is a link that leads to no folder")
        target = os.readlink(spot.name, dir_fd=spot.parent)
        self._writer.add(Member((HOME, *path), Kind.LINK, 0o777, status.st_mtime_ns, target=target))
        # Further down, links are a command's own business, like that from a venv to its Python.
        if len(path) <= 2 or path in pinned or (len(path) == 3 and path[0] == "projects"):
            real = Path(os.path.realpath(self._root.joinpath(*path)))
            if not real.is_relative_to(self._root):
                self.links_out.append(str(real))

    def _add_folder(self, spot: Spot, path: Names) -> None:
        if len(path) + 1 >= DEPTH:
            raise Refused(f"lies more than {DEPTH - 2} folders deep")
        with open_directory(spot) as folder:
            status, names = os.fstat(folder), set(os.listdir(folder))
            self._admits(path, status)
            self._writer.add(Member((HOME, *path), Kind.FOLDER, status.st_mode & 0o777, status.st_mtime_ns))
            for name in sorted(names):
                if name in names:
                    names.difference_update(self._add(Spot(folder, name), (*path, name)))
