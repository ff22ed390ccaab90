"""Plugins as files in the home. Nothing here runs their code."""

import asyncio
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pepe.protocol.errors import UsageError, suggest
from pepe.protocol.failures import PluginFailure, Reason
from pepe.protocol.folders import folder_of, own_name
from pepe.protocol.hooks import PII_REDACT
from pepe.protocol.slots import BUILTIN
from pepe.protocol.tools import MCP_PLUGIN
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.values import NAME
from pepe.workers.importing import ENTRY as ENTRY
from pepe.workers.importing import is_code

MAX_FILES = 2000
# Looking for edits among more files would hold up the event loop; among fewer, a thread costs more than it saves.
_SCANNED_INLINE = 30


@dataclass(frozen=True)
class Source:
    """`revision` changes whenever any of the plugin's files does."""

    name: str
    path: str
    revision: str
    files: int = 1


def is_name(name: str) -> bool:
    return bool(NAME.fullmatch(name)) and name.lower() not in (BUILTIN, PII_REDACT) and not name.startswith("_")


def installed(home: Home) -> list[str]:
    try:
        entries = os.listdir(home.plugins)
    except (FileNotFoundError, NotADirectoryError):
        return []
    names = {entry.removesuffix(".py") for entry in entries}
    return sorted(name for name in names if is_name(name) and path_of(home, name))


def strays(home: Home) -> list[str]:
    """What lies in the plugins folder, is not hidden, and is no plugin."""
    plugins = {path_of(home, name) for name in installed(home)}
    return sorted(str(path) for path in home.plugins.glob("[!._]*") if str(path) not in plugins)


def path_of(home: Home, name: str) -> str | None:
    base = f"{home.root}/plugins/{name}"
    if os.path.isfile(f"{base}.py"):
        return f"{base}.py"
    return base if os.path.isfile(f"{base}/{ENTRY}") else None


def require(home: Home, name: str) -> str:
    """The path of a plugin that the operator named."""
    if path := path_of(home, name) if is_name(name) else None:
        return path
    if name == PII_REDACT:
        raise UsageError(f"{name} is a builtin hook, and no plugin. See `pepe privacy show`.")
    if folder_of(name):
        remedy = "To give it any, install it with `pepe plugin install`, from .pepe/plugins/."
        raise UsageError(f"{own_name(name)} is a folder's plugin, which has no grants or other terms. {remedy}")
    if name.startswith(MCP_PLUGIN):
        raise UsageError(f"{name!r} names an MCP server, which `pepe mcp` manages. See `pepe mcp list`.")
    raise UsageError(f"No plugin {name!r} is installed.{suggest(name, installed(home))} See `pepe plugin list`.")


def find(home: Home, name: str) -> Source:
    """Raises PluginFailure. This runs before every call, so that an edit takes effect on the next."""
    if name in home.folder_plugins:
        base = f"{home.folder}/plugins/{own_name(name)}"
        return Source(name, f"{base}.py" if os.path.isfile(f"{base}.py") else base, home.folder_plugins[name])
    single = f"{home.root}/plugins/{name}.py"
    try:
        with suppress(FileNotFoundError):
            if stat.S_ISREG((status := os.stat(single)).st_mode):
                return Source(name, single, _stamp(status))
        if path := path_of(home, name):
            return at(name, path)
    except OSError as error:
        raise PluginFailure(Reason.MISSING, f"it cannot be read: {error}", at_fault=False) from error
    raise PluginFailure(Reason.MISSING, "it is not installed", at_fault=False)


class Finder:
    """`find` for the event loop: a folder that has proved large is scanned in a thread."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._large: set[str] = set()

    async def find(self, name: str) -> Source:
        found = await asyncio.to_thread(find, self._home, name) if name in self._large else find(self._home, name)
        if found.files > _SCANNED_INLINE:
            self._large.add(name)
        return found


def at(name: str, path: str) -> Source:
    status = os.stat(path)
    if not stat.S_ISDIR(status.st_mode):
        return Source(name, path, _stamp(status))
    stamps = sorted(f"{relative} {_stamp(entry.stat(follow_symlinks=False))}" for relative, entry in files(path))
    return Source(name, path, hashlib.sha256(os.fsencode("\n".join(stamps))).hexdigest(), len(stamps))


def digest(path: str) -> str:
    """The file's SHA-256; for a folder, that of a `sha256sum` listing of its files in name order. This blocks."""
    if not os.path.isdir(path):
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    listed = ((name, digest(entry.path) if entry.is_file() else "-") for name, entry in sorted(files(path)))
    return hashlib.sha256(os.fsencode("".join(f"{sha256}  {name}\n" for name, sha256 in listed))).hexdigest()


def mentions(path: str, word: bytes) -> bool:
    """Whether a word is in any of the plugin's Python files. This blocks."""
    paths = [entry.path for name, entry in files(path) if name.endswith(".py")] if os.path.isdir(path) else [path]
    return any(word in Path(each).read_bytes() for each in paths)


def files(folder: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """A folder's files, without hidden ones and caches. Links are listed and not followed."""
    pending, count = [""], 0
    while pending:
        prefix = pending.pop()
        with os.scandir(f"{folder}/{prefix}") as entries:
            for entry in entries:
                if not is_code(entry.name):
                    continue
                if (count := count + 1) > MAX_FILES:
                    raise PluginFailure(Reason.OVERSIZED, f"it has over {MAX_FILES} files", at_fault=False)
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{prefix}{entry.name}/")
                else:
                    yield prefix + entry.name, entry


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
