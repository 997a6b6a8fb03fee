"""Times as the store keeps them, and as people give them."""

import re
import time
from datetime import UTC, date, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from harnesslog.store.errors import InvalidQuery

SECOND = 10**6
QUARTER = 900 * SECOND
HOUR = 3600 * SECOND
DAY = 24 * HOUR
# Later times are indexed as this one, early in the year 9999, which every timezone can still express.
END_OF_TIME = 2_932_600 * DAY

Moment = datetime | date | str
Zone = tzinfo | str | None

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {"s": SECOND, "m": 60 * SECOND, "min": 60 * SECOND, "h": HOUR, "d": DAY, "w": 7 * DAY}


def now() -> int:
    return time.time_ns() // 1000


def to_micros(moment: datetime) -> int:
    return min(max((moment - _EPOCH) // timedelta(microseconds=1), 0), END_OF_TIME)


def from_micros(micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=micros)


def find_zone(zone: Zone) -> tzinfo | None:
    """None stands for this machine's zone, as it does for `astimezone`."""
    if not isinstance(zone, str):
        return zone
    if zone.upper() == "UTC":
        return UTC
    try:
        return ZoneInfo(zone)
    except (LookupError, ValueError, OSError):
        advice = "give a name such as Europe/Paris or UTC"
        if not available_timezones():
            advice = "this machine has no timezone database, so run pip install tzdata"
        raise InvalidQuery(f"unknown timezone {zone!r}: {advice}") from None


def bound(moment: Moment, zone: Zone, *, end: bool = False) -> int:
    """One end of a range. A date covers its whole day, and an age such as `7d` counts back from now."""
    zone = find_zone(zone)
    try:
        if isinstance(moment, str):
            if age := re.fullmatch(r"(\d{1,12})(min|[smhdw])", moment):
                return max(now() - int(age[1]) * _UNITS[age[2]], 0)
            moment = date.fromisoformat(moment) if len(moment) <= 10 else datetime.fromisoformat(moment)
    except ValueError:
        raise InvalidQuery(f"{moment!r} is not a date (2026-03-01), a time (2026-03-01T09:30) or an age (7d)") from None
    if not 1969 <= moment.year < 9999:
        return 0 if moment.year < 1969 else END_OF_TIME + 1
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day) + timedelta(days=end)
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=zone) if zone else moment.astimezone()
    return to_micros(moment)


def offsets(zone: tzinfo | None, first: int, last: int) -> list[tuple[int, int]]:
    """The zone's offsets from UTC between two times, each with the time until which it holds."""

    def offset(micros: int) -> int:
        return (from_micros(micros).astimezone(zone).utcoffset() or timedelta()) // timedelta(microseconds=1)

    spans = []
    at, current = first - first % SECOND, offset(first)
    # The cap keeps one run with a wild date from costing thousands of years of steps.
    while at < min(last, now() + 3650 * DAY):
        step = DAY
        if offset(at + step) != current:
            for step in (HOUR, 60 * SECOND, SECOND):
                while offset(at + step) == current:
                    at += step
            spans.append((at + step, current))
            current = offset(at + step)
        at += step
    return [*spans, (END_OF_TIME + 1, current)]
