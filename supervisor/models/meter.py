"""What a model call reports to whoever pays for it."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from pepe.protocol.events import Emit
from pepe.supervisor.config.view import Connection


@dataclass(frozen=True)
class Tokens:
    """`cached` is the part of `input` that the provider had in its cache."""

    input: int
    output: int
    cached: int = 0
    estimated: bool = True


@dataclass
class Attempt:
    """One request. `delivered` is true while the provider has all of it, and has not turned it down."""

    connection: Connection
    likely: Tokens
    delivered: bool = False
    used: Tokens | None = None

    def mark_delivered(self, delivered: bool) -> None:
        self.delivered = delivered


class Meter(Protocol):
    def charge(self, attempt: Attempt, emit: Emit) -> AbstractAsyncContextManager[None]:
        """Surrounds the request, and may refuse it. However it ends, `attempt.used` is then what may be billed."""
