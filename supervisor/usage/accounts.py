"""Each project's account: what it has spent, and whether it may spend more."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from pepe.protocol.context import UsageTier
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.view import Agent, Config, Project
from pepe.supervisor.models.meter import Meter
from pepe.supervisor.store.caps import Cap, Total
from pepe.supervisor.store.database import Database
from pepe.supervisor.store.ledger import Ledger, Selection, Sums
from pepe.supervisor.store.traces import Traces
from pepe.supervisor.usage import periods
from pepe.supervisor.usage.books import Books
from pepe.supervisor.usage.meter import ProjectMeter, Purpose
from pepe.supervisor.usage.recording import Checked
from pepe.supervisor.usage.terms import CapReached, Terms

__all__ = ["Accounts", "CapReached", "Purpose", "Spender", "Standing"]


@dataclass(frozen=True)
class Spender:
    """On whose account a model call is made, and what for."""

    config: Config
    agent: Agent
    purpose: Purpose
    run_id: str
    source: str
    session_key: str | None


@dataclass(frozen=True)
class Standing:
    """What counts toward a project's caps this month."""

    terms: Terms
    spent: Total
    messages: Total

    @property
    def tier(self) -> UsageTier:
        return self.terms.tier(self.spent.amount)


class Accounts:
    """`watched` adds a monitor's part to each meter."""

    def __init__(
        self, database: Database, file: ConfigFile, traces: Traces, watched: Callable[[Meter, Spender], Meter]
    ) -> None:
        self._traces = traces
        self._watched = watched
        self.ledger = Ledger(database)
        self._books = Books(database, file)
        self._records = self._books.records

    async def admit(self, config: Config, agent: Agent, *, from_customer: bool, run_id: str = "") -> None:
        """Before a turn starts. Raises CapReached if a cap has been reached; otherwise counts a customer's message."""
        terms = Terms(config, agent.project, periods.now())
        counted = from_customer and not agent.entry.exempt_message_limit
        if terms.has_budget:
            await self._books.catch_up()
        elif not counted:
            return
        # Counted without a limit too, for one that is set later in the month.
        written = self._records.admit(terms.limits, run_id if counted else None)
        if (terms.has_budget or terms.limits.messages is not None) and (refusal := await written):
            raise terms.refuse(refusal)

    def take_back(self, run_id: str) -> None:
        """After a turn has failed. Its message no longer counts, unless a model has worked on it."""
        self._records.uncount(run_id, Purpose.TURN)

    def tier(self, config: Config, project: Project) -> UsageTier:
        terms = Terms(config, config.find_project(project.id) or project, periods.now())
        return terms.tier(self._records.total(Cap.BUDGET, terms.limits).amount) if terms.has_budget else "normal"

    def meter(self, spender: Spender) -> Meter:
        """It raises StoreError while the run's trace, or an earlier call's ledger row, cannot be written."""

        async def check() -> None:
            await self._traces.stored(spender.run_id)
            await self._books.catch_up()

        agent = spender.agent
        meter = ProjectMeter(
            self._books, agent.project, agent, spender.purpose, spender.run_id, spender.source, spender.session_key
        )
        return self._watched(Checked(meter, check), spender)

    def standing(self, config: Config, project: Project) -> Standing:
        terms = Terms(config, project, periods.now())
        return Standing(terms, *(self._records.total(cap, terms.limits) for cap in (Cap.BUDGET, Cap.MESSAGES)))

    def counted(self, terms: Terms, cap: Cap, of_month: int | None = None) -> Total:
        """Toward one cap, in the month of these terms. `of_month` is its whole amount, if that is known."""
        return self._records.total(cap, terms.limits, of_month)

    async def of_session(self, agent_id: str, key: str) -> Sums:
        """All its calls, on whatever branch."""
        await self._books.posted()
        return await asyncio.to_thread(self.ledger.of_session, agent_id, key)

    async def of_month(self, config: Config, project: Project) -> Sums:
        await self._books.posted()
        month = periods.month_of(periods.now(), periods.zone_of(config))
        found = await asyncio.to_thread(list, self.ledger.sums(Selection(project.id), *month, ["project_id"]))
        return sum((sums for _, sums in found), Sums())

    async def reset(self, config: Config, project: Project, cap: Cap) -> int:
        """Count toward this cap from now on, and keep the ledger. Returns what no longer counts."""
        return int(await self._records.reset(cap, Terms(config, project, periods.now()).limits))

    async def close(self) -> None:
        """Raises StoreError if a call could not be recorded."""
        await self._books.close()
