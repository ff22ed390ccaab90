"""A bounded buffer between a turn and its client, so that a slow reader neither holds up the turn nor fills memory."""

import asyncio
from collections.abc import Callable

from pepe.protocol.limits import MIB

MOST_BEHIND = 4 * MIB
_PER_PIECE = 56


class Outlet:
    """One task takes what others put. Past the bound all that waits is dropped, and `on_overrun` is called, once."""

    def __init__(self, on_overrun: Callable[[], object] = lambda: None, most: int | None = None) -> None:
        self.closed = False
        self.overrun = False
        self._on_overrun = on_overrun
        self._most = most or MOST_BEHIND
        self._pieces: list[str] = []
        self._size = self._largest = 0
        self._waiter: asyncio.Future[None] | None = None

    def put(self, piece: str) -> None:
        """Never waits or raises. The largest piece does not count: one long answer says nothing of its reader."""
        if self.closed:
            return
        self._pieces.append(piece)
        self._size += len(piece) + _PER_PIECE
        self._largest = max(self._largest, len(piece))
        if self._size - self._largest > self._most:
            self.overrun = True
            self.discard()
            self._on_overrun()
        self._wake()

    def close(self) -> None:
        """Nothing more is put. What waits can still be taken."""
        self.closed = True
        self._wake()

    def discard(self) -> None:
        """For a client that has gone."""
        self._pieces = []
        self.close()

    async def take(self, seconds: float | None = None) -> list[str] | None:
        """All that waits, oldest first. Empty if nothing came in `seconds`, and None once it is closed and empty."""
        if not (self._pieces or self.closed):
            loop = asyncio.get_running_loop()
            self._waiter = loop.create_future()
            timer = None if seconds is None else loop.call_later(seconds, self._wake)
            try:
                await self._waiter
            finally:
                self._waiter = None
                if timer:
                    timer.cancel()
        pieces, self._pieces, self._size, self._largest = self._pieces, [], 0, 0
        return None if self.closed and not pieces else pieces

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
