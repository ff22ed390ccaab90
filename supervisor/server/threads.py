"""The threads behind `asyncio.to_thread`. Every turn needs one, so no project may hold them all."""

import threading
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
_Job = tuple[Future[Any], Callable[[], Any]]

TOTAL = 16
PER_TENANT = 4

tenant: ContextVar[str | None] = ContextVar("tenant", default=None)
"""Whose work the current task does: a project's id, or None for the server's own."""


class Threads(ThreadPoolExecutor):
    """A tenant's further jobs wait in a queue of its own, and then join the common one at its back."""

    def __init__(self) -> None:
        super().__init__(TOTAL, "pepe-thread")
        self._lock = threading.Lock()
        self._admitted: Counter[str | None] = Counter()
        self._waiting: dict[str | None, deque[_Job]] = {}
        # All start now, so that a limit on tasks is met at the start, and not in the middle of a turn.
        everyone = threading.Barrier(TOTAL)
        try:
            for _ in range(TOTAL):
                super().submit(everyone.wait)
        except RuntimeError:
            everyone.abort()
            raise

    def submit(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        owner, result = tenant.get(), Future[T]()
        job = result, partial(work, *args, **kwargs)
        with self._lock:
            if self._admitted[owner] < PER_TENANT:
                super().submit(self._run, owner, job)
                self._admitted[owner] += 1
            else:
                self._waiting.setdefault(owner, deque()).append(job)
        return result

    def _run(self, owner: str | None, job: _Job | None) -> None:
        while job:
            _settle(*job)
            if job := self._next(owner):
                try:
                    super().submit(self._run, owner, job)
                except RuntimeError:
                    continue  # shutting down: this thread finishes what was promised
                return

    def _next(self, owner: str | None) -> _Job | None:
        with self._lock:
            if queue := self._waiting.get(owner):
                if len(queue) == 1:
                    del self._waiting[owner]
                return queue.popleft()
            self._admitted[owner] -= 1
            if not self._admitted[owner]:
                del self._admitted[owner]
            return None


def _settle(result: Future[T], work: Callable[[], T]) -> None:
    if result.set_running_or_notify_cancel():
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)
            del result, work  # the traceback holds this frame, which would make a cycle of them
