"""Unpacking an archive into a new private folder, from open folders and never through a link."""

import os
from contextlib import suppress
from pathlib import Path

from pepe.sandbox.spot import DIRECTORY, NEW, Kind
from pepe.supervisor.backup.layout import staying
from pepe.supervisor.backup.manifest import HOME, Member, platform
from pepe.supervisor.backup.reader import Content, Reader
from pepe.supervisor.backup.references import moved

_ENVIRONMENTS = (HOME, "data", "environments")


def unpack(reader: Reader, into: Path, root: Path) -> None:
    """`root` is the home for which it is meant. The reader has seen to it that a member's folder is the last opened."""
    owner, old = root.stat(), reader.manifest.home
    foreign = reader.manifest.platform != platform()
    trail: list[tuple[int, Member | None]] = [(os.open(into, DIRECTORY), None)]
    try:
        for member, content in reader.members():
            path = member.path
            if path[1:2] in staying or path[1:3] in staying or (foreign and path[:3] == _ENVIRONMENTS):
                continue
            while len(trail) > len(path):
                _close(*trail.pop(), owner)
            parent, name = trail[-1][0], path[-1]
            if member.kind is Kind.FOLDER:
                os.mkdir(name, 0o700, dir_fd=parent)
                trail.append((os.open(name, DIRECTORY, dir_fd=parent), member))
            elif member.kind is Kind.FILE:
                _write(os.open(name, NEW, 0o600, dir_fd=parent), member, content, owner)
            else:
                os.symlink(moved(member.target, old, str(root)), name, dir_fd=parent)
                os.utime(name, ns=(member.mtime_ns,) * 2, dir_fd=parent, follow_symlinks=False)
                with suppress(PermissionError):
                    os.chown(name, owner.st_uid, owner.st_gid, dir_fd=parent, follow_symlinks=False)
        while trail:
            _close(*trail.pop(), owner)
    finally:
        for descriptor, _ in trail:
            os.close(descriptor)


def _write(descriptor: int, member: Member, content: Content, owner: os.stat_result) -> None:
    with open(descriptor, "wb") as file:
        for offset, chunk in content:
            file.seek(offset)
            file.write(chunk)
        file.truncate(member.size)
        _dress(descriptor, member, member.mode, owner)


def _close(folder: int, member: Member | None, owner: os.stat_result) -> None:
    try:
        if member:
            # A folder that its owner cannot write to could not be moved into place.
            _dress(folder, member, member.mode | 0o700, owner)
    finally:
        os.close(folder)


def _dress(descriptor: int, member: Member, mode: int, owner: os.stat_result) -> None:
    # A restore under sudo must not lock the home's owner out.
    with suppress(PermissionError):
        os.fchown(descriptor, owner.st_uid, owner.st_gid)
    os.fchmod(descriptor, mode)
    os.utime(descriptor, ns=(member.mtime_ns, member.mtime_ns))
