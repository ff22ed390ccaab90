"""Amounts of money, as whole billionths of the currency, and what tokens cost."""

from decimal import Decimal
from functools import lru_cache

from pepe.supervisor.config.schema import ModelEntry
from pepe.supervisor.models.meter import Tokens
from pepe.supervisor.store.caps import LARGEST_AMOUNT

UNIT = 10**9
_PRICED_TOKENS = 10**6


def times(amount: int, factor: float, per: int = 1) -> int:
    """Exact for the factor as it was written, and rounded up, so that nothing with a price is free."""
    numerator, denominator = _ratio(factor)
    return -(-amount * numerator // (denominator * per))


@lru_cache(maxsize=256)
def _ratio(factor: float) -> tuple[int, int]:
    return Decimal(repr(factor)).as_integer_ratio()


def amount_of(value: float) -> int:
    return times(UNIT, value)


def missing_prices(entry: ModelEntry) -> list[str]:
    return [key for key in ("input_price", "output_price") if getattr(entry, key) is None]


def cached_price(entry: ModelEntry) -> float | None:
    return entry.input_price if entry.cached_input_price is None else entry.cached_input_price


def costs(entry: ModelEntry, tokens: Tokens, markup: float) -> tuple[int, int]:
    """At the list price, and billable."""
    parts = (
        (tokens.input - tokens.cached, entry.input_price),
        (tokens.cached, cached_price(entry)),
        (tokens.output, entry.output_price),
    )
    listed = sum(times(count * UNIT, price, _PRICED_TOKENS) for count, price in parts if price)
    return min(listed, LARGEST_AMOUNT), min(times(listed, markup), LARGEST_AMOUNT)


def exact(amount: int) -> str:
    """With two decimals, and as many more as it has."""
    whole, rest = divmod(amount, UNIT)
    return f"{whole}.{f'{rest:09}'.rstrip('0'):0<2}"


def rounded(amount: int) -> str:
    """To read at a glance: four decimals, or all of them where those would show nothing."""
    step = UNIT // 10_000
    return exact(amount if amount < step else (amount + step // 2) // step * step)


def price(value: float | None) -> str:
    return "-" if value is None else exact(amount_of(value))
