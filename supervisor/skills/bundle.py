"""A skill's files in memory, so that what is checked and shown is the very thing that gets written."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pepe.protocol.limits import MIB
from pepe.sandbox.folder import Folder, quoted
from pepe.sandbox.spot import Kind
from pepe.supervisor.skills.document import InvalidSkill

BYTES = 20 * MIB
FILES = 1000


@dataclass(frozen=True)
class File:
    data: bytes
    executable: bool = False


Bundle = Mapping[str, File]
"""By path within the skill. A single file has the path ""."""


def join(*parts: str) -> str:
    return "/".join(filter(None, parts))


def walk(folder: Folder, relative: str) -> Iterator[tuple[str, Kind]]:
    """All below a folder, by path from it, each folder before what it holds. Hidden folders are not entered."""
    pending, count = [""], 0
    while pending:
        inside = pending.pop(0)
        for entry in folder.entries(join(relative, inside), FILES + 1):
            if (count := count + 1) > FILES:
                raise InvalidSkill(f"it has over {FILES:,} files and folders")
            yield join(inside, entry.name), entry.kind
            if entry.kind is Kind.FOLDER and not entry.name.startswith("."):
                pending.append(join(inside, entry.name))


def is_hidden(path: str) -> bool:
    return any(part.startswith(".") for part in path.split("/"))


def read(folder: Folder, relative: str) -> dict[str, File]:
    """A file, or a folder less its hidden files. Raises InvalidSkill or FolderError."""
    names = [""]
    if folder.kind(relative) is Kind.FOLDER:
        names = [name for name, kind in walk(folder, relative) if kind is not Kind.FOLDER and not is_hidden(name)]
    files, room = {}, BYTES
    for name in sorted(names):
        if not name.isprintable():
            raise InvalidSkill(f"the name {quoted(name)} holds a control character")
        with folder.open(join(relative, name), BYTES) as file:
            files[name] = File(file.read(room + 1), bool(os.fstat(file.fileno()).st_mode & 0o100))
        if (room := room - len(files[name].data)) < 0:
            raise InvalidSkill(f"it is over {BYTES // MIB} MiB")
    return files


def check_size(files: Bundle) -> None:
    folders = {parent for name in files for parent in Path(name).parents}
    if len(files) + len(folders) - 1 > FILES or sum(len(file.data) for file in files.values()) > BYTES:
        raise InvalidSkill(f"it would have over {FILES:,} files and folders, or over {BYTES // MIB} MiB")


def write(files: Bundle, folder: Folder, relative: str) -> None:
    """Only into a folder that no command can write to."""
    for name, file in files.items():
        folder.write(join(relative, name), file.data)
        if file.executable:
            (folder.root / relative / name).chmod(0o755)


def digest(files: Bundle) -> str:
    listing = sorted((name, file.executable, hashlib.sha256(file.data).hexdigest()) for name, file in files.items())
    return hashlib.sha256(ascii(listing).encode()).hexdigest()
