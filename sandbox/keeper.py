"""The parent of one command on this machine. It ends all that the command started, whoever dies first.

It reads an order from stdin and exits with the command's status. The end of stdin means "stop now", and comes by
itself when the supervisor is killed. Its stdout is the command's output, and its stderr says why it could not start.
It is started for every command, so it imports little.
"""

import marshal
import os
import select
import signal
import sys
import time
from contextlib import suppress

from pepe.sandbox import family
from pepe.sandbox.confinement import kernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from pepe.sandbox.confinement.broker import Broker

_KILLED = 128 + signal.SIGKILL
# Time for the likes of `> >(tee log)` to write their last lines.
_LINGER_SECONDS = 0.1


class Keeper:
    def __init__(self, order: "dict[str, Any]") -> None:
        self._order = order
        self._status: int | None = None
        self._stopped = False
        self._signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda number, frame: None)
        self._events = select.poll()
        self._events.register(0, select.POLLIN)
        self._events.register(self._signals, select.POLLIN)
        self._broker: Broker | None = None
        if order["confinement"]:
            from pepe.sandbox.confinement import broker

            self._broker = broker.Broker(**order["confinement"])
        if sys.platform == "linux":
            kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
        self._child = os.fork() or self._become_command()

    def keep(self) -> int:
        try:
            if self._broker and (listener := self._broker.listen()) is not None:
                self._events.register(listener, select.POLLIN)
            while self._status is None and not self._stopped:
                self._wait(None)
                self._reap()
            if self._status is not None:
                self._linger(_LINGER_SECONDS)
                return self._status
            if self._order["grace"]:
                family.terminate_all(self._child)
                self._linger(self._order["grace"])
            return _KILLED
        finally:
            family.kill_all(self._child)

    def _wait(self, seconds: float | None) -> None:
        for descriptor, events in self._events.poll(None if seconds is None else seconds * 1000):
            if descriptor == self._signals:
                self._stopped |= any(number != signal.SIGCHLD for number in os.read(descriptor, 4096))
            elif descriptor and self._broker and events & select.POLLIN:
                self._broker.answer(descriptor)
            else:
                self._events.unregister(descriptor)
                self._stopped |= descriptor == 0

    def _reap(self) -> bool:
        """Collect the children that have ended, and say whether any is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._child:
                    code = os.waitstatus_to_exitcode(ended[1])
                    self._status = code if code >= 0 else 128 - code
        except ChildProcessError:
            return False
        return True

    def _linger(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._reap() and (left := deadline - time.monotonic()) > 0:
            self._wait(left)

    def _become_command(self) -> "NoReturn":
        argv, env = self._order["argv"], self._order["env"]
        try:
            os.setsid()
            if sys.platform == "linux":
                kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGKILL)
            # Python ignores these, and an ignored signal stays ignored across exec.
            for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGQUIT):
                signal.signal(number, signal.SIG_DFL)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.chdir(self._order["cwd"])
            if self._broker:
                self._broker.confine()
            os.dup2(1, 2)
        except BaseException as error:
            os.write(2, str(error).encode(errors="replace") or b"unknown error")
            os._exit(1)
        _execute(argv, env)


def _execute(argv: list[bytes], env: dict[bytes, bytes]) -> "NoReturn":
    """Become the program, or exit as a shell would. `os.execvpe` imports a module, which confinement forbids."""
    status, reason = 127, "command not found"
    try:
        for folder in [b""] if b"/" in argv[0] else env[b"PATH"].split(b":"):
            try:
                with suppress(FileNotFoundError, NotADirectoryError):
                    os.execve(os.path.join(folder, argv[0]), argv, env)
            except OSError as error:
                if os.path.exists(os.path.join(folder, argv[0])):
                    status, reason = 126, str(error.strerror)
        os.write(2, b"%s: %s\n" % (argv[0], reason.encode()))
    finally:
        os._exit(status)


def main() -> None:
    os._exit(Keeper(marshal.load(sys.stdin.buffer)).keep())
