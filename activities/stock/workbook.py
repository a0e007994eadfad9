"""Stock tables from workbooks."""

from typing import IO

from activities.stock.headings import HeaderSearch, bad_source
from activities.stock.table import Column, Table, find_table
from toolloop.tables.refusals import some
from toolloop.tables.workbook import Sheets, read_sheets


def read_workbook(file: IO[bytes], column: Column) -> Table:
    return read_sheets(file, lambda sheets: _only_table(sheets, column))


def _only_table(sheets: Sheets, column: Column) -> Table:
    search = HeaderSearch(column.name)
    filled: list[str] = []
    chosen = None
    for name, rows in sheets:
        if (table := find_table(rows, search, column)) is not None:
            chosen = chosen or table
            filled += [name] if table else []
    if chosen is None:
        raise search.failure()
    if len(filled) > 1:
        names = some(map(repr, filled))
        raise bad_source(f"Several sheets have sku and {column.name}: {names}. Keep the columns on one.")
    return chosen
