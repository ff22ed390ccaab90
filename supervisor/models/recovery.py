"""What each kind of fault leads to: another try, the next connection, a rest, or the end."""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass

from pepe.supervisor.config.view import Connection
from pepe.supervisor.models.faults import Fault, Kind

RESTING = "it failed a moment ago"
_LONGEST_REST_SECONDS = 300


@dataclass(frozen=True)
class Remedy:
    """`waits` applies only where there is no next connection. `asks_again` applies anywhere, and at once."""

    fails_over: bool = False
    waits: bool = False
    asks_again: bool = False
    rest_seconds: float = 0


REMEDIES = {
    Kind.OUTAGE: Remedy(fails_over=True, waits=True, rest_seconds=10),
    Kind.RATE_LIMIT: Remedy(fails_over=True, waits=True, rest_seconds=30),
    Kind.NO_CREDIT: Remedy(fails_over=True, rest_seconds=_LONGEST_REST_SECONDS),
    Kind.RUNAWAY: Remedy(fails_over=True, rest_seconds=10),
    Kind.MISTAKE: Remedy(fails_over=True, asks_again=True),
    Kind.OVERFLOW: Remedy(),
    Kind.REFUSED: Remedy(),
}


@dataclass(frozen=True)
class Patience:
    retries: int = 3
    first_wait_seconds: float = 0.5
    longest_wait_seconds: float = 60

    def wait(self, fault: Fault, retried: int, *, last: bool) -> float | None:
        """The seconds until the same connection is asked again, or None if it is not."""
        remedy = REMEDIES[fault.kind]
        if retried >= self.retries or not (remedy.asks_again or (remedy.waits and last)):
            return None
        if remedy.asks_again:
            return 0
        if fault.retry_after is None:
            return self.first_wait_seconds * 2.0**retried * random.uniform(0.75, 1.25)
        return fault.retry_after if fault.retry_after <= self.longest_wait_seconds else None


class Rests:
    """Connections that failed a moment ago. They go to the end of a chain, and are never left out of it."""

    def __init__(self) -> None:
        self._until: dict[str, float] = {}

    def begin(self, connection: Connection, fault: Fault) -> None:
        if usual := REMEDIES[fault.kind].rest_seconds:
            asked = min(fault.retry_after or 0, _LONGEST_REST_SECONDS)
            self._until[connection.name] = time.monotonic() + (asked or usual)

    def end(self, connection: Connection) -> None:
        self._until.pop(connection.name, None)

    def order(self, chain: Sequence[Connection]) -> list[Connection]:
        now = time.monotonic()
        return sorted(chain, key=lambda connection: self._until.get(connection.name, 0) > now)
