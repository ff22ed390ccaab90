"""The supervisor's handle on the launcher process."""

import asyncio
import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgpack

from pepe.protocol.failures import PluginFailure, Reason
from pepe.protocol.text import one_line
from pepe.sandbox.confinement.landlock import ABI_CAP
from pepe.workers import paths

# A socket's path holds about 100 bytes.
_LONGEST_FOLDER = 60
_WAIT_SECONDS = 10
_START_SECONDS = 60

OnEnd = Callable[[PluginFailure], None]


class Launcher:
    """`obstacle`, once `ready` is done, says why this machine cannot confine workers, or is None."""

    def __init__(self) -> None:
        self.obstacle: str | None = "the launcher has not started"
        self.failure: str | None = None
        self.ready = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._ids = itertools.count(1)
        self._listeners: dict[int, OnEnd] = {}
        self._pids: dict[int, int] = {}
        self._reports = msgpack.Unpacker()
        base = tempfile.gettempdir()
        self.folder = tempfile.mkdtemp(prefix="pepe-", dir=base if len(base.encode()) < _LONGEST_FOLDER else "/tmp")
        # Held open, since a launcher that fails removes the folder before it says why.
        self._errors = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(_WAIT_SECONDS)
        boot = str(Path(__file__).with_name("boot.py"))
        # LD_LIBRARY_PATH because some interpreters cannot find their own libpython without it.
        inherited = {name: os.environ[name] for name in ("TZ", "LD_LIBRARY_PATH", ABI_CAP) if name in os.environ}
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-X", "utf8", boot, str(theirs.fileno()), self.folder, *paths.packages()],
                env={"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8", **inherited},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._errors,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._loop.add_reader(self._socket, self._read_reports)
        self._loop.call_later(_START_SECONDS, self._kill_unless_ready)

    def reserve(self) -> tuple[int, str]:
        """A new worker's id, and the path of its socket."""
        worker = next(self._ids)
        return worker, f"{self.folder}/{worker}"

    def spawn(self, worker: int, order: dict[str, Any], output: int, on_end: OnEnd) -> None:
        """Fork a worker that writes to the descriptor `output`. `on_end` is told once how it ended."""
        self._listeners[worker] = on_end
        self._order({"do": "spawn", "id": worker, **order}, [output])

    def pid_of(self, worker: int) -> int | None:
        """Also the id of its process group. None before the fork and after its end."""
        return self._pids.get(worker)

    def kill(self, worker: int) -> None:
        """SIGKILL the worker and all that it started."""
        if worker in self._listeners:
            self._order({"do": "kill", "id": worker}, [])

    async def close(self) -> None:
        """Returns when the launcher and every worker are gone."""
        self._kill_unless_ready()
        self._hang_up("the supervisor is stopping")
        self._errors.close()
        await asyncio.to_thread(self._finish)

    def _kill_unless_ready(self) -> None:
        if not self.ready.is_set():
            self._process.kill()

    def _finish(self) -> None:
        try:
            self._process.wait(_WAIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _order(self, order: dict[str, Any], descriptors: list[int]) -> None:
        data = msgpack.packb(order)
        try:
            sent = socket.send_fds(self._socket, [data], descriptors) if descriptors else 0
            self._socket.sendall(data[sent:])
        except OSError:
            self._loop.call_soon(self._lost)

    def _read_reports(self) -> None:
        try:
            data = self._socket.recv(65_536)
        except OSError:
            data = b""
        if not data:
            self._lost()
            return
        self._reports.feed(data)
        for report in self._reports:
            if report["event"] == "ready":
                self.obstacle = report["obstacle"]
                self.ready.set()
            elif report["event"] == "started":
                self._pids[report["id"]] = report["pid"]
            elif on_end := self._listeners.pop(report["id"], None):
                self._pids.pop(report["id"], None)
                on_end(_ending(report))

    def _lost(self) -> None:
        said = ""
        with suppress(OSError, ValueError):
            self._errors.seek(0)
            said = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        while self._pids:
            with suppress(OSError):
                os.killpg(self._pids.popitem()[1], signal.SIGKILL)
        self._hang_up(f"the worker launcher ended{f': {one_line(said)}' if said else ''}")

    def _hang_up(self, why: str) -> None:
        if self.failure is None:
            self.failure = why
            self._loop.remove_reader(self._socket)
            self._socket.close()
            self.ready.set()
        while self._listeners:
            self._listeners.popitem()[1](PluginFailure(Reason.UNAVAILABLE, why, at_fault=False))


def _ending(report: dict[str, Any]) -> PluginFailure:
    if report["event"] == "failed":
        return PluginFailure(Reason.UNAVAILABLE, f"its worker could not be forked: {report['error']}", at_fault=False)
    code = report["code"]
    if code >= 0:
        return PluginFailure(Reason.CRASH, f"its worker exited with status {code}")
    name = next((number.name for number in signal.Signals if number == -code), f"signal {-code}")
    return PluginFailure(Reason.CRASH, f"its worker was killed by {name}")
