"""Stock tables from CSV files, read as a stream."""

from typing import IO

from activities.stock.column import Column
from activities.stock.headings import HeaderSearch, bad_source
from activities.stock.table import Table
from toolloop import ToolError
from toolloop.tables.decoding import encodings
from toolloop.tables.delimited import read_rows, separators


def read_csv(file: IO[bytes], column: Column) -> dict[str, Table]:
    """The file's table in each encoding that it may be in."""
    tables = {}
    failure = bad_source("The file is neither a workbook nor text in a known encoding. Save it as xlsx or CSV UTF-8.")
    for encoding in encodings(file):
        try:
            with open(file.fileno(), encoding=encoding, newline="", closefd=False) as stream:
                tables[encoding] = _read_text(stream, column)
        except UnicodeError:
            continue
        except ToolError as error:
            failure = error
    if not tables:
        raise failure
    return tables


def _read_text(stream: IO[str], column: Column) -> Table:
    search = HeaderSearch(column)
    for separator in separators(stream):
        if rows := search.find(read_rows(stream, separator)):
            return Table([("", rows)], column, separator)
    raise search.failure()
