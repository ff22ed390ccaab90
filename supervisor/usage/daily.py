"""A month's sums day by day, for a reader who keeps coming back."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache

from pepe.supervisor.store.caps import Span
from pepe.supervisor.store.ledger import Column, Ledger, Selection, Sums
from pepe.supervisor.usage.reports import Key

_KEPT_DAYS = 512


class DailySums:
    """The ledger only grows, so a day is summed again only when its index counts more rows."""

    def __init__(self) -> None:
        self._summed = lru_cache(_KEPT_DAYS)(_summed)

    def of(self, ledger: Ledger, selection: Selection, day: Span, by: tuple[Column, ...]) -> Mapping[Key, Sums]:
        rows = ledger.count(selection, *day)
        return self._summed(ledger, selection, day, by, rows) if rows else {}


def merged(days: Iterable[Mapping[Key, Sums]]) -> dict[Key, Sums]:
    parts: dict[Key, list[Sums]] = defaultdict(list)
    for day in days:
        for key, sums in day.items():
            parts[key].append(sums)
    return {key: Sums.total(found) for key, found in parts.items()}


def _summed(ledger: Ledger, selection: Selection, day: Span, by: tuple[Column, ...], rows: int) -> dict[Key, Sums]:
    return dict(ledger.sums(selection, *day, by))
