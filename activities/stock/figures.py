"""Units by SKU, from a CSV file or a workbook as people export them."""

import csv
import re
from typing import IO

from activities.stock.access import web_page_message
from activities.stock.column import Column
from activities.stock.delimited import read_csv
from activities.stock.headings import bad_source
from activities.stock.table import GarbledCell
from activities.stock.workbook import read_workbook
from toolloop import ToolError
from toolloop.tables.decoding import LEGACY_ENCODINGS, is_html
from toolloop.tables.workbook import SIGNATURES

_SAVE_AS_UTF8 = "The file's encoding is uncertain, as it is not UTF-8. Save it as CSV UTF-8."


class Figures:
    """A file, whose format is told from its content. Where two encodings fit, a figure must not depend on which."""

    def __init__(self, file: IO[bytes], column: Column) -> None:
        file.seek(0)
        start = file.read(4096)
        try:
            is_workbook = start.startswith(SIGNATURES)
            readings = {"": read_workbook(file, column)} if is_workbook else read_csv(file, column)
        except csv.Error as error:
            raise bad_source(f"The file is corrupt, or neither CSV nor a workbook ({error}).") from None
        except ToolError as error:
            raise bad_source(_other_format(start, column.prefix) or error.message) from None
        self._legacy_encoding = not readings.keys().isdisjoint(LEGACY_ENCODINGS)
        self._tables = [table for table in readings.values() if table]
        if not self._tables:
            raise bad_source("The file has a header but no rows with a SKU.")

    def __len__(self) -> int:
        return len(self._tables[0])

    def units(self, sku: str) -> int | float:
        values: set[int | float] = set()
        errors: list[ToolError] = []
        for table in self._tables:
            try:
                values.add(table.units(sku))
            except ToolError as error:
                errors.append(error)
        refusals = [error for error in errors if error.code == "bad_source"]
        if not values:
            failure = (refusals or errors)[0]
            maybe_garbled = self._legacy_encoding and not failure.message.isascii()
            raise ToolError(failure.code, f"{failure.message} {_SAVE_AS_UTF8}" if maybe_garbled else failure.message)
        # In Shift_JIS a pipe can be half of a character, which moves the cells after it.
        if len(values) > 1 or not all(isinstance(error, GarbledCell) for error in refusals):
            raise bad_source(f"SKU {sku!r:.100} reads differently in Shift_JIS and Windows-1252. {_SAVE_AS_UTF8}")
        return values.pop()


def _other_format(start: bytes, prefix: str) -> str:
    """What to do about a source that is no table at all."""
    if is_html(start):
        return web_page_message(prefix)
    if re.match(rb'\s*(?:\[\s*)?\{\s*"', start):
        return f"The source gives JSON, which is asked for one SKU at a time. Put {{sku}} in {prefix}_SOURCE."
    return ""
