"""Where the marks of a month's plot go. Places are percentages, so that its text keeps its size at any width."""

from collections.abc import Sequence
from dataclasses import dataclass

from pepe.supervisor.usage import money

_STEPS = (10, 12, 16, 20, 30, 40, 50, 60, 80, 100)


@dataclass(frozen=True)
class Day:
    """`parts` has an amount for each series. `running` is the total at its end, and None for a day yet to come."""

    label: str
    parts: Sequence[int]
    running: int | None
    reset: bool = False


@dataclass(frozen=True)
class Scale:
    top: int

    @classmethod
    def over(cls, highest: int) -> "Scale":
        highest = max(highest or money.UNIT, 10)
        power = 10 ** (len(str(highest)) - 2)
        return cls(next(step * power for step in _STEPS if step * power >= highest))

    def y(self, amount: int) -> float:
        return round(100 - 100 * amount / self.top, 3)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [(self.y(at), money.exact(at).removesuffix(".00")) for at in (0, self.top // 2, self.top)]


class Plot:
    def __init__(self, days: Sequence[Day], series: Sequence[str], budget: int | None) -> None:
        self.days, self.series, self.budget = days, series, budget
        self.width = 100 / len(days)
        self.totals = Scale.over(max(budget or 0, *(day.running or 0 for day in days)))
        self.daily = Scale.over(max(sum(day.parts) for day in days))

    def x(self, days: float) -> float:
        return round(days * self.width, 3)

    @property
    def points(self) -> list[tuple[float, float]]:
        """Of the running total, which falls to zero on the day of a reset."""
        points = [(0.0, 100.0)]
        for number, day in enumerate(self.days):
            if day.reset:
                points.append((self.x(number), 100))
            if day.running is not None:
                points.append((self.x(number + 1), self.totals.y(day.running)))
        return points

    def bars(self, day: Day) -> list[tuple[int, float, float]]:
        """The series, top and height of each part of a day's stack."""
        return [
            (series, self.daily.y(sum(day.parts[: series + 1])), round(100 * amount / self.daily.top, 3))
            for series, amount in enumerate(day.parts)
            if amount
        ]
