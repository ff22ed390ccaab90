"""Outside content in a run. Once it is in, it may be steering the model, so pre-approval is suspended."""

from dataclasses import dataclass

from pepe.protocol.events import Emit, Tainted


@dataclass(frozen=True)
class Outside:
    """Where text came from. `spares` is a plugin with no way to the network, whose own tools it does not suspend."""

    source: str
    spares: str | None = None


class Taint:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self.sources: frozenset[Outside] = frozenset()

    def add(self, outside: Outside) -> None:
        if outside not in self.sources:
            self.sources |= {outside}
            self._emit(Tainted(outside.source))
