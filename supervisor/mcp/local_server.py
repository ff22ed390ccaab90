"""Inside a worker: a stdio server, which is the worker's child and inherits its confinement."""

import errno
import os
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from mcp.client.stdio import StdioServerParameters, stdio_client

from pepe.protocol.context import Context
from pepe.sandbox.confinement import policy

from .denials import advice

_KEPT_BYTES = 8192
_SHOWN_CHARACTERS = 900
_CLONE_THREAD = 0x0001_0000
_DRAIN_SECONDS = 1


class LocalServer:
    def __init__(self, ctx: Context) -> None:
        settings = ctx.settings
        self._granted: list[str] = settings["granted"]
        self._said = b""
        self._listener: threading.Thread | None = None
        unconfined = settings["allow_unconfined"] and policy.obstacle()
        forbidden = [] if "exec" in self._granted or unconfined else _no_processes()
        starter = [settings["python"], "-I", "-S", str(Path(__file__).with_name("starter.py")), ",".join(forbidden)]
        self._parameters = StdioServerParameters(
            command=starter[0],
            args=[*starter[1:], *settings["argv"]],
            env={**os.environ, "PATH": settings["path"], **{name: ctx.secret(name) for name in settings["env"]}},
            cwd=_workspace(ctx) or ctx.data_dir,
        )

    @asynccontextmanager
    async def transport(self) -> AsyncIterator[Any]:
        self.forget_trouble()
        reading_end, writing_end = os.pipe()
        self._listener = threading.Thread(target=self._listen, args=(reading_end,), daemon=True)
        self._listener.start()
        with open(writing_end, "w") as errors:  # noqa: ASYNC230
            async with stdio_client(self._parameters, errors) as streams:
                errors.close()  # so that the pipe ends when the server does
                yield streams

    def has_failed(self) -> bool:
        """Whether the process has ended. It is this one's only child, and the SDK does the reaping."""
        if sys.platform != "linux":
            return self._listener is None or not self._listener.is_alive()
        try:
            return os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        except ChildProcessError:
            return True

    def forget_trouble(self) -> None:
        self._said = b""

    def why(self, error: str) -> str:
        if self._listener:
            self._listener.join(_DRAIN_SECONDS)
        said = self._said.decode(errors="replace").strip()
        # Whole lines only: half of a secret would not be masked.
        tail = said if len(said) <= _SHOWN_CHARACTERS else said[-_SHOWN_CHARACTERS:].partition("\n")[2]
        return f"the server gave no answer ({error}).{self.advice('')}" + (f"\nIt last wrote:\n{tail}" if tail else "")

    def advice(self, text: str) -> str:
        return advice(f"{self._said.decode(errors='replace')}\n{text}", self._granted)

    def _listen(self, descriptor: int) -> None:
        with open(descriptor, "rb", buffering=0) as pipe:
            while data := pipe.read(_KEPT_BYTES):
                self._said = (self._said + data)[-_KEPT_BYTES:]
                os.write(2, data)


def _workspace(ctx: Context) -> Path | None:
    try:
        return ctx.workspace
    except PermissionError:
        return None


def _no_processes() -> list[str]:
    """For the starter: the number of the seccomp call, and a filter that allows threads but no new process."""
    import pyseccomp

    rules, refuse = pyseccomp.SyscallFilter(pyseccomp.ALLOW), pyseccomp.ERRNO(errno.EPERM)
    # The worker's own filter already refuses clone3.
    rules.add_rule(refuse, "clone", pyseccomp.Arg(0, pyseccomp.MASKED_EQ, _CLONE_THREAD, 0))
    for name in ("fork", "vfork"):
        if pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name) >= 0:
            rules.add_rule(refuse, name)
    reading_end, writing_end = os.pipe()
    with open(reading_end, "rb") as program:
        with open(writing_end, "wb") as pipe:
            rules.export_bpf(pipe)
        return [str(pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, "seccomp")), program.read().hex()]
