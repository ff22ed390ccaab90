import asyncio
from contextlib import AsyncExitStack

import pytest

from pepe.sandbox.shares import Places

pytestmark = pytest.mark.anyio


async def test_a_free_place_goes_to_the_tenant_who_holds_the_fewest_and_a_cancelled_wait_takes_none():
    places, order = Places(2), []

    async def take(tenant):
        async with places.taken(tenant):
            order.append(tenant)

    async with places.taken("greedy"):
        async with places.taken("greedy"):
            waits = [asyncio.create_task(take(tenant)) for tenant in ("greedy", "gone", "given", "modest")]
            await asyncio.sleep(0)
            waits[1].cancel()
        waits[2].cancel()
        await asyncio.wait(waits)
    assert order == ["modest", "greedy"]
    async with asyncio.timeout(30), AsyncExitStack() as stack:
        for _ in range(2):
            await stack.enter_async_context(places.taken("greedy"))
