"""Units by SKU, from the rows of a table.

A cell is judged only when its SKU is looked up, so a bad row spoils no other.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, islice, repeat

from activities.stock.entries import EXTRA_CELLS, NO_SKU, SPLIT, Entries, Entry
from activities.stock.headings import HeaderSearch, bad_source, fold
from activities.stock.index import Index
from toolloop import ToolError
from toolloop.tables.delimited import SEARCH_ROWS
from toolloop.tables.numbers import parse_cell, parse_units
from toolloop.tables.refusals import some

_MOST_SKU_ROWS = 100_000


@dataclass(frozen=True)
class Column:
    name: str
    repeats_setting: str
    # "sum", "same", or "" to refuse a SKU that is on several rows.
    repeats: str = ""


class GarbledCell(ToolError):
    """A cell that may be a number in another encoding."""


class Table:
    """One column of figures, by SKU. A workbook's rows have no separator."""

    def __init__(self, rows: Iterable[list[str]], column: Column, separator: str = "") -> None:
        self._column = column
        self._comma_separated = separator == ","
        entries = Entries(rows, column.name, separator, find_subtotals=column.repeats == "sum")
        self._index = Index(entries, Entry)
        self._decimal_marks = entries.decimal_marks
        self._usual_overhang = entries.usual_overhang

    def __bool__(self) -> bool:
        return self._index.size > 0

    def __len__(self) -> int:
        """The count of SKUs, which takes a pass over every row."""
        return sum(len({entry.sku for entry in slot}) for slot in self._index.slots())

    def units(self, sku: str) -> int | float:
        entries = self._find(sku)
        values = [self._value(entry) for entry in entries]
        if len(entries) == 1:
            return values[0]
        name, setting = self._column.name, self._column.repeats_setting
        subject, places = f"SKU {sku!r:.100}", some(f"{entry.cell} in row {entry.row}" for entry in entries)
        if not self._column.repeats:
            raise bad_source(
                f"{subject} is on several rows: {places}. Set {setting} to sum to add them, "
                "or to same if each row gives the whole figure."
            )
        if self._column.repeats == "sum":
            return _sum(subject, entries, values)
        if len(set(values)) > 1:
            raise bad_source(f"{subject} has different {name}: {places}. Keep one row, or set {setting} to sum.")
        return values[0]

    def _find(self, sku: str) -> list[Entry]:
        folded = fold(sku)
        matches = (entry for entry in self._index.candidates(folded) if fold(entry.sku) == folded)
        entries = list(islice(matches, _MOST_SKU_ROWS + 1))[::-1]
        if len(entries) > _MOST_SKU_ROWS:
            raise bad_source(f"SKU {sku!r:.100} is on more than {_MOST_SKU_ROWS:,} rows. Export its total.")
        spellings = _spellings(entries)
        if len(spellings) > 1 and self._column.repeats == "same":
            entries = [entry for entry in entries if entry.sku == sku]
        if not entries:
            hint = f" Give one of these exactly: {some(spellings)}." if spellings else ""
            raise ToolError("unknown_sku", f"SKU {sku!r:.100} is not in the file.{hint}")
        return entries

    def _value(self, entry: Entry) -> int | float:
        cell = entry.cell
        subject = f"Row {entry.row}: {self._column.name} of SKU {entry.sku!r:.100}"
        if entry.doubt == NO_SKU:
            raise bad_source(f"{subject} may go on in this row, which has {cell!r:.60} but no SKU. Fill in its SKU.")
        if entry.doubt == EXTRA_CELLS or entry.overhang > self._usual_overhang:
            raise bad_source(
                f"{subject} may not be {cell!r:.60}, as the row has more cells than the header. "
                'Name every column, and quote a value that holds the separator, such as "1,234".'
            )
        if entry.doubt == SPLIT:
            raise bad_source(
                f"{subject}, {cell!r:.60}, is ambiguous: a comma may have split a number in this row. "
                'Quote such a number, as in "1,234". If the row is right, save the file as xlsx or with semicolons.'
            )
        if not cell:
            raise bad_source(f"{subject} is empty. Write 0 if there are none.")
        try:
            if entry.numeric:
                return parse_units(float(cell))
            return parse_cell(cell, self._decimal_marks, self._comma_separated)
        except ValueError as error:
            kind = ToolError if cell.isascii() else GarbledCell
            raise kind("bad_source", f"{subject}, {cell!r:.60}, {error}.") from None


def find_table(rows: Iterator[list[str]], search: HeaderSearch, column: Column, separator: str = "") -> Table | None:
    """The table in `rows`, if its header is among the first of them."""
    for rows_above, row in enumerate(islice(rows, SEARCH_ROWS)):
        if search.matches(row):
            return Table(chain(repeat([], rows_above), [row], rows), column, separator)
    return None


def _sum(subject: str, entries: list[Entry], values: list[int | float]) -> int | float:
    if len(spellings := _spellings(entries)) > 1:
        raise bad_source(f"{subject} is spelled {some(spellings)}, which may be different SKUs. Spell its rows alike.")
    fewest_total_words = min(entry.total_words for entry in entries)
    # Fractions of the written digits, because floats make 0.1 + 0.2 more than 0.3.
    figures = [(entry, Fraction(str(value))) for entry, value in zip(entries, values, strict=True)]
    total = sum(figure for entry, figure in figures if entry.total_words == fewest_total_words)
    for entry, figure in figures:
        if entry.total_words > fewest_total_words and not (entry.total_label and figure == total):
            raise bad_source(f"{subject} may have a subtotal in row {entry.row}. Remove or reword that row.")
    return int(total) if total.denominator == 1 else float(total)


def _spellings(entries: list[Entry]) -> list[str]:
    return list(dict.fromkeys(repr(entry.sku) for entry in entries))
