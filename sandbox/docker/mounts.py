"""Checks on the folders that a container is given."""

import os
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from pepe.sandbox.command import Command, Outcome, SandboxError
from pepe.sandbox.docker.spec import Spec
from pepe.sandbox.tasks import in_thread

# WRITE_HERE (PATH INODE)...: prints the first path that is missing, or whose inode is given and differs.
_PROBE = """
written=$1; shift
while [ $# -gt 0 ]; do
    if [ -z "$2" ]; then [ -e "$1" ]; else ls -di "$1" | { read -r inode rest; [ "$inode" = "$2" ]; }; fi ||
        { printf %s "$1"; exit 1; }
    shift 2
done 2>/dev/null
: >"$written"
"""
_PROBE_MS = 30_000


def refuse_engine_socket(spec: Spec, socket: Path | None) -> None:
    """Whoever can reach the engine's socket can leave the container."""
    for folder in spec.place.readable:
        if socket and socket.resolve().is_relative_to(folder.resolve()):
            raise SandboxError(f"{folder} holds Docker's socket, so no command may use it. Run from another folder.")


async def verify(spec: Spec, run: Callable[[Command], Awaitable[Outcome]]) -> None:
    """The engine resolves a source on its own machine, where the same path may be another folder."""
    name = f".pepe-check-{secrets.token_hex(8)}"
    written = spec.place.home / f"{name}-back"
    try:
        signs = await in_thread(lambda: [word for folder in spec.place.readable for word in _sign(folder, name)])
        outcome = await run(Command("/bin/sh", ("-c", _PROBE, "sh", str(written), *signs), {}, _PROBE_MS))
        await in_thread(lambda: _judge(spec, outcome, name, written))
    finally:
        await in_thread(lambda: _remove(written, *(folder / name for folder in spec.place.readable)))


def _sign(folder: Path, name: str) -> tuple[str, str]:
    """A new file in the folder, or its inode if it is read-only."""
    try:
        os.close(os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    except OSError:
        return str(folder), str(folder.stat().st_ino)
    return str(folder / name), ""


def _judge(spec: Spec, outcome: Outcome, name: str, written: Path) -> None:
    for folder in spec.place.readable:
        if outcome.output in (str(folder), str(folder / name)):
            raise SandboxError(
                f"The container does not see {folder}: the engine's {spec.source_of(folder)} is another folder, or "
                "another user's. If Pepe itself runs in a container, map the folder in the sandbox's `host_paths`."
            )
    if outcome.status or not os.path.lexists(written):
        reason = " ".join(outcome.output.split())[-200:] or f"status {outcome.status}"
        raise SandboxError(f"The container cannot work in its folders ({reason}). Check that they belong to you.")
    if (owner := written.lstat().st_uid) != os.geteuid():
        raise SandboxError(
            f"Files made in the container would belong to user {owner}, not to you. "
            "Use an engine that this user runs, or `pepe sandbox set --backend confined`."
        )


def _remove(*paths: Path) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()
