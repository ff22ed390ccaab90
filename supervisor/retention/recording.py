"""No request goes to a model unless all that came before it is on record."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from pepe.protocol.events import Emit
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.models.meter import Attempt, Meter
from pepe.supervisor.store.database import Database
from pepe.supervisor.store.traces import Traces
from pepe.supervisor.usage.accounts import Accounts, Spender


@dataclass(frozen=True)
class _Checked:
    meter: Meter
    check: Callable[[], Awaitable[None]]

    @asynccontextmanager
    async def charge(self, attempt: Attempt, emit: Emit) -> AsyncIterator[None]:
        await self.check()
        async with self.meter.charge(attempt, emit):
            yield


class RecordedAccounts(Accounts):
    """Its meters raise StoreError while the run's trace, or an earlier call's ledger row, cannot be written."""

    def __init__(self, database: Database, file: ConfigFile, traces: Traces) -> None:
        super().__init__(database, file)
        self._traces = traces

    def meter(self, spender: Spender) -> Meter:
        async def check() -> None:
            await self._traces.stored(spender.run_id)
            await self._books.catch_up()

        return _Checked(super().meter(spender), check)
