"""When a cron expression is due in a time zone. Moments are seconds since 1970, so they only ever grow.

cronsim is given wall-clock times alone. With a zone it can answer with a moment that has passed, and it steps over
due times where the clock changes by half an hour.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from pepe.protocol.errors import UsageError, suggest
from pepe.protocol.text import one_line
from pepe.supervisor.config.values import checked_timezone

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FORM = 'Write five fields: minute, hour, day of month, month and day of week. "0 8 * * 1" is Mondays at 08:00.'
_CHARACTERS = 400
_HORIZON_YEARS = 50
_DAY = 86_400


@dataclass(frozen=True)
class Timetable:
    expression: str
    timezone: str

    @classmethod
    def checked(cls, expression: str, timezone: str, now: float) -> "Timetable":
        try:
            checked_timezone(timezone)
        except ValueError as error:
            mark = "?" if "Did you mean" in str(error) else "."
            raise UsageError(f"There is no time zone {one_line(timezone, 80)!r}: {error}{mark}") from None
        fields = _SHORTHANDS.get(expression.strip().lower(), expression).split()
        made, said = cls(" ".join(fields), timezone), repr(one_line(expression, 80))
        if len(made.expression) > _CHARACTERS:
            raise UsageError(f"A schedule can have {_CHARACTERS} characters at most.")
        if len(fields) != 5:
            near = suggest(expression, _SHORTHANDS) or suggest(f"@{expression}", _SHORTHANDS)
            raise UsageError(f"{said} is no schedule.{near} {_FORM}")
        try:
            first = made.after(now)
        except (CronSimError, AssertionError) as error:  # it asserts on a step after `5L`
            raise UsageError(f"{said} is no schedule: {str(error).lower() or 'bad day-of-week'}. {_FORM}") from None
        if first is None:
            raise UsageError(f"{said} is never due in {timezone}: no date has that time. {_FORM}")
        return made

    def after(self, moment: float) -> int | None:
        """The first due time that is later."""
        if (zone := self._zone()) is None:
            raise UsageError(f"This machine does not know the time zone {self.timezone}. Install tzdata.")
        # If the clock is about to go back, times that it has shown come again.
        start = min(_wall(moment, zone), _wall(moment + _DAY, zone) - timedelta(days=1))
        found: list[int] = []
        for wall in CronSim(self.expression, start):
            moments = self._moments(wall, zone)
            found += [due for due in moments if due > moment]
            if (moments and moments[0] > moment) or wall.year > start.year + _HORIZON_YEARS:
                break
        return min(found, default=None)

    def upcoming(self, moment: float, count: int) -> list[int]:
        found: list[int] = []
        while len(found) < count and (due := self.after(found[-1] if found else moment)) is not None:
            found.append(due)
        return found

    def latest(self, since: float, until: float) -> int | None:
        """The last due time after `since` and up to `until`, found by halving."""
        found, low, high = None, since, until
        probe = low
        while low < high:
            if (due := self.after(probe)) is not None and due <= high:
                found = low = due
            else:
                high = probe
            probe = low if high - low <= 60 else (low + high) / 2
        return found

    def shown(self, moment: float) -> str:
        return f"{self.local(moment):%a %Y-%m-%d %H:%M %Z}"

    def local(self, moment: float) -> datetime:
        return datetime.fromtimestamp(moment, self._zone() or UTC)

    def _zone(self) -> ZoneInfo | None:
        """None for a home that has moved to a machine with fewer zones."""
        try:
            return ZoneInfo(self.timezone)
        except ZoneInfoNotFoundError:
            return None

    def _moments(self, wall: datetime, zone: ZoneInfo) -> list[int]:
        """As in Debian's cron: a fixed time is due once whatever the clock does, and an interval whenever it shows."""
        real = _real(wall, zone)
        if any(field.startswith("*") for field in self.expression.split()[:2]):
            return real
        while not real:
            real = _real(wall := wall + timedelta(minutes=1), zone)
        return real[:1]


def _wall(moment: float, zone: ZoneInfo) -> datetime:
    return datetime.fromtimestamp(moment, zone).replace(tzinfo=None, fold=0)


def _real(wall: datetime, zone: ZoneInfo) -> list[int]:
    """The moments at which the clock shows this: none in a skipped hour, and two in a repeated one."""
    moments = {int(wall.replace(tzinfo=zone, fold=fold).timestamp()) for fold in (0, 1)}
    return sorted(moment for moment in moments if _wall(moment, zone) == wall)
