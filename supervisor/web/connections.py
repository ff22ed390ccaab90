"""Connections kept alive between requests. Importing this module imports httpx."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx

from pepe.supervisor.web.addresses import Address, is_public, system_resolver
from pepe.supervisor.web.client import GuardedTransport

_KEPT = 32

_Key = tuple[str, str, bytes, bool]


class Connections:
    """A pool for each owner and origin, so that no connection serves another owner, or a name it was not made for."""

    def __init__(self) -> None:
        self._pools: dict[_Key, GuardedTransport] = {}
        self._users: Counter[_Key] = Counter()

    @asynccontextmanager
    async def to(self, url: httpx.URL, *, owner: str, private: bool) -> AsyncIterator[httpx.AsyncBaseTransport]:
        """A transport for this URL's origin only. Without `private` it reaches only public addresses."""
        key = owner, url.scheme, url.netloc, private
        allows = _any_address if private else is_public
        # Put back at the end, the pools stand in the order of their last use.
        pool = self._pools.pop(key, None) or GuardedTransport(None, allows, system_resolver, one_origin=True)
        self._pools[key] = pool
        self._users[key] += 1
        try:
            idle = [each for each in self._pools if not self._users[each]]
            for oldest in [self._pools.pop(each) for each in idle[:-_KEPT]]:
                await oldest.aclose()
            yield pool
        finally:
            self._users -= Counter([key])

    async def close(self) -> None:
        while self._pools:
            await self._pools.popitem()[1].aclose()


def _any_address(address: Address) -> bool:
    return True
