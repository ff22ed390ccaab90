"""A folder's .pepe/, read into memory once, so that what the user is asked about is the very thing that loads.

Commands can write there. `Folder` would follow a link that stays in the working folder, and so could hand its other
files to a plugin. Here every step goes from an open folder, and no link is followed at all.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pepe.protocol.errors import UsageError
from pepe.protocol.folders import OWN
from pepe.protocol.limits import MIB
from pepe.sandbox.folder import quoted
from pepe.sandbox.spot import Kind, Refused, Spot, kind_of, names_in, open_directory, open_regular
from pepe.supervisor.plugins import source
from pepe.supervisor.skills.bundle import File
from pepe.workers.importing import is_code

SETTINGS = "settings.json"
PARTS = (SETTINGS, "skills", "prompts", "plugins")
BYTES = 20 * MIB
ENTRIES = 2000
DEPTH = 20


@dataclass
class Contents:
    """`files` are by path from .pepe/. `skipped` has a sentence for each thing that is left out."""

    files: dict[str, File] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)

    def under(self, part: str) -> dict[str, File]:
        return {path.removeprefix(f"{part}/"): file for path, file in self.files.items() if path.startswith(f"{part}/")}

    def names(self, part: str, suffix: str) -> list[str]:
        """Of the part's folders, and of its files with this suffix."""
        tops = (path.partition("/") for path in self.under(part))
        return sorted({top.removesuffix(suffix) for top, inside, _ in tops if inside or top.endswith(suffix)})

    def plugins(self) -> dict[str, dict[str, File]]:
        """Each one's files. As in the home, a single file comes before a folder of its name."""
        found, files = {}, self.under("plugins")
        for name in filter(source.is_name, self.names("plugins", ".py")):
            if f"{name}.py" in files:
                found[name] = {"": files[f"{name}.py"]}
            elif f"{name}/{source.ENTRY}" in files:
                found[name] = self.under(f"plugins/{name}")
        return found


def read(folder: Path) -> Contents:
    """Raises UsageError past a limit. This blocks."""
    reader = _Reader(folder)
    try:
        root = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise UsageError(f"Cannot read {folder}: {error.strerror}.") from error
    try:
        reader.take(Spot(root, OWN), ())
    finally:
        os.close(root)
    return reader.contents


class _Reader:
    def __init__(self, folder: Path) -> None:
        self.contents = Contents()
        self._folder = folder
        self._bytes, self._entries = BYTES, ENTRIES

    def take(self, spot: Spot, path: tuple[str, ...]) -> None:
        shown = quoted("/".join((OWN, *path)))
        try:
            with suppress(FileNotFoundError):
                kind = kind_of(spot.status())
                wanted = (Kind.FILE if path == (SETTINGS,) else Kind.FOLDER) if len(path) < 2 else kind
                if kind is Kind.LINK:
                    raise Refused("is a link, and none is followed there. Put a copy in its place")
                if kind is not wanted:
                    raise Refused(f"is a {kind}, not a {wanted}")
                if not spot.name.isprintable():
                    raise Refused("has a control character in its name")
                (self._take_folder if kind is Kind.FOLDER else self._take_file)(spot, path)
        except Refused as refusal:
            self.contents.skipped.append(f"{shown} is skipped: it {refusal}.")
        except OSError as error:
            self.contents.skipped.append(f"{shown} is skipped: {error.strerror}.")

    def _take_folder(self, spot: Spot, path: tuple[str, ...]) -> None:
        if len(path) > DEPTH:
            raise self._too_much(f"folders nested over {DEPTH} deep")
        with open_directory(spot) as directory:
            names = sorted(names_in(directory, self._entries + 1)) if path else PARTS
            self._entries -= len(names) if path else 0
            if self._entries < 0:
                raise self._too_much(f"over {ENTRIES:,} files and folders")
            for name in names:
                if is_code(name) if path[:1] == ("plugins",) else not name.startswith("."):
                    self.take(Spot(directory, name), (*path, name))

    def _take_file(self, spot: Spot, path: tuple[str, ...]) -> None:
        with open_regular(spot) as file:
            data = file.read(self._bytes + 1)
        self._bytes -= len(data)
        if self._bytes < 0:
            raise self._too_much(f"over {BYTES // MIB} MiB")
        self.contents.files["/".join(path)] = File(data)

    def _too_much(self, what: str) -> UsageError:
        return UsageError(f"{self._folder / OWN} has {what}, which is too much to load. Trim it, or pass --no-trust.")
