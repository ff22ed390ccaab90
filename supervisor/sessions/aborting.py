"""The work under way in a session, and stopping it from another task."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from pepe.protocol.errors import PepeError
from pepe.supervisor.sessions.said import Said


class Aborted(PepeError):
    def __init__(self) -> None:
        super().__init__("The turn was aborted.")


@dataclass(eq=False)
class Work:
    """`unsent` is its prompt, until that has entered the conversation. `answered` is about its latest turn."""

    scope: asyncio.Timeout
    takes_queue: bool
    unsent: Said | None
    aborted: bool = False
    answered: bool = False
    over: asyncio.Event = field(default_factory=asyncio.Event)


class Works:
    def __init__(self) -> None:
        self._all: list[Work] = []

    @property
    def running(self) -> bool:
        return any(work.takes_queue for work in self._all)

    @asynccontextmanager
    async def begin(self, unsent: Said | None = None, *, takes_queue: bool = True) -> AsyncIterator[Work]:
        """Raises Aborted. A timeout that `abort` brings forward tells our cancellation from the caller's."""
        work = Work(asyncio.timeout(None), takes_queue, unsent)
        self._all.append(work)
        try:
            async with work.scope:
                yield work
        except TimeoutError:
            if work.scope.expired():
                raise Aborted from None
            raise
        finally:
            self._all.remove(work)
            work.over.set()

    async def abort(self) -> list[Said]:
        """Returns once all has stopped, with the prompts that never entered the conversation."""
        works, ours = list(self._all), [work for work in self._all if not work.aborted]
        for work in ours:
            work.aborted = True
            work.scope.reschedule(0)
        for work in works:
            await work.over.wait()
        return [work.unsent for work in ours if work.unsent]
