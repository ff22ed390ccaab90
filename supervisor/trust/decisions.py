"""Which folders the user trusts, kept in trust.json in the home. All of this blocks."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from pepe.protocol import limits
from pepe.protocol.errors import ConfigError, UsageError, suggest
from pepe.protocol.folders import OWN
from pepe.protocol.text import well_formed
from pepe.supervisor.config.file import ConfigFile, replace_file
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.parse import Raw, read_json

VERSION = 1


@dataclass(frozen=True)
class Decision:
    """It also holds for the folders inside, unless one has its own."""

    folder: Path
    trusted: bool


def canonical(folder: Path) -> Path:
    return Path(os.path.realpath(folder))


def is_homes(home: Home, folder: Path) -> bool:
    """Whether the folder's .pepe/ is, holds or lies in a home of Pepe's: this one, or the usual one."""
    own = canonical(folder / OWN)
    homes = (home.root, canonical(Path(os.path.expanduser(f"~/{OWN}"))))
    return any(own.is_relative_to(root) or root.is_relative_to(own) for root in homes)


def stored(home: Home) -> list[Decision]:
    folders = _read(home)["folders"]
    return [Decision(Path(path), folders[path]["trusted"]) for path in sorted(folders)]


def decision_for(home: Home, folder: Path) -> Decision | None:
    """That of the folder, or else of the nearest one above it."""
    folders, here = _read(home)["folders"], canonical(folder)
    nearest = next((path for path in (here, *here.parents) if str(path) in folders), None)
    return Decision(nearest, folders[str(nearest)]["trusted"]) if nearest else None


def decide(file: ConfigFile, folder: Path, trusted: bool) -> Decision:
    here = canonical(folder)
    if not os.path.isdir(here):
        raise UsageError(f"{folder} is not a folder.")
    if here.is_relative_to(file.home.root):
        raise UsageError(f"{here} is part of Pepe's home, which is never loaded as a folder's own settings.")
    if here.name == OWN:
        raise UsageError(f"Name the folder that holds {OWN}/, which is {here.parent}.")
    if well_formed(str(here)) != str(here):
        raise UsageError(f"The path {here} is not UTF-8, so it cannot be stored. Use --trust or --no-trust.")
    with file.locked():
        raw = _read(file.home)
        raw["folders"].setdefault(str(here), {})["trusted"] = trusted
        _write(file.home, raw)
    return Decision(here, trusted)


def forget(file: ConfigFile, folder: Path) -> Path:
    """Also for a folder that is gone, or has become a link."""
    with file.locked():
        raw = _read(file.home)
        spellings = (os.path.abspath(folder), str(canonical(folder)))
        if (path := next((path for path in spellings if path in raw["folders"]), None)) is None:
            above = decision_for(file.home, folder)
            hint = f" It follows that on {above.folder}." if above else suggest(spellings[1], raw["folders"])
            raise UsageError(f"There is no decision on {spellings[1]}.{hint} See `pepe trust list`.")
        del raw["folders"][path]
        _write(file.home, raw)
    return Path(path)


def _read(home: Home) -> Raw:
    try:
        with open(home.trust, "rb") as file:
            raw = read_json(file.read(limits.CONFIG_BYTES + 1), home.trust)
    except FileNotFoundError:
        return {"version": VERSION, "folders": {}}
    except OSError as error:
        raise ConfigError(f"Cannot read {home.trust}: {error.strerror}.") from error
    version, folders = raw.get("version"), raw.get("folders")
    if isinstance(version, int) and version > VERSION:
        raise ConfigError(f"{home.trust} has format version {version}, and this Pepe reads {VERSION}. Upgrade Pepe.")
    if version != VERSION or not isinstance(folders, dict) or not all(map(_is_decision, folders.values())):
        raise ConfigError(f"{home.trust} is damaged. Delete it, and Pepe asks about each folder again.")
    return raw


def _is_decision(entry: object) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get("trusted"), bool)


def _write(home: Home, raw: Raw) -> None:
    try:
        replace_file(home.trust, (json.dumps(raw, indent=2, ensure_ascii=False) + "\n").encode())
    except OSError as error:
        raise ConfigError(f"Cannot write {home.trust}: {error.strerror}. It is unchanged.") from error
