"""A project's caps for one month, the tiers on the way to them, and what is said of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from pepe.protocol.context import UsageTier
from pepe.protocol.errors import PepeError
from pepe.supervisor.config.view import Config, Connection, Project
from pepe.supervisor.store.caps import Cap, Limits, Refusal
from pepe.supervisor.usage import money, periods

_CRITICAL_AT = 0.95


class CapReached(PepeError):
    """A project may spend no more, or take no more messages. No model has failed, so no other is tried."""

    def __init__(self, cap: Cap, message: str) -> None:
        super().__init__(message)
        self.cap = cap


@dataclass(frozen=True)
class Terms:
    config: Config
    project: Project
    at: int

    @cached_property
    def limits(self) -> Limits:
        entry, month = self.project.entry, periods.month_of(self.at, periods.zone_of(self.config))
        budget = None if entry.budget is None else money.amount_of(entry.budget)
        return Limits(self.project.id, month, budget, entry.message_limit)

    @property
    def has_budget(self) -> bool:
        return self.project.entry.budget is not None

    @property
    def alert_from(self) -> int:
        return money.times(self.limits.budget or 0, self.project.entry.budget_alert_at)

    def tier(self, spent: int) -> UsageTier:
        if (budget := self.limits.budget) is None:
            return "normal"
        if spent >= budget:
            return "dead"
        if spent >= money.times(budget, _CRITICAL_AT):
            return "critical"
        return "low_compute" if spent >= self.alert_from else "normal"

    def refuse(self, refusal: Refusal) -> CapReached:
        name, amount = self.project.name, refusal.amount
        if refusal.cap is Cap.BUDGET:
            said = f"has reached its monthly budget of {self._budget}: it has spent {self._money(amount)}"
            flag, reset = "--budget AMOUNT", "reset-budget"
        else:
            said = f"has reached its monthly limit on customer messages, {self.limits.messages}: it has had {amount}"
            flag, reset = "--message-limit N", "reset-messages"
        renews = periods.label(self.limits.month[1], periods.zone_of(self.config), periods.Granularity.DAY)
        remedy = f"Raise it with `pepe project set {name} {flag}`, run `pepe project {reset} {name}`"
        return CapReached(refusal.cap, f"The project {name} {said}. {remedy}, or wait for {renews}.")

    def alert(self, spent: int) -> str:
        name = self.project.name
        said = f"The project {name} has spent {self._money(spent)} of its monthly budget of {self._budget}"
        return f"{said}, at which its turns stop. See `pepe usage --project {name}`."

    def unpriced(self, connection: Connection) -> Iterator[str]:
        if self.has_budget and (missing := money.missing_prices(connection.entry)):
            flags = " ".join(f"--{key.replace('_', '-')} PRICE" for key in missing)
            yield (
                f"The connection {connection.name} has no {' or '.join(missing)}, so the budget of project "
                f"{self.project.name} misses what it costs. "
                f"Run `pepe model add {connection.name} {flags}`; 0 means free."
            )

    @property
    def _budget(self) -> str:
        return f"{money.exact(self.limits.budget or 0)} {self.config.document.currency}"

    def _money(self, amount: int) -> str:
        return f"{money.rounded(amount)} {self.config.document.currency}"


def after_reset(config: Config, project: Project, cap: Cap, before: int) -> str:
    if cap is Cap.BUDGET:
        what, was = "spend", f"{money.rounded(before)} {config.document.currency}"
    else:
        what, was = "number of customer messages", str(before)
    return f"The {what} of project {project.name} counts from zero again. It was {was}."
