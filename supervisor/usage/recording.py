"""No request goes to a model unless all that came before it is on record."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from pepe.protocol.events import Emit
from pepe.supervisor.models.meter import Attempt, Meter


@dataclass(frozen=True)
class Checked:
    meter: Meter
    check: Callable[[], Awaitable[None]]

    @asynccontextmanager
    async def charge(self, attempt: Attempt, emit: Emit) -> AsyncIterator[None]:
        await self.check()
        async with self.meter.charge(attempt, emit):
            yield
