"""Times as people and schedules name them."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from toolloop import jsontext

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
# What Azure's timers take. cronsim also knows L, # and Sunday as 7.
_NCRONTAB = re.compile(r"([*,/\d-]+ +){3,4}([*,/\d-]|[A-Z]{3})+ +(?!.*(?<!/)7)([*,/\d-]|[A-Z]{3})+", re.IGNORECASE)


def check_zone(name: str) -> str:
    """Raises ValueError."""
    try:
        return ZoneInfo(name).key
    except (LookupError, ValueError, OSError):
        raise ValueError(f"{jsontext.clip(name, 80)!r} is not an IANA time zone, such as Asia/Tokyo") from None


def local(at: float, zone: str) -> datetime:
    return datetime.fromtimestamp(at, ZoneInfo(zone) if zone else UTC)


def for_the_model(at: float, zone: str) -> str:
    time = local(at, zone)
    return f"The next message was sent on {_WEEKDAYS[time.weekday()]} {time:%Y-%m-%d at %H:%M}, {zone} time."


def iso(at: float) -> str:
    return local(at, "").isoformat(timespec="seconds")


def due_times(schedule: str, start: datetime, *, backwards: bool = False) -> Iterator[datetime]:
    """The times of an NCRONTAB expression, such as `0 0 22 * * *`. Raises ValueError."""
    from cronsim import CronSim, CronSimError

    try:
        if not _NCRONTAB.fullmatch(schedule):
            raise CronSimError("It needs six fields, the first for seconds, with Sunday as 0")
        times = CronSim(schedule, start, reverse=backwards)
    except CronSimError as error:
        raise ValueError(f"{schedule!r} is not an NCRONTAB expression. {error}") from None
    # Given a day of the month and a weekday, NCRONTAB wants both, where Unix cron takes either.
    times.day_and = True
    return times
