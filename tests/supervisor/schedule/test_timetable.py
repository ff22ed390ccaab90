from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pepe.protocol.errors import UsageError
from pepe.supervisor.schedule.timetable import Timetable
from support.scheduling import NOON, at

DAY = 86_400
CHANGES = [
    ("Europe/Berlin", "2025-03-30T01:00Z"),
    ("Europe/Berlin", "2025-10-26T01:00Z"),
    ("America/New_York", "2025-03-09T07:00Z"),
    ("America/New_York", "2025-11-02T06:00Z"),
    ("America/Santiago", "2024-09-08T04:00Z"),  # at midnight
    ("America/Santiago", "2024-04-07T03:00Z"),
    ("Australia/Lord_Howe", "2025-10-04T15:30Z"),  # by half an hour
    ("Australia/Lord_Howe", "2025-04-05T15:00Z"),
    ("Antarctica/Troll", "2025-10-26T01:00Z"),  # by two
]


def by_watching_the_clock(zone, start, end, minutes, hours):
    """A fixed time is due when the clock first reaches or passes it; an interval, whenever the clock shows it."""

    def shows(moment):
        return moment + int(datetime.fromtimestamp(moment, ZoneInfo(zone)).utcoffset().total_seconds())

    def matches(wall):
        fields = ((minutes, wall // 60 % 60), (hours, wall // 3600 % 24))
        return all(value % field == 0 if isinstance(field, int) else value in field for field, value in fields)

    due, furthest = [], shows(start)
    for moment in range(start + 300, end, 300):
        wall = shows(moment)
        interval = isinstance(minutes, int) or isinstance(hours, int)
        if any(map(matches, [wall] if interval else range(furthest + 300, wall + 1, 300))):
            due.append(moment)
        furthest = max(furthest, wall)
    return due


@pytest.mark.slow
@settings(max_examples=250)
@given(
    st.sampled_from(CHANGES),
    st.sampled_from([15, 20]) | st.sets(st.sampled_from([0, 15, 30, 45]), min_size=1, max_size=2),
    st.sampled_from([1, 2]) | st.sets(st.sampled_from([23, 0, 1, 2, 3, 9]), min_size=1, max_size=2),
    st.integers(-4 * 3600, 4 * 3600),
)
def test_due_times_around_a_change_of_the_clock_are_those_of_one_who_watches_it(change, minutes, hours, offset):
    zone, middle = change[0], at(change[1])
    assert len({datetime.fromtimestamp(middle + step, ZoneInfo(zone)).utcoffset() for step in (-1, 0)}) == 2
    fields = (f"*/{field}" if isinstance(field, int) else ",".join(map(str, field)) for field in (minutes, hours))
    table, start, now = Timetable(f"{' '.join(fields)} * * *", zone), middle - DAY // 2, middle + offset + 0.5
    expected = by_watching_the_clock(zone, start, middle + 3 * DAY // 2, minutes, hours)
    assert table.upcoming(start, len(expected)) == expected
    assert table.after(now) == next(due for due in expected if due > now)
    assert table.latest(start, now) == max((due for due in expected if due <= now), default=None)


@pytest.mark.parametrize(
    ("expression", "start", "expected"),
    [
        ("30 2 * * *", "2025-03-29T12:00Z", ["Sun 2025-03-30 03:00 CEST", "Mon 2025-03-31 02:30 CEST"]),
        ("30 2 * * *", "2025-10-25T12:00Z", ["Sun 2025-10-26 02:30 CEST", "Mon 2025-10-27 02:30 CET"]),
        ("30 * * * *", "2025-10-26T00:00Z", ["Sun 2025-10-26 02:30 CEST", "Sun 2025-10-26 02:30 CET"]),
        (" @Weekly", "2025-10-22T00:00Z", ["Sun 2025-10-26 00:00 CEST", "Sun 2025-11-02 00:00 CET"]),
        ("0 0 29 2 *", "2025-01-01T00:00Z", ["Tue 2028-02-29 00:00 CET", "Sun 2032-02-29 00:00 CET"]),
    ],
)
def test_known_times(expression, start, expected):
    table = Timetable.checked(expression, "Europe/Berlin", NOON)
    assert [table.shown(due) for due in table.upcoming(at(start), 2)] == expected


@pytest.mark.parametrize(
    ("expression", "zone", "said"),
    [
        ("", "UTC", "five fields"),
        ("* * * * * *", "UTC", "five fields"),
        ("daily", "UTC", "Did you mean '@daily'"),
        ("60 * * * *", "UTC", "bad minute"),
        ("0 0 30 2 *", "UTC", "bad day-of-month"),
        ("0 0 */31 * 1#2", "UTC", "never due"),
        ("* 2 * 3 sun#2", "America/New_York", "never due"),
        ("0 8 * * *", "Europe/Lisboa", "Europe/Lisbon"),
        ("0 8 * * *", "../etc/passwd", "no time zone"),
        ("0 8 * * *", "", "no time zone"),
    ],
)
def test_a_bad_schedule_is_refused(expression, zone, said):
    with pytest.raises(UsageError, match=said):
        Timetable.checked(expression, zone, NOON)


@given(st.integers(0, 4), st.lists(st.sampled_from([*"*/,-#L015²", "LW", "MON"]), max_size=5))
def test_any_field_is_taken_or_refused(position, pieces):
    fields = ["*"] * 5
    fields[position] = "".join(pieces)
    try:
        table = Timetable.checked(" ".join(fields), "UTC", NOON)
    except UsageError:
        return
    assert table.after(NOON) > NOON
