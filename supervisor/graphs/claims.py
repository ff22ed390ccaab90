"""A process's hold on a run. Every write is a compare-and-swap, so one who has lost the run can change nothing."""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from pepe.sandbox.tasks import to_the_end
from pepe.supervisor.graphs.records import Delivery, Status, Wait
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.database import StoreError
from pepe.supervisor.store.graph_runs import GraphRuns, RunRow, StepRow

LOOK_SECONDS = 0.2


class Lost(Exception):
    """Someone else has written to the run. It is no PepeError, since it must not pass for a node's failure."""


class Claim:
    """`row` is the run as this process last wrote it."""

    def __init__(self, services: Services, row: RunRow) -> None:
        self.row = row
        self.token = os.urandom(8).hex()
        self.store = GraphRuns(services.database)
        self._services = services
        self._writing = asyncio.Lock()

    @property
    def mine(self) -> dict[str, Any]:
        """The changes that take the run."""
        return {"owner": self._services.presence.id, "claim": self.token}

    async def write(self, changes: dict[str, Any], step: StepRow | None = None) -> None:
        """Raises Lost. A cancellation waits for the write, or `row` could fall behind the store."""

        async def written() -> None:
            async with self._writing:
                stamped = {**changes, "updated_at": time.time()}
                if not await self.store.change(self.row, stamped, step):
                    raise Lost
                self.row = replace(self.row, **stamped, revision=self.row.revision + 1)

        await to_the_end(written())

    async def until_lost(self) -> None:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            taken = self.row.claim == self.token
            with suppress(StoreError):  # the next write meets it too
                row = await asyncio.to_thread(self.store.get, self.row.id)
                if taken and (row is None or row.claim != self.token):
                    return


@contextmanager
def claiming(services: Services, row: RunRow) -> Iterator[Claim]:
    """After the block the run counts as abandoned in this process, even if a full disk kept it from being let go."""
    claim = Claim(services, row)
    services.claims.add(claim.token)
    try:
        yield claim
    finally:
        services.claims.discard(claim.token)


def is_held(services: Services, owner: str | None, token: str | None) -> bool:
    """Whether a live process is at work on it. This blocks."""
    return token in services.claims or bool(
        owner and not services.presence.is_mine(owner) and services.presence.is_here(owner)
    )


def stopping(status: Status, text: str, *, reports: bool, waits_for: Wait | None = None) -> dict[str, Any]:
    """The changes that end a run, or make it wait. A report is owed in the very write that makes it true."""
    owed = {"delivery": Delivery.PENDING, "delivery_error": None} if reports else {"owner": None}
    stop = {"status": status, "text": text, "waits_for": waits_for, "stopped_at": time.time()}
    return {**stop, "acting": None, "attempts": 0, **owed}
