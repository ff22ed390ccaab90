"""A plugin's files from a source that an agent names: only what that agent could read or fetch itself."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pepe.protocol.errors import ToolError
from pepe.protocol.limits import MIB
from pepe.protocol.text import one_line
from pepe.sandbox.folder import Folder, quoted
from pepe.sandbox.reach import Reach
from pepe.sandbox.spot import Kind
from pepe.sandbox.tasks import in_thread
from pepe.supervisor.config.home import Home
from pepe.supervisor.installing import sources
from pepe.supervisor.installing.download import Public
from pepe.supervisor.installing.sources import BUNDLED, BY_CHAT, Fetched
from pepe.supervisor.installing.unpacking import Unpacking
from pepe.supervisor.plugins.source import ENTRY, MAX_FILES
from pepe.workers.importing import is_code

_FILE_BYTES = 64 * MIB


async def fetch_within(home: Home, given: str, staging: Path, reach: Reach, hosts: Sequence[str] | None) -> Fetched:
    if given.removeprefix(BUNDLED) in sources.bundled_plugins():
        fetched = await sources.fetch(home, given, None, staging)
    elif re.match(sources.REMOTE, given):
        # git would pick the address itself, and bring the operator's logins.
        if sources.file_in(given) is None:
            raise ToolError(
                "Chat installs from the https URL of a .py or .tar.gz file only. "
                "The operator can install from git with `pepe plugin install URL`."
            )
        fetched = await sources.fetch(home, given, None, staging, public=Public(hosts))
    else:
        copy, origin = await in_thread(partial(_copied, reach, given, staging / "reached"))
        fetched = await in_thread(partial(sources.from_file, home, copy, origin, one_line(given), staging))
    return replace(fetched, source=BY_CHAT + fetched.source)


def _copied(reach: Reach, given: str, target: Path) -> tuple[Path, str]:
    """A command can swap a name for a link at any moment, so all is read through the opener, once."""
    with reach.at(given) as (folder, relative):
        relative = os.path.normpath(relative)
        if os.path.basename(relative) == ENTRY:
            relative = os.path.dirname(relative) or "."
        origin, into = Path(os.path.normpath(folder.root / relative)), Unpacking(target, one_line(given))
        if folder.kind(relative) is Kind.FOLDER:
            if not folder.kind(f"{relative}/{ENTRY}"):
                raise ToolError(f"{quoted(given)} is not a plugin: it holds no {ENTRY}.")
            _copy_folder(folder, relative, into, origin.name)
        else:
            _copy_file(folder, relative, into, origin.name)
    return target / origin.name, str(origin)


def _copy_folder(folder: Folder, relative: str, into: Unpacking, name: str) -> None:
    for entry in folder.entries(relative, MAX_FILES + 1):
        if is_code(entry.name):
            into.place(inner := f"{name}/{entry.name}")
            if entry.kind is Kind.FOLDER:
                into.count(0)
            (_copy_folder if entry.kind is Kind.FOLDER else _copy_file)(folder, f"{relative}/{entry.name}", into, inner)


def _copy_file(folder: Folder, relative: str, into: Unpacking, name: str) -> None:
    with folder.open(relative, _FILE_BYTES) as file:
        status = os.fstat(file.fileno())
        into.count(status.st_size)
        into.write(name, file, status.st_size, executable=bool(status.st_mode & 0o100))
