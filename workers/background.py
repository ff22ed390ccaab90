"""The owner of work that nobody waits for."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from pepe.protocol.errors import PepeError

T = TypeVar("T")


class Background:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        # A PepeError comes up again, and is reported, when a call needs what this work was to prepare.
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, PepeError):
            task.get_loop().call_exception_handler({"message": "background work failed", "exception": error})

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
