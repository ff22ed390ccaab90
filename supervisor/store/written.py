"""The outcome of a queued change, on its way from the writer's thread to whoever waits for it."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from typing import Any

# One for all: it is held for an instant, and making one for each change would cost more than the change.
_GUARD = threading.RLock()


class Written:
    """Await it for the change's result. Cancelling the wait does not stop the change.

    Not a `concurrent.futures.Future`, since each of those wakes the loop by itself, and a commit settles many.
    """

    __slots__ = ("_hurry", "_if_failed", "_waiters", "done", "failure", "result")

    def __init__(self, hurry: Callable[[], None] | None = None) -> None:
        """`hurry` is called when someone begins to wait."""
        self.done = False
        self.failure: Exception | None = None
        self.result: Any = None
        self._hurry = hurry
        self._if_failed: tuple[Callable[[Exception], object], ...] = ()
        self._waiters: list[asyncio.Future[Any]] = []

    def __await__(self) -> Generator[Any, None, Any]:
        return self.future().__await__()

    def future(self) -> "asyncio.Future[Any]":
        """It is never done at once, so callbacks that are added to it run before whoever awaits it goes on."""
        waiter = asyncio.get_running_loop().create_future()
        with _GUARD:
            if waits := not self.done:
                self._waiters.append(waiter)
        if not waits:
            waiter.get_loop().call_soon(_tell, [(self, waiter)])
        elif self._hurry:
            self._hurry()
        return waiter

    def if_failed(self, note: Callable[[Exception], object]) -> None:
        """`note` must be quick. It may run in the writer's thread, and has run before anyone sees this done."""
        with _GUARD:
            if self.failure:
                note(self.failure)
            else:
                self._if_failed += (note,)

    @staticmethod
    def settle(outcomes: Iterable[tuple["Written", Any]], failure: Exception | None = None) -> None:
        """From any thread. Each loop is woken once."""
        waiting = defaultdict(list)
        with _GUARD:
            for written, result in outcomes:
                written.result, written.failure = result, failure
                if failure:
                    for note in written._if_failed:
                        note(failure)
                for waiter in written._waiters:
                    waiting[waiter.get_loop()].append((written, waiter))
                written.done, written._if_failed, written._waiters = True, (), []
        for loop, pairs in waiting.items():
            with suppress(RuntimeError):  # that loop has closed
                loop.call_soon_threadsafe(_tell, pairs)


def _tell(pairs: Iterable[tuple[Written, "asyncio.Future[Any]"]]) -> None:
    for written, waiter in pairs:
        if waiter.done():
            continue
        if written.failure:
            waiter.set_exception(written.failure)
        else:
            waiter.set_result(written.result)
