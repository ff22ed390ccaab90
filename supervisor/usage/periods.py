"""The calendar in the configured timezone. A moment is whole microseconds since 1970."""

import re
import time
from datetime import UTC, datetime, timedelta, tzinfo
from enum import StrEnum
from itertools import pairwise

from pepe.protocol.errors import UsageError
from pepe.supervisor.config.view import Config
from pepe.supervisor.store.caps import Span

SECOND = 1_000_000


class Granularity(StrEnum):
    HOUR = "hour"
    DAY = "day"
    WEEK = "week"
    MONTH = "month"
    YEAR = "year"


_LABELS = {
    Granularity.HOUR: "%Y-%m-%d %H:00%z",  # the offset tells apart the hour that comes twice
    Granularity.DAY: "%Y-%m-%d",
    Granularity.WEEK: "%G-W%V",
    Granularity.MONTH: "%Y-%m",
    Granularity.YEAR: "%Y",
}


def now() -> int:
    return time.time_ns() // 1000


def zone_of(config: Config) -> tzinfo:
    if config.document.timezone is None:
        return UTC
    from zoneinfo import ZoneInfo

    return ZoneInfo(config.document.timezone)


def local(at: int, zone: tzinfo) -> datetime:
    return datetime.fromtimestamp(at // SECOND, zone)


def label(at: int, zone: tzinfo, granularity: Granularity) -> str:
    return local(at, zone).strftime(_LABELS[granularity])


def start_of(at: int, zone: tzinfo, granularity: Granularity) -> int:
    """When the period that holds this moment began. A week begins on Monday."""
    hour = local(at, zone).replace(minute=0, second=0)
    day = hour.replace(hour=0, fold=0)
    starts = {
        Granularity.HOUR: hour,
        Granularity.DAY: day,
        Granularity.WEEK: day - timedelta(days=day.weekday()),
        Granularity.MONTH: day.replace(day=1),
        Granularity.YEAR: day.replace(month=1, day=1),
    }
    # Where clocks jump by half an hour, the top of the hour may never have been.
    return min(_moment(starts[granularity]), at)


def month_of(at: int, zone: tzinfo) -> Span:
    moment = local(at, zone)
    return _month(moment.year, moment.month, zone)


def month_named(text: str, zone: tzinfo) -> Span:
    if not (found := re.fullmatch(r"(2[0-9]{3})-(0?[1-9]|1[0-2])", text.strip())):
        raise UsageError(f"{text!r} is not a month. Write its year and number, as in 2026-03.")
    return _month(int(found[1]), int(found[2]), zone)


def days_of(month: Span, zone: tzinfo) -> list[Span]:
    first, last = local(month[0], zone), local(month[1] - 1, zone)
    starts = [_moment(datetime(first.year, first.month, day, tzinfo=zone)) for day in range(1, last.day + 1)]
    return list(pairwise([*starts, month[1]]))


def _month(year: int, month: int, zone: tzinfo) -> Span:
    following = datetime(year + month // 12, month % 12 + 1, 1, tzinfo=zone)
    return _moment(datetime(year, month, 1, tzinfo=zone)), _moment(following)


def _moment(when: datetime) -> int:
    return int(when.timestamp()) * SECOND
