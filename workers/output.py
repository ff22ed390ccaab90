"""A worker's stdout and stderr: always drained, logged up to a cap, and never part of the protocol."""

import asyncio
import os
from collections.abc import Callable

from pepe.protocol import limits

_KEPT_BYTES = 65_536
_FLUSH_SECONDS = 0.2


class Output:
    """`writing_end` is for the worker; whoever passes it on closes it."""

    def __init__(self, log: Callable[[bytes], None], on_flood: Callable[[], None]) -> None:
        self._log = log
        self._on_flood = on_flood
        self._loop = asyncio.get_running_loop()
        self._reading_end, self.writing_end = os.pipe()
        self._open = True
        self._count = 0
        self._recent = b""
        self._unlogged = b""
        self._timer: asyncio.TimerHandle | None = None
        os.set_blocking(self._reading_end, False)
        self._loop.add_reader(self._reading_end, self._readable)

    def start_over(self) -> None:
        """Each call gets a fresh allowance."""
        self._count = 0
        self._recent = b""

    def close(self) -> str:
        """Returns the last of what was written since `start_over`, which after a crash holds Python's stack."""
        if self._open:
            self._read()
            self._open = False
            self._loop.remove_reader(self._reading_end)
            os.close(self._reading_end)
            self._flush()
        return self._recent.decode(errors="replace")

    def _readable(self) -> None:
        self._read()
        if self._count > limits.WORKER_OUTPUT_BYTES:
            self._on_flood()

    def _read(self) -> None:
        try:
            data = os.read(self._reading_end, _KEPT_BYTES)
        except BlockingIOError:
            return
        if not data:
            self._loop.remove_reader(self._reading_end)
            return
        self._count += len(data)
        self._recent = (self._recent + data)[-8192:]
        self._unlogged = (self._unlogged + data)[-_KEPT_BYTES:]
        self._timer = self._timer or self._loop.call_later(_FLUSH_SECONDS, self._flush)

    def _flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        data, self._unlogged, self._timer = self._unlogged, b"", None
        if data:
            self._log(data)
