"""How long a loop waits before it looks, or tries, again."""

import asyncio
from contextlib import suppress

_MOST_DOUBLINGS = 20


async def rest(stirred: asyncio.Event, seconds: float) -> None:
    """Until the event is set or the time is up."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await stirred.wait()


def backoff(retries: int, first: float, longest: float) -> float:
    """`first` doubles with each retry that has already failed."""
    return min(first * 2.0 ** min(retries, _MOST_DOUBLINGS), longest)
