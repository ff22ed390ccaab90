"""Taking turns to write a session: in line within this process, and under its lock among processes."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext

from pepe.supervisor.config.home import Home
from pepe.supervisor.sessions import branches, lock
from pepe.supervisor.sessions.journal import Journal
from pepe.supervisor.sessions.upgrade import upgrade


class Writer:
    """`home` is None for a session that no other process can open, which needs no lock."""

    def __init__(self, journal: Journal, home: Home | None) -> None:
        self._journal = journal
        self._home = home
        self._session = journal.record.session
        self._in_line = asyncio.Lock()
        self._writing = False

    @property
    def elsewhere(self) -> bool:
        """Whether another process is writing."""
        return self._home is not None and not self._writing and lock.is_held(self._home, self._session)

    async def refresh(self) -> None:
        if not self._in_line.locked():
            async with self._in_line:
                await self._journal.refresh()

    @asynccontextmanager
    async def turn(self, waiting: Callable[[], None] | None) -> AsyncIterator[None]:
        """With `waiting` this waits for a turn elsewhere. Without, it raises Busy."""
        journal = self._journal
        async with self._in_line, self._locked(waiting):
            await journal.refresh()
            try:
                upgrade(journal)
                journal.close_calls()
                if journal.state.ended:
                    branches.start_afresh(journal)
                yield
            finally:
                journal.save_state()
                # The lock must outlast the writes, or the next holder would not see them.
                await journal.flushed_anyway()
            await journal.stored()

    @asynccontextmanager
    async def _locked(self, waiting: Callable[[], None] | None) -> AsyncIterator[None]:
        async with lock.held(self._home, self._session, waiting) if self._home else nullcontext():
            self._writing = True
            try:
                yield
            finally:
                self._writing = False
