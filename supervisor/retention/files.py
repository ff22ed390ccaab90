"""The files that pile up in a home. Everything here blocks, and each function yields the size of what it takes."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG

from pepe.sandbox.folder import Folder, FolderError
from pepe.sandbox.spot import Kind
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.view import Config
from pepe.supervisor.sessions import lock
from pepe.supervisor.tools import spill

_SPILLED = re.compile(re.escape(spill.PREFIX) + r"([0-9a-f]{16})[0-9a-f]{4}\.txt")


def logs(home: Home) -> list[tuple[Path, os.stat_result]]:
    """Oldest first."""
    folder, found = home.plugin_log("any").parent, []
    for path in (*folder.glob("*.log"), *folder.glob("*.log.1")):
        with suppress(OSError):
            if S_ISREG((status := path.lstat()).st_mode):
                found.append((path, status))
    return sorted(found, key=lambda pair: pair[1].st_mtime)


def prune_logs(home: Home, before: float, most_bytes: int, dry_run: bool) -> Iterator[int]:
    found = logs(home)
    total = sum(status.st_size for _, status in found)
    for path, status in found:
        if status.st_mtime >= before and total <= most_bytes:
            return
        with suppress(OSError):
            if not dry_run:
                path.unlink()
            total -= status.st_size
            yield status.st_size


def prune_results(home: Home, config: Config, before: float, dry_run: bool) -> Iterator[int]:
    """By the time in their names. Whatever else an agent keeps in that folder stays."""
    for agent in config.answering:
        folder = Folder(home.workspace(agent.project.name, agent.name))
        with suppress(FolderError):
            for entry in folder.entries(spill.FOLDER):
                named = _SPILLED.fullmatch(entry.name)
                if named and entry.kind is Kind.FILE and int(named[1], 16) / 1e9 < before:
                    if not dry_run:
                        folder.remove(f"{spill.FOLDER}/{entry.name}")
                    yield entry.size


def prune_locks(home: Home, before: float) -> None:
    """Those of sessions in which no turn runs. The next turn makes a new one."""
    for path in home.locks.glob("session-*.lock"):
        with suppress(OSError):
            if path.lstat().st_mtime < before:
                lock.remove_if_free(home, path)
