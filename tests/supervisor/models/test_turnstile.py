import asyncio

import pytest

from pepe.supervisor.models.turnstile import Turnstile

pytestmark = pytest.mark.anyio


async def test_one_passes_in_each_round_in_order_and_one_who_leaves_holds_up_nobody():
    turnstile, passed = Turnstile(), []

    async def go(who):
        await turnstile.pass_through()
        passed.append(who)

    tasks = [asyncio.create_task(go(who)) for who in range(5)]
    await asyncio.sleep(0)
    tasks[2].cancel()
    counts = [len(passed)]
    while len(passed) < 4:
        await asyncio.sleep(0)
        counts.append(len(passed))
    await go("later")
    assert passed == [0, 1, 3, 4, "later"]
    assert set(counts) == {1, 2, 3, 4}
