"""Dates as people write them."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime

_TIME = r"(?:[ T](?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d))?)?"
_YEAR_FIRST = re.compile(r"(?P<year>\d{4})[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)日?" + _TIME)
_DAY_FIRST = re.compile(r"(?P<day>\d\d?)[-/.](?P<month>\d\d?)[-/.](?P<year>\d{4})" + _TIME)
# Nobody writes the month first with points.
_MONTH_FIRST = re.compile(r"(?P<month>\d\d?)[-/](?P<day>\d\d?)[-/](?P<year>\d{4})" + _TIME)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAME = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_UNAMBIGUOUS = (
    _YEAR_FIRST,
    re.compile(rf"(?P<day>\d\d?)[- ]{_MONTH_NAME}[- ](?P<year>\d{{4}}){_TIME}", re.IGNORECASE | re.ASCII),
    re.compile(rf"{_MONTH_NAME} (?P<day>\d\d?),? (?P<year>\d{{4}}){_TIME}", re.IGNORECASE | re.ASCII),
)
_DATE_HEADING = re.compile(r"date|datum|day|due|time|(?:_|\b)(?:at|on)$|日|期", re.IGNORECASE)
_DATE_LIKE = re.compile(r"\d\d?([-/.])\d\d?\1(?:\d\d|\d{4})(?: .*)?")


def iso_dates(cells: Collection[str]) -> dict[str, str] | None:
    """Each cell as ISO text, or None if they are not dates. Raises ValueError if their order is in doubt."""
    readings = []
    for order in (_DAY_FIRST, _MONTH_FIRST):
        with suppress(ValueError):
            readings.append({cell: _iso(cell, order) for cell in cells})
    if readings and readings[0] == readings[-1]:
        return readings[0]
    if example := next(filter(_DATE_LIKE.fullmatch, cells), None):
        raise ValueError(f"the order of day, month and year in dates such as {example!r:.40} is ambiguous")
    return None


def are_day_counts(heading: str, column: Collection[object]) -> bool:
    """Whether a column looks like dates, from 1982 to 2064, that have lost their format."""
    numbers = [cell for cell in column if isinstance(cell, int | float)] if _DATE_HEADING.search(heading) else []
    return bool(numbers) and min(numbers) > 30_000 and max(numbers) < 60_000


def _iso(cell: str, order: re.Pattern[str]) -> str:
    if not (match := next(filter(None, (form.fullmatch(cell) for form in (*_UNAMBIGUOUS, order))), None)):
        raise ValueError(cell)
    year, day, hour, minute, second = (
        int(part or 0) for part in match.group("year", "day", "hour", "minute", "second")
    )
    month = int(match["month"]) if match["month"].isdigit() else _MONTHS.index(match["month"].lower()) + 1
    # A workbook does not tell a date from its midnight.
    return datetime(year, month, day, hour, minute, second).isoformat().removesuffix("T00:00:00")
