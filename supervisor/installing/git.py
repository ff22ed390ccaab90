"""The files of one commit. They are read from the objects: with no checkout, no hook, filter or submodule can run."""

import os
import re
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import IO

from pepe.protocol import limits
from pepe.protocol.errors import PepeError, UsageError
from pepe.sandbox.tasks import in_thread
from pepe.supervisor.installing import programs
from pepe.supervisor.installing.download import without_credentials
from pepe.supervisor.installing.unpacking import PLUGIN, Limit, Unpacking

_URL = re.compile(r"(https://|ssh://(?![^/]*@-)|file://)[^\s-]\S*|\w[\w.-]*@\w[\w.-]*:[^\s:-]\S*")
_REF = re.compile(r"\w[\w./+@-]{0,200}", re.ASCII)
_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "fetch.unpackLimit=1",
    "gc.auto=0",
    "maintenance.auto=0",
)
# The rest of GIT_* can point at the repository that we were started in.
_KEPT = ("GIT_SSH", "GIT_SSL", "GIT_CONFIG", "GIT_ASKPASS", "GIT_EXEC_PATH")
_LISTING_BYTES = 4 * limits.MIB


class _Repository:
    def __init__(self, folder: Path, label: str) -> None:
        program = shutil.which("git")
        if not program or not os.path.isabs(program):
            raise UsageError(f"Installing from {label} needs git, which is not on the PATH. Install it.")
        self._label = label
        # The shell's limit on a file's size bounds the pack that a server can send.
        bounded = ["/bin/sh", "-c", f'ulimit -f {2 * PLUGIN.size // 512} 2>/dev/null; exec "$@"', "git"]
        settings = [word for setting in _SETTINGS for word in ("-c", setting)]
        self._git = [*bounded, program, *settings, f"--git-dir={folder}"]
        self._env = {key: value for key, value in os.environ.items() if key[:4] != "GIT_" or key.startswith(_KEPT)}
        self._env |= {"GIT_ALLOW_PROTOCOL": "https:ssh:file", "GIT_TERMINAL_PROMPT": "0"}

    async def run(self, *words: str, stdin: IO[bytes] | None = None, stdout: IO[bytes] | None = None) -> None:
        ended = await programs.run([*self._git, *words], self._env, stdin=stdin, stdout=stdout)
        if not ended.ok:
            raise PepeError(f"git could not fetch {self._label}. Check the URL and --ref.\n{ended.complaint}".strip())

    async def read(self, *words: str) -> str:
        with tempfile.TemporaryFile() as output:
            await self.run(*words, stdout=output)
            if output.seek(0, os.SEEK_END) > _LISTING_BYTES:
                raise UsageError(f"{self._label} was not installed: it has too many files.")
            output.seek(0)
            return os.fsdecode(output.read())

    async def fetch(self, url: str, ref: str) -> str:
        await self.run("init", "--bare", "--quiet", "--template=")
        fetch, found = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules"), "FETCH_HEAD"
        try:
            await self.run(*fetch, "--depth=1", "--", url, ref)
        except PepeError:
            # A server cannot be asked for a shortened hash, and some refuse a whole one.
            if not re.fullmatch("[0-9a-f]{7,64}", ref):
                raise
            await self.run(*fetch, "--", url, "refs/heads/*:refs/theirs/heads/*", "refs/tags/*:refs/theirs/tags/*")
            found = ref
        commit = (await self.read("rev-parse", "--verify", f"{found}^{{commit}}")).strip()
        if re.fullmatch("[0-9a-f]{12,64}", ref) and not commit.startswith(ref):
            raise UsageError(f"{self._label} has a branch or tag named like the commit {ref}, so it was not installed.")
        return commit


async def export(url: str, ref: str | None, inside: str, scratch: Path, target: Path, limit: Limit = PLUGIN) -> str:
    """Write the files under `inside` to `target`, and return the commit."""
    label = without_credentials(url)
    if not _URL.fullmatch(url):
        raise UsageError(f"{label!r} is no URL to install from. Use https://, ssh://, file:// or USER@HOST:PATH.")
    if ref is not None and not _REF.fullmatch(ref):
        raise UsageError(f"{ref!r} cannot name a branch, tag or commit.")
    repository, into = _Repository(scratch, label), Unpacking(target, label, limit)
    commit = await repository.fetch(url, ref or "HEAD")
    files = _files(await repository.read("ls-tree", "-r", "-z", "-l", f"{commit}:{inside}"), into)
    with tempfile.TemporaryFile(dir=scratch) as wanted, tempfile.TemporaryFile(dir=scratch) as contents:
        wanted.write("".join(f"{blob}\n" for _, blob, _, _ in files).encode())
        wanted.seek(0)
        await repository.run("cat-file", "--batch", stdin=wanted, stdout=contents)
        await in_thread(partial(_write, files, contents, into))
    return commit


def _files(listing: str, into: Unpacking) -> list[tuple[str, str, int, bool]]:
    files = []
    for line in filter(None, listing.split("\0")):
        facts, _, name = line.partition("\t")
        mode, kind, blob, size = facts.split()
        into.place(name)
        if kind != "blob" or any(part.startswith(".") for part in name.split("/")):
            continue
        if not mode.startswith("100") or not size.isdigit():
            into.refuse(f"{name!r} is a link, and only regular files can be installed")
        into.count(int(size))
        files.append((name, blob, int(size), mode == "100755"))
    return files


def _write(files: list[tuple[str, str, int, bool]], contents: IO[bytes], into: Unpacking) -> None:
    contents.seek(0)
    for name, _, size, executable in files:
        contents.readline()
        into.write(name, contents, size, executable=executable)
        contents.readline()
