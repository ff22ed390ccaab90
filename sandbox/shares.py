"""Sharing out something scarce, so that a tenant who wants it all leaves some for the others."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager


def may_take(held: int, free: int, total: int) -> bool:
    """The last tenth goes only to those who hold less than is left."""
    return free > total // 10 or held < free


class Places:
    """A semaphore under that rule. A place that comes free goes to the waiting tenant who holds the fewest."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._held: Counter[Hashable] = Counter()
        self._waiting: dict[Hashable, dict[asyncio.Future[None], None]] = {}

    @asynccontextmanager
    async def taken(self, tenant: Hashable) -> AsyncIterator[None]:
        given: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(tenant, {})[given] = None
        self._hand_out()
        try:
            await given
            yield
        finally:
            if given.done() and not given.cancelled():
                self._held -= Counter([tenant])
                self._hand_out()
            else:
                self._stop_waiting(tenant, given)

    def _hand_out(self) -> None:
        while self._waiting:
            tenant = min(self._waiting, key=self._held.__getitem__)
            if not may_take(self._held[tenant], self._total - self._held.total(), self._total):
                return
            given = next(iter(self._waiting[tenant]))
            self._stop_waiting(tenant, given)
            if not given.cancelled():
                self._held[tenant] += 1
                given.set_result(None)

    def _stop_waiting(self, tenant: Hashable, given: asyncio.Future[None]) -> None:
        queue = self._waiting.pop(tenant, {})
        queue.pop(given, None)
        if queue:
            self._waiting[tenant] = queue  # at the back, so that equals take turns
