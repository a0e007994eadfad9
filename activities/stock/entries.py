"""The rows of a table that give a figure for a SKU, with what casts doubt on each."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice, takewhile
from typing import NamedTuple

import msgspec

from activities.stock import splits
from activities.stock.column import Column
from activities.stock.headings import bad_source, column_name, fold
from toolloop.tables.numbers import NumericCell, proven_marks
from toolloop.tables.totals import TOTAL_WORD

_TOTALS = {"total", "totals", "subtotal", "grand total", "sum", "summe", "gesamt", "合計", "小計", "総計", "計"}
_DIFFERENT_HEADERS = 100
_NUMBER_CHARS = 100

EXTRA_CELLS, SPLIT, NO_SKU = range(1, 4)


class Entry(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    sku: str
    row: int
    cell: str
    numeric: bool = False
    # The count of cells past the header.
    overhang: int = 0
    # 0, EXTRA_CELLS, SPLIT or NO_SKU.
    doubt: int = 0
    # How often the row says "total" or the like. A product's name may, so only a SKU's other rows tell a subtotal.
    total_words: int = 0
    # Whether a cell says only "total" or the like.
    total_label: bool = False
    sheet: str = ""

    @property
    def place(self) -> str:
        return f"{self.row} of sheet {self.sheet!r}" if self.sheet else str(self.row)


class _Layout(NamedTuple):
    sku_at: int
    units_at: int
    width: int
    named_width: int
    split_check: splits.SplitCheck | None


class Entries:
    """Iterates once over folded SKUs and their entries. The attributes describe the whole column after that."""

    def __init__(self, rows: Iterable[list[str]], column: Column, separator: str, sheet: str) -> None:
        self._rows: Iterator[tuple[int, list[str]]] = enumerate(rows, 1)
        self._column = column
        self._headings = {column_name(column.sku_name), column_name(column.name)}
        self._sheet = sheet
        self._separator = separator
        self._find_subtotals = column.repeats == "sum"
        self._layouts: dict[tuple[str, ...], _Layout] = {}
        self._overhangs: Counter[int] = Counter()
        self.decimal_marks: set[str] = set()

    @property
    def usual_overhang(self) -> int:
        """How many cells most rows have past the header: some programs end all other rows with a separator."""
        return max(0, max(sorted(self._overhangs), key=self._overhangs.__getitem__, default=0))

    def __iter__(self) -> Iterator[tuple[str, Entry]]:
        marks_of = lru_cache(maxsize=16_384)(proven_marks)
        sku_heading, heading_ends_in_digit = fold(self._column.sku_name), self._column.name[-1].isdigit()
        header = next(((number, row) for number, row in self._rows if self._is_header(row)), None)
        while header:
            layout = self._layout(*header)
            header = None
            sku_at, units_at, width, named_width, split_check = layout
            sku_above, other_table, even_rows = "", False, 0
            for number, row in self._rows:
                length = len(row)
                sku = row[sku_at].strip() if sku_at < length else ""
                cell = row[units_at] if units_at < length else ""
                if other_table or heading_ends_in_digit or not cell[-1:].isdigit():
                    # A later header may order its columns differently, or begin a table of something else.
                    if self._is_header(row):
                        header = number, row
                        break
                    if other_table := other_table or bool(cell and fold(sku) == sku_heading):
                        continue
                if not sku:
                    if sku_above and _continues(row, cell, layout):
                        yield fold(sku_above), Entry(sku_above, number, cell.strip(), doubt=NO_SKU, sheet=self._sheet)
                    sku_above = ""
                    continue
                folded = fold(sku)
                if folded.rstrip(":") in _TOTALS or not folded.strip("-=_*`"):  # A total, or a line drawn in text.
                    sku_above = ""
                    continue
                sku_above = sku
                overhang = doubt = 0
                if length == named_width == width or not self._separator:
                    even_rows += 1
                else:
                    overhang, doubt = length - width, self._judge_width(row, layout)
                if split_check and not doubt and split_check.suspects(row):
                    doubt = SPLIT
                numeric = type(cell) is NumericCell
                if not (cell.isdigit() or numeric or doubt) and len(cell) < _NUMBER_CHARS:
                    self.decimal_marks.update(marks_of(cell))
                entry = Entry(sku, number, cell.strip(), numeric, overhang, doubt, sheet=self._sheet)
                if self._find_subtotals and (total_words := _total_words(row)):
                    entry.total_words = total_words
                    entry.total_label = any(TOTAL_WORD.fullmatch(fold(text).rstrip(":")) for text in row)
                yield folded, entry
            self._overhangs[0] += even_rows

    def _is_header(self, row: list[str]) -> bool:
        return self._headings.issubset(map(column_name, filter(None, row)))

    def _layout(self, number: int, header: list[str]) -> _Layout:
        if layout := self._layouts.get(tuple(header)):
            return layout
        if len(self._layouts) == _DIFFERENT_HEADERS:
            raise bad_source(f"The file has more than {_DIFFERENT_HEADERS} different headers. Keep one.")
        sku_at = _position(self._column.sku_name, header, number, bool(self._column.sku_field))
        units_at = _position(self._column.name, header, number, bool(self._column.units_field))
        named_width = max(at for at, heading in enumerate(header, 1) if heading.strip())
        split_check = None
        if self._separator == ",":
            ahead = list(islice(self._rows, splits.SAMPLE_ROWS))
            self._rows = chain(ahead, self._rows)
            block = takewhile(lambda row: not self._is_header(row), (row for _, row in ahead if row != header))
            sample = [row for row in block if len(row) > max(sku_at, units_at) and row[sku_at].strip()]
            split_check = splits.SplitCheck(header, sample, sku_at, units_at)
            if not split_check.text_columns:
                split_check = None
        layout = self._layouts[tuple(header)] = _Layout(sku_at, units_at, len(header), named_width, split_check)
        return layout

    def _judge_width(self, row: list[str], layout: _Layout) -> int:
        maybe_split = (
            len(row) > layout.named_width
            and self._separator == ","
            and splits.THOUSANDS.search(",".join(row[: layout.units_at + 2]))
        )
        if not maybe_split:
            self._overhangs[len(row) - layout.width] += 1
        return EXTRA_CELLS if "".join(row[layout.named_width if maybe_split else layout.width :]).strip() else 0


def _continues(row: list[str], cell: str, layout: _Layout) -> bool:
    """Merged cells and pivot tables name a SKU only on its first row. The next rows name a site, say."""
    return (
        any(map(str.isdigit, cell))
        and not "".join(row[: layout.sku_at]).strip()
        and any(map(str.isalpha, "".join(row[: layout.units_at] + row[layout.units_at + 1 :])))
        and not _total_words(row)
    )


def _total_words(row: list[str]) -> int:
    return len(TOTAL_WORD.findall(fold(" ".join(row))))


def _position(name: str, header: list[str], row: int, from_setting: bool) -> int:
    # "On Hand" and "On Hand $" differ only in what names are usually compared without.
    if from_setting and (exact := list(map(fold, header))).count(fold(name)) == 1:
        return exact.index(fold(name))
    names = list(map(column_name, header))
    if names.count(column_name(name)) > 1:
        raise bad_source(f"Row {row} has more than one column named {name}. Rename or remove all but one.")
    return names.index(column_name(name))
