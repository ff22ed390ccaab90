"""What a supervisor tells whoever monitors it. Only `pepe serve` listens; elsewhere all of this does nothing."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pepe.protocol.events import Emit, Event
from pepe.supervisor.models.meter import Attempt, Meter
from pepe.supervisor.store.health import TallyKey
from pepe.supervisor.usage.accounts import Spender

if TYPE_CHECKING:
    from pepe.supervisor.plugins.requests import Caller
    from pepe.workers.worker import Worker

OK = "ok"


class TurnMonitor:
    def saw(self, event: Event) -> None:
        """Each event, with secrets masked in all but the answer."""

    def ended(self, outcome: str, error: BaseException | None) -> None:
        """Once, with `ok`, `error` or `cancelled`."""


class Monitor:
    def turn_began(self, caller: "Caller") -> TurnMonitor:
        return TurnMonitor()

    def called(self, key: TallyKey, outcome: str, ms: float | None) -> None:
        """A plugin or a slot's builtin. The outcome is `ok`, or a `Reason`."""

    def model_called(self, spender: Spender, attempt: Attempt, outcome: str, seconds: float) -> None:
        """One request, so a retry is another."""

    def worker_changed(self, worker: "Worker") -> None:
        """It has become ready, or has ended."""

    def breaker_changed(self, plugin: str, project_id: str, is_open: bool) -> None:
        """Whichever process opened or closed it."""


@dataclass(frozen=True, slots=True)
class Timed:
    """Every request to a model is made inside a meter's charge, which is thus the one place to time it."""

    meter: Meter
    spender: Spender
    monitor: Monitor

    @asynccontextmanager
    async def charge(self, attempt: Attempt, emit: Emit) -> AsyncIterator[None]:
        async with self.meter.charge(attempt, emit):
            began, outcome = time.perf_counter(), "error"
            try:
                yield
                outcome = OK
            except asyncio.CancelledError:
                outcome = "cancelled"
                raise
            finally:
                self.monitor.model_called(self.spender, attempt, outcome, time.perf_counter() - began)
