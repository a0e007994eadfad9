"""The values of a column, which changes type only as a whole."""

import re
from collections.abc import Mapping

from toolloop.tables.dates import are_day_counts, iso_dates
from toolloop.tables.numbers import NumericCell, parse_cell, parse_units, proven_marks

type Value = str | int | float | bool | None

# A leading zero or apostrophe, more digits than a spreadsheet keeps, a telephone number, or a code such as 12E3.
_CODE = re.compile(r"[-+']?[0０]\d.*|'\d+|-?\d{16,}|\+\d[\d ]{8,}|\d+[Ee]\d+")
_AMOUNT = re.compile(r"[-+(▲]?(?:[$€£¥￥\\]|[A-Z]{3} )? ?-?\d[\d.,' \u00a0\u202f]*(?:[%％$€£円個]| [A-Za-z]{1,3})?\)?")
_NUMBER_CHARS = 100
_TRUTHS = {"true": True, "false": False}


def column_values(name: str, cells: list[str], comma_separated: bool, notes: list[str]) -> list[Value]:
    # A workbook's numbers need no reading, and must not be mistaken for text with the same digits.
    written = list(dict.fromkeys(cell for cell in cells if cell and type(cell) is not NumericCell))
    has_numbers = NumericCell in map(type, cells)
    try:
        values = None if has_numbers else _truths(written) or iso_dates(written)
        values = values or _numbers(written, cells, comma_separated)
    except ValueError as doubt:
        notes.append(f"Column {name!r:.60} is left as text: {doubt}.")
        values = None
    if values is None:
        return [str(cell) or None for cell in cells]
    column = [parse_units(float(cell)) if type(cell) is NumericCell else values.get(cell) for cell in cells]
    if are_day_counts(name, column):
        notes.append(f"Column {name!r:.60} may hold dates as a spreadsheet counts them: days since 1899-12-30.")
    return column


def _truths(written: list[str]) -> Mapping[str, Value] | None:
    if all(cell.lower() in _TRUTHS for cell in written):
        return {cell: _TRUTHS[cell.lower()] for cell in written}
    return None


def _numbers(written: list[str], cells: list[str], comma_separated: bool) -> Mapping[str, Value] | None:
    """None for a column of words or codes. Raises ValueError for one that a reader would expect to be numbers."""
    if any(map(_CODE.fullmatch, written)):
        return None
    marks = {
        mark for cell in written if not cell.isdigit() and len(cell) < _NUMBER_CHARS for mark in proven_marks(cell)
    }
    values = {}
    for cell in written:
        try:
            if len(cell) >= _NUMBER_CHARS:
                raise ValueError("is not a number")
            values[cell] = int(cell) if cell.isdecimal() else parse_cell(cell, marks, comma_separated)
        except ValueError as error:
            if _has_amounts(cells) or len(values) > len(written) // 2:
                cause = str(error).partition(". ")[0]
                raise ValueError(f"{cell!r:.60} {cause}") from None
            return None
    return values


def _has_amounts(cells: list[str]) -> bool:
    filled = list(filter(None, cells))
    return 2 * sum(bool(_AMOUNT.fullmatch(cell)) for cell in filled if len(cell) < _NUMBER_CHARS) >= len(filled)
