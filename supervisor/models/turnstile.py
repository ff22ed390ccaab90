"""Keeping the event loop's rounds short while many turns want the processor."""

import asyncio
from collections import deque


class Turnstile:
    """Lets one through in each round of the loop, in order.

    Without it, turns fall into step and each round does a part of every one's work. A webhook or a health check, which
    needs a few rounds, then waits for all of that a few times over.
    """

    def __init__(self) -> None:
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._turning = False

    async def pass_through(self) -> None:
        if self._turning:
            self._waiting.append(turn := asyncio.get_running_loop().create_future())
            await turn
        else:
            self._turning = True
            asyncio.get_running_loop().call_soon(self._turn)

    def _turn(self) -> None:
        while self._waiting:
            if not (turn := self._waiting.popleft()).done():
                turn.set_result(None)
                turn.get_loop().call_soon(self._turn)
                return
        self._turning = False
