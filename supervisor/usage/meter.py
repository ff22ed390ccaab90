"""Charging a request to a project: hold its likely cost before it, and record its real cost after."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from enum import StrEnum

from pepe.protocol.events import Emit, Notice
from pepe.protocol.text import well_formed
from pepe.supervisor.config.view import Agent, Project
from pepe.supervisor.models.meter import Attempt
from pepe.supervisor.store.caps import Cap, Hold, Posting
from pepe.supervisor.store.ledger import Entry
from pepe.supervisor.store.written import Written
from pepe.supervisor.usage import money, periods
from pepe.supervisor.usage.books import Books
from pepe.supervisor.usage.terms import Terms


class Purpose(StrEnum):
    TURN = "turn"
    TRIAGE = "triage"
    SUMMARY = "summary"
    JUDGE = "judge"
    PLUGIN = "plugin"
    TEST = "test"


@dataclass(frozen=True)
class ProjectMeter:
    """Implements `pepe.supervisor.models.meter.Meter`. Without a budget it never waits for the database."""

    books: Books
    project: Project
    agent: Agent | None
    purpose: Purpose
    run_id: str
    source: str
    session_key: str | None = None

    @asynccontextmanager
    async def charge(self, attempt: Attempt, emit: Emit) -> AsyncIterator[None]:
        terms, hold = self.books.terms(self.project), None
        if terms.has_budget:
            _, likely = money.costs(attempt.connection.entry, attempt.likely, terms.project.entry.markup)
            hold = Hold(os.urandom(8).hex(), self.project.id, likely)
            await self._reserve(terms, attempt, hold, emit)
        cancelled = False
        try:
            with self.books.renewing(hold):
                yield
        except (asyncio.CancelledError, GeneratorExit):
            cancelled = True
            raise
        finally:
            if hold or attempt.used:
                written = self.books.post(self._posting(terms, attempt), hold)
                if hold and not cancelled:
                    await self._confirm(written, emit)

    async def _reserve(self, terms: Terms, attempt: Attempt, hold: Hold, emit: Emit) -> None:
        waiting = f"Calls under way may use up the budget of project {terms.project.name}. Waiting for them to end."
        for warning in terms.unpriced(attempt.connection):
            if self.books.reminders.take(warning):
                emit(Notice(warning))
        try:
            await self.books.reserve(self.project, hold, lambda: emit(Notice(waiting)))
        except asyncio.CancelledError:
            self.books.post(hold=hold)  # it may be on its way to the store
            raise

    async def _confirm(self, written: Written, emit: Emit) -> None:
        await written
        terms, records = self.books.terms(self.project), self.books.records
        if not terms.has_budget:
            return
        total, threshold = records.total(Cap.BUDGET, terms.limits), terms.alert_from
        due = total.amount >= threshold and total.alerted != threshold
        if due and await records.claim_alert(terms.limits, threshold):
            emit(Notice(terms.alert(total.amount)))

    def _posting(self, terms: Terms, attempt: Attempt) -> Posting | None:
        if (used := attempt.used) is None:
            return None
        model, (_, own, name) = attempt.connection.entry, attempt.connection.name.rpartition("/")
        listed, billable = money.costs(model, used, terms.project.entry.markup)
        entry = Entry(
            id=os.urandom(8).hex(),
            at=periods.now(),
            project_id=self.project.id,
            agent_id=self.agent.id if self.agent else None,
            connection=f"{self.project.id}/{name}" if own else name,
            model=well_formed(model.model),
            purpose=self.purpose,
            run_id=self.run_id,
            source=well_formed(self.source),
            session_key=self.session_key and well_formed(self.session_key),
            input_tokens=used.input,
            cached_tokens=used.cached,
            output_tokens=used.output,
            estimated=used.estimated,
            priced=not money.missing_prices(model),
            list_cost=listed,
            billable_cost=billable,
        )
        return Posting(entry, terms.project.name, self.agent.name if self.agent else None)
