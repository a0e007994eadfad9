"""Units by SKU, from the rows of a table.

A cell is judged only when its SKU is looked up, so a bad row spoils no other.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

from activities.stock.column import Column
from activities.stock.entries import EXTRA_CELLS, NO_SKU, SPLIT, Entries, Entry
from activities.stock.headings import bad_source, fold
from activities.stock.index import Index
from activities.stock.repeats import check_repeats, exact_sum
from toolloop import ToolError
from toolloop.tables.numbers import parse_cell, parse_units
from toolloop.tables.refusals import some

_MOST_SKU_ROWS = 100_000


class GarbledCell(ToolError):
    """A cell that may be a number in another encoding."""


class Table:
    """One column of figures, by SKU. A workbook's rows have no separator, and a lone sheet needs no name."""

    def __init__(self, sheets: Iterable[tuple[str, Iterable[list[str]]]], column: Column, separator: str = "") -> None:
        self._column = column
        self._comma_separated = separator == ","
        # Each site may write its numbers in its own way.
        self._decimal_marks: dict[str, set[str]] = {}
        self._usual_overhang = 0

        def all_entries() -> Iterator[tuple[str, Entry]]:
            for sheet, rows in sheets:
                entries = Entries(rows, column, separator, sheet)
                yield from entries
                self._decimal_marks[sheet] = entries.decimal_marks
                self._usual_overhang = entries.usual_overhang

        self._index = Index(all_entries(), Entry)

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
        subject, places = f"SKU {sku!r:.100}", some(f"{entry.cell} in row {entry.place}" for entry in entries)
        check_repeats(subject, values, places, self._column)
        return _sum(subject, entries, values) if self._column.repeats == "sum" else values[0]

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
        subject = f"Row {entry.place}: {self._column.name} of SKU {entry.sku!r:.100}"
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
            return parse_cell(cell, self._decimal_marks[entry.sheet], self._comma_separated)
        except ValueError as error:
            kind = ToolError if cell.isascii() else GarbledCell
            raise kind("bad_source", f"{subject}, {cell!r:.60}, {error}.") from None


def _sum(subject: str, entries: list[Entry], values: list[int | float]) -> int | float:
    if len(spellings := _spellings(entries)) > 1:
        raise bad_source(f"{subject} is spelled {some(spellings)}, which may be different SKUs. Spell its rows alike.")
    fewest_total_words = min(entry.total_words for entry in entries)
    figures = list(zip(entries, values, strict=True))
    total = exact_sum(figure for entry, figure in figures if entry.total_words == fewest_total_words)
    for entry, figure in figures:
        if entry.total_words > fewest_total_words and not (entry.total_label and figure == total):
            raise bad_source(f"{subject} may have a subtotal in row {entry.place}. Remove or reword that row.")
    return total


def _spellings(entries: list[Entry]) -> list[str]:
    return list(dict.fromkeys(repr(entry.sku) for entry in entries))
