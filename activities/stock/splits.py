"""Telling a number that an unquoted comma split, such as 1,234, from two cells."""

import re
from collections import Counter

from activities.stock.headings import fold

SAMPLE_ROWS = 100
THOUSANDS = re.compile(r"(?:^|,)[ '(+-]*\d{1,3},\d{3}(?![^.,)-])")
_DECIMAL_COMMA = re.compile(r"[ '(+-]*\d+,\d\d?[ )-]*")
_NUMBER = re.compile(r"[ '(+$€£¥-]*\d[\d.,]*[ )%-]*")
_FIGURE_HEADING = re.compile(r"units|qty|quantity|price|cost|amount|count\b|stock|order.?(point|level)|数|価|額")
_NOTE_HEADING = re.compile(r"note|comment|remark|memo|description|備考|メモ")


class SplitCheck:
    """A row that omits its last cell hides a split, except that a number then lands in a column of text."""

    def __init__(self, header: list[str], sample: list[list[str]], sku_at: int, units_at: int) -> None:
        self._start = sku_at + 1 if sku_at < units_at else 0
        self._units_at = units_at
        self.text_columns = [
            at
            for at, heading in enumerate(header)
            if at > units_at and at != sku_at and heading.strip() and not _holds_numbers(fold(heading), at, sample)
        ]

    def suspects(self, row: list[str]) -> bool:
        next_at = self._units_at + 1
        for at in self.text_columns:
            if at < len(row) and _NUMBER.fullmatch(row[at]):
                return bool(
                    THOUSANDS.search(",".join(row[self._start : next_at + 1]))
                    or (at == next_at and _DECIMAL_COMMA.fullmatch(f"{row[at - 1]},{row[at]}"))
                )
        return False


def _holds_numbers(heading: str, at: int, sample: list[list[str]]) -> bool:
    if _NOTE_HEADING.search(heading):
        return False
    kinds = Counter(_kind(row, at) for row in sample)
    if _FIGURE_HEADING.search(heading):
        return kinds["number"] + kinds["maybe split"] >= kinds["other"]
    return kinds["number"] > kinds["other"] or kinds["maybe split"] == len(sample) > 1


def _kind(row: list[str], at: int) -> str:
    if at >= len(row):
        return "other"
    if not _NUMBER.fullmatch(row[at]):
        return "other" if row[at].strip() else "empty"
    return "maybe split" if THOUSANDS.search(",".join(row[1 if at > 1 else 0 : at + 1])) else "number"
