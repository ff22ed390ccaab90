"""Which paths of a home a backup takes, and whether they still belong to the config that it took."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import translate
from pathlib import Path

from pepe.protocol.errors import ConfigError
from pepe.supervisor.backup.lock import STAGING
from pepe.supervisor.backup.manifest import Names
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.parse import read_json

PREVIOUS = ".before-restore-"
# What belongs to the place and not to its content: no backup takes these, and no restore moves them.
STAYING = ("data/locks", "lost+found", "pepe-backup-*.tgz", ".pepe-backup-*", STAGING, f"{PREVIOUS}*")
_INSTALLING = ("plugins/.install-*", "skills/.install-*", "projects/*/skills/.install-*")
_LEFT_OUT = (*STAYING, "logs", "data/cache", *_INSTALLING)
# Only the operator can have made one of these a link, and Pepe follows it.
FOLLOWED = ("data", "plugins", "projects", "prompts", "secrets", "skills")
# What a rename, an install or a removal moves.
_PINNED = (
    "projects/*",
    "projects/*/agents/*",
    "projects/*/skills/*",
    "skills/*",
    "plugins/*",
    "plugins/.previous/*",
    "data/environments/*/*",
)


class Patterns:
    """Paths from the top of the home. A `*` stays within one name."""

    def __init__(self, patterns: tuple[str, ...]) -> None:
        self._patterns = [[re.compile(translate(name)) for name in pattern.split("/")] for pattern in patterns]

    def __contains__(self, path: Names) -> bool:
        return any(len(path) == len(pattern) and all(map(re.match, pattern, path)) for pattern in self._patterns)

    def lead_on_from(self, path: Names) -> bool:
        return any(len(path) < len(pattern) and all(map(re.match, pattern, path)) for pattern in self._patterns)


staying, left_out, pinned = Patterns(STAYING), Patterns(_LEFT_OUT), Patterns(_PINNED)


class Moved(Exception):
    """The folders no longer fit the config in the backup."""


class Layout:
    """Make it, and call `confirm`, while changes are held."""

    def __init__(self, home: Home, config: bytes | None) -> None:
        self._home = home
        self._inodes = dict(_scan(home.root, ()))
        self._unseen = set(self._inodes)
        self._identities = _identities(config)

    def admits(self, path: Names, status: os.stat_result | None) -> bool:
        """False for what is newer than the config. `status` is None for what has vanished. Raises Moved."""
        if path not in self._inodes:
            return path not in pinned
        if status is None or status.st_ino != self._inodes[path]:
            raise Moved
        self._unseen.discard(path)
        return True

    def confirm(self, config: bytes | None) -> None:
        """What was renamed after it was read does no harm. What was removed may have been read half erased."""
        inodes = {inode for _, inode in _scan(self._home.root, ())}
        if self._unseen or set(self._inodes.values()) - inodes or self._identities - _identities(config):
            raise Moved


def _scan(folder: Path, above: Names) -> Iterator[tuple[Names, int]]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if (path := (*above, entry.name)) in left_out:
                continue
            if path in pinned:
                with suppress(OSError):
                    yield path, entry.stat(follow_symlinks=False).st_ino
            if pinned.lead_on_from(path) and entry.is_dir(follow_symlinks=not above):
                yield from _scan(folder / entry.name, path)


def _identities(config: bytes | None) -> set[str]:
    """Inodes are reused, so they alone cannot tell a folder from its successor."""
    found: set[str] = set()
    with suppress(ConfigError):
        raw = read_json(config or b"{}", Path())
        for section, key in (("agents", "id"), ("projects", "id"), ("plugins", "installed")):
            entries = raw[section].values() if isinstance(raw.get(section), dict) else ()
            found |= {f"{section} {entry[key]}" for entry in entries if isinstance(entry, dict) and entry.get(key)}
    return found
