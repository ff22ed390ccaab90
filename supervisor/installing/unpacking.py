"""Writing a stranger's files into one folder, within a limit."""

from dataclasses import dataclass
from pathlib import Path
from typing import IO, NoReturn

from pepe.protocol import limits
from pepe.protocol.errors import UsageError
from pepe.supervisor.plugins.source import MAX_FILES

_DEPTH = 32


@dataclass
class Limit:
    size: int
    what: str

    def __str__(self) -> str:
        return f"the limit of {self.size // limits.MIB} MiB for {self.what}"


PLUGIN = Limit(1024 * limits.MIB, "a plugin")


class Unpacking:
    """Only folders and regular files are ever made, so no later name can lead out through a link."""

    def __init__(self, root: Path, label: str, limit: Limit = PLUGIN) -> None:
        self._root = root
        self._label = label
        self._limit = limit
        self._bytes = 0
        self._entries = 0

    def refuse(self, why: str) -> NoReturn:
        raise UsageError(f"{self._label} was not installed: {why}.")

    def count(self, size: int) -> None:
        self._bytes += size
        self._entries += 1
        if size < 0 or self._bytes > self._limit.size:
            self.refuse(f"it is over {self._limit}")
        if self._entries > MAX_FILES:
            self.refuse(f"it has over {MAX_FILES} files")

    def place(self, name: str) -> Path:
        parts = name.split("/")
        if name.startswith("/") or ".." in parts:
            self.refuse(f"{name[:200]!r} leads out of its folder")
        if len(parts) > _DEPTH or not name.isprintable():
            self.refuse(f"the name {name[:200]!r} is too deep, or holds a control character")
        return self._root.joinpath(*parts)

    def write(self, name: str, content: IO[bytes], size: int, *, executable: bool) -> None:
        """Takes exactly `size` bytes from `content`. They must have been counted."""
        path = self.place(name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(path, "xb") as file:
                while size:
                    if not (chunk := content.read(min(size, limits.MIB))):
                        self.refuse(f"{name!r} is cut short")
                    size -= file.write(chunk)
            path.chmod(0o755 if executable else 0o644)
        except OSError as error:
            self.refuse(f"{name[:200]!r} cannot be unpacked: {error.strerror or 'it is damaged'}")
