"""A slot's latencies as a histogram. The axis is logarithmic, so that a millisecond and the timeout both fit."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pepe.supervisor.slots.status import percentile

_FIRST_MS = 0.1
_BAR = 6
_LABEL_WIDTH = 42
_TICKS = {1: "1 ms", 10: "10 ms", 100: "100 ms", 1000: "1 s", 10_000: "10 s", 60_000: "1 min", 600_000: "10 min"}


@dataclass(frozen=True)
class Bar:
    x: int
    height: float
    calls: int
    from_ms: float
    to_ms: float


@dataclass(frozen=True)
class Plot:
    """`height` is that of the tallest bar. `ticks` are labels by x."""

    width: int
    height: int
    bars: list[Bar]
    ticks: dict[float, str]
    timeout_x: float
    count: int
    median_ms: float | None


def plot(latencies: Sequence[float], timeout_ms: int, width: int, height: int) -> Plot:
    per_decade = (width - _BAR) / math.log10(max([timeout_ms, *latencies]) / _FIRST_MS)

    def x_of(ms: float) -> float:
        return round(math.log10(max(ms, _FIRST_MS) / _FIRST_MS) * per_decade, 1)

    def ms_at(x: int) -> float:
        return _FIRST_MS * math.pow(10, x / per_decade) if x else 0

    counts = Counter(int(x_of(ms) // _BAR) * _BAR for ms in latencies)
    most = max(counts.values(), default=1)
    bars = [Bar(x, round(max(height * n / most, 2), 1), n, ms_at(x), ms_at(x + _BAR)) for x, n in counts.items()]
    timeout_x, ticks = x_of(timeout_ms), dict[float, str]()
    for ms, label in _TICKS.items():
        if max(ticks, default=-math.inf) + _LABEL_WIDTH <= (x := x_of(ms)) <= timeout_x - 1.6 * _LABEL_WIDTH:
            ticks[x] = label
    return Plot(width, height, bars, ticks, timeout_x, len(latencies), percentile(latencies, 0.5))
