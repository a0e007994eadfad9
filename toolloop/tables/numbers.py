"""Numbers as programs send them and as people write them."""

import math
import re
from collections.abc import Collection
from decimal import Decimal

# Full-width characters, signs and spaces as ASCII. NFKC would also turn 10² into 102.
_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    "−–▲△’\u00a0\u2009\u202f\u3000", "----'    "
)
_PLAIN = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")
_SCIENTIFIC = re.compile(r"\d([.,]\d+)?[Ee][+-]?\d{1,2}", re.ASCII)
# From this size up, Excel exports a number in scientific notation and drops its last digits.
_ROUNDED_FROM = 10**11


class NumericCell(str):
    """A workbook's numeric cell, whose point is a decimal mark whatever the locale."""


def _notation(decimal_mark: str, group_mark: str) -> re.Pattern[str]:
    thousands = rf"[1-9]\d{{0,2}}(?P<gap>[{group_mark} '])\d{{3}}(?:(?P=gap)\d{{3}})*"
    lakhs = r"[1-9]\d?(?:,\d\d)+,\d{3}" if group_mark == "," else "(?!)"
    return re.compile(rf"(?=.?\d)(?P<whole>\d*|{thousands}|{lakhs})(?:[{decimal_mark}](?P<fraction>\d+))?", re.ASCII)


_NOTATIONS = {".": _notation(".", ","), ",": _notation(",", ".")}


def parse_units(value: object) -> int | float:
    """Read a JSON number or a plain number in a string, as an int when it is whole."""
    if isinstance(value, str) and _PLAIN.fullmatch(value.strip()):
        exact = Decimal(value)
        if math.isfinite(exact):
            return int(exact) if exact == int(exact) else float(exact)
    elif isinstance(value, float) and math.isfinite(value):
        return int(value) if value.is_integer() else value
    elif isinstance(value, int) and not isinstance(value, bool):
        return value
    raise ValueError(f"{value!r:.60} is not a number")


def proven_marks(cell: str) -> tuple[str, ...]:
    """The decimal mark, if any, that a cell proves: 1,5 and 1.234.567 prove a comma, 1,234 proves nothing."""
    _, digits = _split_sign(cell)
    marks = tuple(mark for mark, notation in _NOTATIONS.items() if notation.fullmatch(digits))
    return marks if len(marks) == 1 else ()


def parse_cell(cell: str, column_marks: Collection[str], comma_separated: bool) -> int | float:
    """Read a written number. The ValueError's text completes a sentence about the cell."""
    sign, digits = _split_sign(cell)
    if _SCIENTIFIC.fullmatch(digits):
        value = float(sign + digits.replace(",", "."))
        if abs(value) >= _ROUNDED_FROM:
            raise ValueError("may have been rounded. Write all its digits")
        return parse_units(value)
    readings = {
        mark: parse_units(f"{sign}0{re.sub(r'\D', '', match['whole'])}.{match['fraction'] or 0}")
        for mark, notation in _NOTATIONS.items()
        if (match := notation.fullmatch(digits))
    }
    if not readings:
        raise ValueError("is not a number. Write a plain number, such as 1234 or 12.5")
    # Where commas are decimal marks, spreadsheets separate cells with something else.
    marks = {*column_marks, "."} if comma_separated and "," in digits else column_marks
    values = {readings[mark] for mark in marks if mark in readings} or set(readings.values())
    if len(values) > 1:
        fraction, whole = sorted(values, key=abs)
        raise ValueError(f"is ambiguous. Write {whole} if that is meant, or else {fraction:.4f}")
    return values.pop()


def _split_sign(cell: str) -> tuple[str, str]:
    # Shop exports write '-4, to keep a spreadsheet from taking the cell for a formula.
    text = (cell if cell.isascii() else cell.translate(_TO_ASCII)).strip().removeprefix("'")
    if text.startswith(("-", "+")):
        return text[0], text[1:].lstrip()
    # Accounts write a negative as (5) or 5-.
    if text.startswith("(") and text.endswith(")"):
        return "-", text[1:-1]
    return ("-", text[:-1]) if text.endswith("-") else ("", text)
