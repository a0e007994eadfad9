"""Rows that sum up others, and would be counted twice."""

import math
import re
from collections.abc import Sequence

from toolloop.tables.refusals import some

TOTAL_WORD = re.compile(
    r"\b(?:(?:sub)?totals?|sum|\w*summe|gesamt\w*|計|all (?:sites|locations|stores|warehouses))\b|[合小総集]計"
)
_LABEL_CHARS = 40


def total_notes(rows: Sequence[Sequence[object]]) -> list[str]:
    notes = []
    # A product's name may hold the word, but its row has no gaps.
    labelled = [
        at for at, row in enumerate(rows[:-1]) if any(map(_says_total if None in row else _is_total_label, row))
    ]
    if labelled:
        notes.append(
            f"These rows may be subtotals, counting from 0: {some(map(str, labelled), 10)}. Check before adding."
        )
    if len(rows) > 1 and (any(map(_says_total, rows[-1])) or _sums_the_rest(rows)):
        notes.append("The last row looks like a total. If it is one, leave it out of sums and counts.")
    elif len(rows) > 1 and len(rows[-1]) > 1 and _is_remark(rows[-1]) and not _is_remark(rows[0]):
        notes.append("The last row has only one cell, so it may be a footnote and not data.")
    return notes


def _says_total(cell: object) -> bool:
    return isinstance(cell, str) and len(cell) < _LABEL_CHARS and bool(TOTAL_WORD.search(cell.casefold()))


def _is_total_label(cell: object) -> bool:
    return isinstance(cell, str) and bool(TOTAL_WORD.fullmatch(cell.casefold().rstrip(":")))


def _sums_the_rest(rows: Sequence[Sequence[object]]) -> bool:
    """Whether the last row has a gap, as a total without a label has, and the sum of some column."""
    return None in rows[-1] and any(
        math.isclose(last, sum(cell for row in rows[:-1] if isinstance(cell := row[at], int | float)))
        for at, last in enumerate(rows[-1])
        if isinstance(last, int | float) and last
    )


def _is_remark(row: Sequence[object]) -> bool:
    return row.count(None) == len(row) - 1
