"""One process's writes to the ledger, and its holds on budgets."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.view import Project
from pepe.supervisor.models.reminders import Reminders
from pepe.supervisor.store.caps import LEASE_SECONDS, CapRecords, Hold, Posting, Refusal
from pepe.supervisor.store.database import Database, StoreError
from pepe.supervisor.store.written import Written
from pepe.supervisor.usage import periods
from pepe.supervisor.usage.terms import Terms

_RENEW_SECONDS = LEASE_SECONDS / 4
_POLL_SECONDS = 0.05


class Books:
    def __init__(self, database: Database, file: ConfigFile) -> None:
        self.records = CapRecords(database, lambda: periods.now())
        self.reminders = Reminders()
        self._file = file
        self._unwritten: deque[Posting] = deque()
        self._last: Written | None = None
        self._queues: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def terms(self, project: Project) -> Terms:
        """As the config has them now, and not as a turn found them. A removed project keeps those that it had."""
        config = self._file.current()
        found = config.find_project(project.id)
        return Terms(config, found if found and found.id == project.id else project, periods.now())

    def post(self, posting: Posting | None = None, hold: Hold | None = None) -> Written:
        """Never waits, so no cancellation can come between. Rows that could not be written before go along."""
        postings = [self._unwritten.popleft() for _ in range(len(self._unwritten))] + ([posting] if posting else [])
        self._last = written = self.records.settle(postings, hold)
        written.if_failed(lambda _: self._unwritten.extend(postings))
        return written

    async def catch_up(self) -> None:
        """Raises StoreError while a row cannot be written, since the spend on record is then too low."""
        if self._unwritten:
            await self.post()

    async def reserve(self, project: Project, hold: Hold, on_wait: Callable[[], None]) -> None:
        """Raises CapReached. Waits while calls under way hold all that is left, as they may well cost less."""
        queue = self._queues[project.id]
        if not (hold.amount and queue.locked()) and await self._try(project, hold):
            return
        on_wait()
        # Only the first in line asks. It has to keep asking, for nothing tells of another process's settling.
        async with queue:
            while not await self._try(project, hold):  # noqa: ASYNC110
                await asyncio.sleep(_POLL_SECONDS)

    @contextmanager
    def renewing(self, hold: Hold | None) -> Iterator[None]:
        """A hold lapses unless it is renewed, which frees those of a process that was killed."""
        if hold is None or not hold.amount:
            yield
            return
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def renew() -> None:
            nonlocal timer
            self.records.renew(hold)
            timer = loop.call_later(_RENEW_SECONDS, renew)

        timer = loop.call_later(_RENEW_SECONDS, renew)
        try:
            yield
        finally:
            timer.cancel()

    async def posted(self) -> None:
        """Wait until the store has dealt with all that was posted."""
        if self._last:
            with suppress(StoreError):
                await self._last

    async def close(self) -> None:
        await self.posted()
        missing = len(self._unwritten)
        try:
            await self.catch_up()
        except StoreError as error:
            raise StoreError(f"{error} The usage ledger lacks {missing} of this run's model calls.") from error

    async def _try(self, project: Project, hold: Hold) -> bool:
        terms = self.terms(project)
        if not terms.has_budget:
            return True
        await self.catch_up()
        outcome: Refusal | bool = await self.records.reserve(terms.limits, hold)
        if isinstance(outcome, Refusal):
            raise terms.refuse(outcome)
        return outcome
