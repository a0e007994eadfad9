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
_DATE_LIKE = re.compile(r"\d\d?([-/.])\d\d?\1(?:\d\d|\d{4})(?: .*)?")


def iso_dates(cells: Collection[str]) -> dict[str, str] | None:
    """Each cell as ISO text, or None if they are not dates. Raises ValueError if their order is in doubt."""
    readings = []
    for order in (_YEAR_FIRST, _DAY_FIRST, _MONTH_FIRST):
        with suppress(ValueError):
            readings.append({cell: _iso(cell, order) for cell in cells})
    if readings and readings[0] == readings[-1]:
        return readings[0]
    if example := next(filter(_DATE_LIKE.fullmatch, cells), None):
        raise ValueError(f"the order of day, month and year in dates such as {example!r:.40} is ambiguous")
    return None


def _iso(cell: str, order: re.Pattern[str]) -> str:
    if not (match := _YEAR_FIRST.fullmatch(cell) or order.fullmatch(cell)):
        raise ValueError(cell)
    year, month, day, hour, minute, second = (
        int(part or 0) for part in match.group("year", "month", "day", "hour", "minute", "second")
    )
    # A workbook does not tell a date from its midnight.
    return datetime(year, month, day, hour, minute, second).isoformat().removesuffix("T00:00:00")
