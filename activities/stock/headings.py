"""Finding the header of a table, and comparing names as people vary them."""

import unicodedata

from toolloop import ToolError
from toolloop.tables.refusals import some


class HeaderSearch:
    """Looks for `sku` and one more column, and remembers the nearest miss for the message."""

    def __init__(self, column: str) -> None:
        self._column = column
        self._likeliest: list[str] = []

    def matches(self, row: list[str]) -> bool:
        filled = [cell for cell in row if cell.strip()]
        self._likeliest = min(self._likeliest, filled, key=lambda cells: (len(self._missing(cells)), -len(cells)))
        return not self._missing(filled)

    def failure(self) -> ToolError:
        if not self._likeliest:
            return bad_source("The file is empty.")
        missing, found = " or ".join(self._missing(self._likeliest)), some(map(repr, self._likeliest))
        return bad_source(f"The file has no column named {missing}. Headers found: {found}.")

    def _missing(self, row: list[str]) -> list[str]:
        names = set(map(column_name, row))
        return [name for name in ("sku", self._column) if column_name(name) not in names]


def fold(text: str) -> str:
    # Shop exports put an apostrophe before a code, to keep a spreadsheet from reading it as a number.
    return unicodedata.normalize("NFKC", text).strip().removeprefix("'").casefold()


def column_name(heading: str) -> str:
    return "".join(filter(str.isalnum, fold(heading)))


def bad_source(message: str) -> ToolError:
    return ToolError("bad_source", message)
