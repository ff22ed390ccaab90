"""How much the server takes on at once. Past a limit it refuses; nothing waits for room."""

import asyncio
import contextvars
from collections import Counter
from collections.abc import Coroutine
from typing import Any, TypeVar

from pepe.supervisor.config.view import Config, Project
from pepe.supervisor.server import threads
from pepe.supervisor.server.monitoring.reports import log_untraced
from pepe.supervisor.server.refusal import Refusal

T = TypeVar("T")


class Shares:
    """Something that tenants share. Its last tenth goes only to those who hold less than is left."""

    def __init__(self) -> None:
        self.held: Counter[str] = Counter()
        self.total = 0

    def has_room(self, tenant: str, amount: int, limit: int) -> bool:
        free = limit - self.total
        return amount <= free and (free - amount >= limit // 10 or self.held[tenant] < free)

    def change(self, tenant: str, amount: int) -> None:
        self.total += amount
        self.held[tenant] += amount
        if not self.held[tenant]:
            del self.held[tenant]


class Turns:
    """It owns the task of every turn, so that a turn can outlive its client and no turn outlives the server."""

    def __init__(self) -> None:
        self.running = Shares()
        """By project id."""
        self.draining = False
        self._tasks: set[asyncio.Task[Any]] = set()

    def check(self, config: Config, project: Project) -> None:
        """Raises Refusal unless the project could start a turn now."""
        limits = config.document.server
        if self.draining:
            raise Refusal(503, "shutting_down", "The server is shutting down. Try again.", retry_after=5)
        if self.running.held[project.id] >= limits.max_turns_per_project:
            said = f"This project has {limits.max_turns_per_project} turns running, which is its limit. Try again."
            raise Refusal(429, "too_many_turns", said, retry_after=1)
        if not self.running.has_room(project.id, 1, limits.max_turns):
            raise Refusal(
                429, "too_many_turns", "The server is running all the turns it can. Try again.", retry_after=1
            )

    def start(self, config: Config, project: Project, turn: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Raises Refusal. The caller may cancel the task, and need not await it: a turn's error is in the log."""
        try:
            self.check(config, project)
        except Refusal:
            turn.close()
            raise
        return self.adopt(project, turn)

    def adopt(self, project: Project, turn: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """For work that was claimed in the store after a `check`, and so must not be refused."""

        def ended(task: "asyncio.Task[T]") -> None:
            self._tasks.discard(task)
            self.running.change(project.id, -1)
            if not task.cancelled() and (error := task.exception()):
                log_untraced(error, project)

        self.running.change(project.id, 1)
        context = contextvars.copy_context()
        context.run(threads.tenant.set, project.id)
        self._tasks.add(task := asyncio.create_task(turn, context=context))
        task.add_done_callback(ended)
        return task

    async def finished(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    def cancel(self) -> int:
        """Returns how many were still running."""
        return sum(task.cancel() for task in self._tasks)
