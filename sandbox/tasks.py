"""Work that must not be left half done."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")


async def to_the_end(work: Awaitable[T]) -> T:
    """Await work that has its own deadline. A cancellation takes effect once the work is over."""
    task = asyncio.ensure_future(work)
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled from None if task.cancelled() else task.exception()
    return task.result()


async def in_thread(work: Callable[[], T]) -> T:
    """A thread cannot be stopped, so clean-up after a cancellation has to wait for it."""
    return await to_the_end(asyncio.to_thread(work))
