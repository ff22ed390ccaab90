"""Inside a worker: telling from an exception that confinement was the cause, and which grant would allow it."""

import errno
import linecache
import os
import re
import shlex
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pepe.protocol.folders import folder_of, own_name
from pepe.protocol.limits import MIB
from pepe.sandbox.confinement.policy import Policy

_CAUSES = 32
_TEXT = 4000
# Matched against the text, since many libraries keep nothing else of the error that they wrap.
_MEMORY = r"MemoryError|can't start new thread|annot allocate memory|bad_alloc|[Ff]ailed to (allocate|map segment)"
_NETWORK = r"gaierror|name resolution|Name or service not known|could not translate host name"
_PATH = r"""Permission denied: b?(['"])(.+?)\1"""
# A refused system call says only EPERM, so which one it was is read from the code that made it.
_STARTS_PROCESS = r"subprocess|multiprocess|fork|spawn|popen|\bexec[lv]"
_OPENS_SOCKET = r"socket|connect|urlopen"
_WORKSPACE = r"projects/[^/]+/agents/[^/]+(/|$)"
_NEVER = ("/proc", "/dev", "/sys")


@dataclass(frozen=True)
class Denials:
    plugin: str
    policy: Policy
    home: str | None
    workspace: str | None

    def advice(self, error: BaseException) -> str | None:
        for cause in _causes(error):
            text = "".join(traceback.format_exception_only(cause))[:_TEXT]
            if "pepe plugin " in text:  # one of our own refusals, which has its remedy
                return None
            if advice := self._for_limit(text) or self._for_call(cause, text) or self._for_file(text):
                return advice
        return None

    def _grant(self, flag: str) -> str:
        if folder_of(self.plugin):
            return f"`pepe plugin grant {own_name(self.plugin)} {flag}` (on an installed copy of this folder's plugin)"
        return f"`pepe plugin grant {self.plugin} {flag}`"

    def _for_limit(self, text: str) -> str | None:
        if re.search(_MEMORY, text):
            what, megabytes = "memory", self.policy.memory_bytes // MIB
        elif os.strerror(errno.EFBIG) in text:
            what, megabytes = "disk", self.policy.file_bytes // MIB
        else:
            return None
        return f"Its {what} is limited to {megabytes} MiB; {self._grant(f'--{what}-mb {2 * megabytes}')} allows more."

    def _for_call(self, cause: BaseException, text: str) -> str | None:
        refused = os.strerror(errno.EPERM) in text
        where = f"{_origin(cause)} {text}".lower() if refused else ""
        if "af_unix" in where or "unix_connection" in where:
            return "No grant allows Unix sockets."
        if not self.policy.processes and re.search(_STARTS_PROCESS, where):
            return f"It may not start processes; {self._grant('--exec')} allows that."
        if not self.policy.sockets and (re.search(_OPENS_SOCKET, where) or re.search(_NETWORK, text)):
            return (
                f"It has no network; {self._grant('--host HOST')} allows requests through ctx.http, "
                f"and {self._grant('--sockets')} its own sockets."
            )
        return None

    def _for_file(self, text: str) -> str | None:
        if "unable to open database file" in text:
            return "It can keep a database only in ctx.data_dir."
        if not (match := re.search(_PATH, text)):
            return None
        path = Path(os.path.realpath(match[2]))
        if _within(path, *self.policy.write):
            return None
        if _within(path, self.workspace):
            return f"It may only read the workspace; {self._grant('--workspace write')} allows changes."
        if _within(path, *self.policy.read):
            return self._where_to_write()
        folder = path if os.path.isdir(path) else path.parent
        if self.home and _within(path, self.home) and re.search(_WORKSPACE, str(path)) and not self.workspace:
            return f"{self._grant('--workspace read')}, or `write`, gives it the calling agent's folder."
        # Reading a missing file is not denied but not found, so this was an attempt to create it.
        if _is_missing(path):
            return self._where_to_write()
        target = path if self._holds_home(folder) else folder
        if _within(path, self.home, *_NEVER) or self._holds_home(target):
            return "No grant opens that folder; its own files belong in ctx.data_dir."
        # The error does not say whether a file that exists was to be read or changed.
        grant = self._grant(f"--read-path {shlex.quote(str(target))}")
        return f"If it was reading, {grant} allows that. {self._where_to_write()}"

    def _holds_home(self, folder: Path) -> bool:
        return bool(self.home and _within(Path(self.home).resolve(), str(folder)))

    def _where_to_write(self) -> str:
        if self.workspace and _within(Path(self.workspace).resolve(), *self.policy.write):
            return "It can write only in ctx.data_dir and ctx.workspace."
        return f"It can write only in ctx.data_dir, or in ctx.workspace after {self._grant('--workspace write')}."


def _is_missing(path: Path) -> bool:
    try:
        path.lstat()
    except OSError as error:
        return error.errno == errno.ENOENT
    return False


def _within(path: Path, *folders: str | None) -> bool:
    return any(folder and path.is_relative_to(os.path.realpath(folder)) for folder in folders)


def _causes(error: BaseException) -> Iterator[BaseException]:
    """The error and all that it wraps, also where `from None` hides them."""
    found = [error]
    for cause in found:
        yield cause
        wrapped = (cause.__cause__, cause.__context__, *cause.args[:_CAUSES])
        for inner in (*wrapped, *(cause.exceptions if isinstance(cause, BaseExceptionGroup) else ())):
            if isinstance(inner, BaseException) and len(found) < _CAUSES and all(inner is not one for one in found):
                found.append(inner)


def _origin(error: BaseException) -> str:
    """The module and source line of the two innermost frames, and the family of a socket being made there."""
    frames = list(traceback.walk_tb(error.__traceback__))[-2:]
    return " ".join(
        f"{frame.f_globals.get('__package__') or frame.f_globals.get('__name__')} "
        f"{linecache.getline(frame.f_code.co_filename, line)} {frame.f_locals.get('family')!r:.40}"
        for frame, line in frames
    )
