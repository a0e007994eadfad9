"""Finding the header of a table, and comparing names as people vary them."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import chain, islice, repeat

from activities.stock.column import Column
from toolloop import ToolError
from toolloop.tables.delimited import SEARCH_ROWS
from toolloop.tables.refusals import some

_FIGURE = re.compile(r"\s*-?\d[\d.,]*\s*")


class HeaderSearch:
    """Looks for the columns of SKUs and of units, and remembers the nearest miss for the message."""

    def __init__(self, column: Column) -> None:
        self._wanted = {f"{column.prefix}_SKU_FIELD": column.sku_name, f"{column.prefix}_UNITS_FIELD": column.name}
        self._likeliest: list[str] = []
        # Whether the rows searched may be a table under other headings.
        self.saw_figures = False

    def find(self, rows: Iterator[list[str]]) -> Iterator[list[str]] | None:
        """The rows, with those above the header blank, if the header is among the first of them."""
        for rows_above, row in enumerate(islice(rows, SEARCH_ROWS)):
            filled = [cell for cell in row if cell.strip()]
            if not self._missing(filled):
                return chain(repeat([], rows_above), [row], rows)
            self._likeliest = min(self._likeliest, filled, key=lambda cells: (len(self._missing(cells)), -len(cells)))
            self.saw_figures |= len(filled) > 1 and any(map(_FIGURE.fullmatch, filled))
        return None

    def failure(self, subject: str = "The file") -> ToolError:
        if not self._likeliest:
            return bad_source(f"{subject} is empty.")
        missing, found = self._missing(self._likeliest), some(map(repr, self._likeliest))
        return bad_source(
            f"{subject} has no column named {' or '.join(missing.values())}. Headers found: {found}. "
            f"Set {' and '.join(missing)} to the right header{'s' * (len(missing) > 1)}."
        )

    def _missing(self, row: list[str]) -> dict[str, str]:
        names = set(map(column_name, row))
        return {setting: name for setting, name in self._wanted.items() if column_name(name) not in names}


def fold(text: str) -> str:
    # Shop exports put an apostrophe before a code, to keep a spreadsheet from reading it as a number.
    return unicodedata.normalize("NFKC", text).strip().removeprefix("'").casefold()


def column_name(heading: str) -> str:
    return "".join(filter(str.isalnum, fold(heading))) or fold(heading)


def bad_source(message: str) -> ToolError:
    return ToolError("bad_source", message)
