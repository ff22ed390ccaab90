"""Lines on their way to a descriptor that may be slow, full or closed. Whoever adds one never waits."""

import os
import select
import threading
from collections.abc import Callable

BACKLOG_BYTES = 4 * 1024 * 1024
_LAST_WORDS_SECONDS = 2


class LogWriter:
    """`lost` words the line that tells how many were dropped, once the descriptor takes lines again."""

    def __init__(self, descriptor: int, lost: Callable[[int], bytes]) -> None:
        self.dropped = 0
        self._descriptor = descriptor
        self._lost = lost
        self._told = 0
        self._lines: list[bytes] = []
        self._bytes = 0
        self._closing = self._mid_line = False
        self._changed = threading.Condition()
        # A daemon, since a write to a pipe that nobody reads cannot be interrupted.
        self._thread = threading.Thread(target=self._run, name="pepe-log", daemon=True)
        self._thread.start()

    def add(self, line: bytes) -> None:
        with self._changed:
            if self._bytes + len(line) > BACKLOG_BYTES:
                self.dropped += 1
                return
            self._lines.append(line)
            self._bytes += len(line)
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join(_LAST_WORDS_SECONDS)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines or self._closing)
                lines, self._lines = self._lines, []
            if not lines:
                return
            left = self._write(data := b"".join(lines))
            with self._changed:
                self._bytes -= len(data)
                self.dropped += left.count(b"\n")
                untold = self.dropped - self._told
            if untold and not left and not self._write(self._lost(untold)):
                self._told += untold

    def _write(self, data: bytes) -> bytes:
        """Returns what was not taken."""
        # A line that a full disk cut short must not spoil the next.
        if self._mid_line and self._send(b"\n"):
            return data
        return self._send(data)

    def _send(self, data: bytes) -> bytes:
        while data:
            try:
                written = os.write(self._descriptor, data)
            except BlockingIOError:
                select.select([], [self._descriptor], [])
                continue
            except OSError:
                break
            self._mid_line, data = not data[:written].endswith(b"\n"), data[written:]
        return data
