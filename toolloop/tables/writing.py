"""Tables for a spreadsheet to open. The same rows give the same bytes, as files are stored by their hash."""

import csv
import io
import json
import math
import re
import shutil
import zipfile
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from toolloop.tables.columns import Value
from toolloop.tables.refusals import MOST_COLUMNS, bad_file, check_cells

# XML cannot hold these, nor UTF-8 the surrogates.
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# Japanese Excel takes the full-width signs for formulas too.
_FORMULA = re.compile(r"\s*[-=+@－＝＋＠]|[\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9][0-9,]*(?:\.[0-9]+)?%?")
# In a workbook, _x0041_ stands for A.
_ESCAPE_START = re.compile(r"_(?=x[0-9A-Fa-f]{4}_)")
_SHEET_ROWS = 1_048_576
_CELL_CHARS = 32_767
# A spreadsheet keeps 15 digits.
_ROUNDED_FROM = 10**15
_EARLIEST_ZIP_TIME = datetime(1980, 1, 1)


def write_csv(rows: list[dict[str, Any]]) -> bytes:
    output = io.StringIO(newline="")
    csv.writer(output).writerows(map(_csv_cell, line) for line in _lines(rows))
    # Without the byte order mark, Japanese Excel reads a file as Shift_JIS.
    return output.getvalue().encode("utf-8-sig")


def write_xlsx(rows: list[dict[str, Any]]) -> bytes:
    from openpyxl import Workbook  # type: ignore[import-untyped]
    from openpyxl.cell import WriteOnlyCell  # type: ignore[import-untyped]
    from openpyxl.writer.excel import ExcelWriter  # type: ignore[import-untyped]

    def text_cell(text: str) -> object:
        cell = WriteOnlyCell(sheet, text)
        # openpyxl would take "=1" for a formula, and "#N/A" for an error.
        cell.data_type = "s"
        return cell

    # Every refusal comes first, as a sheet that is begun leaves a temporary file until it is saved.
    lines = [list(map(_xlsx_cell, line)) for line in _lines(rows)]
    if len(lines) > _SHEET_ROWS or (lines and len(lines[0]) > MOST_COLUMNS):
        raise bad_file(f"A sheet holds at most {_SHEET_ROWS:,} rows and {MOST_COLUMNS:,} columns. Write CSV instead.")
    workbook = Workbook(write_only=True)
    workbook.properties.created = workbook.properties.modified = _EARLIEST_ZIP_TIME
    sheet = workbook.create_sheet("Sheet1")
    for line in lines:
        sheet.append(
            [text_cell(cell) if isinstance(cell, str) and cell.startswith(("=", "#")) else cell for cell in line]
        )
    # Workbook.save would record the present time.
    ExcelWriter(workbook, zipfile.ZipFile(stored := io.BytesIO(), "w")).save()
    return _compress_without_times(stored)


def _lines(rows: list[dict[str, Any]]) -> Iterator[list[Value]]:
    """The header, then each row."""
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise bad_file("The rows must be a list of dicts, each from column names to values.")
    if columns := list(dict.fromkeys(key for row in rows for key in row)):
        check_cells(len(columns) * len(rows))
        yield [_value(str(column)) for column in columns]
        for row in rows:
            yield [_value(row.get(column)) for column in columns]


def _value(value: object) -> Value:
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, dict | list | tuple):
        value = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
    return _UNWRITABLE.sub(" ", str(value))


def _csv_cell(value: Value) -> Value:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, str) and _FORMULA.match(value) and not _NEGATIVE_NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def _xlsx_cell(value: Value) -> Value:
    if isinstance(value, int) and abs(value) >= _ROUNDED_FROM:
        return str(value)
    if isinstance(value, str) and len(value := _ESCAPE_START.sub("_x005F_", value)) > _CELL_CHARS:
        raise bad_file(f"A cell of a workbook holds at most {_CELL_CHARS:,} characters, and {value!r:.40} has more.")
    return value


def _compress_without_times(stored: io.BytesIO) -> bytes:
    with zipfile.ZipFile(stored) as source, zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
        for name in source.namelist():
            member = zipfile.ZipInfo(name)
            # The default names the system that writes the file.
            member.create_system, member.compress_type = 0, zipfile.ZIP_DEFLATED
            with source.open(name) as content, archive.open(member, "w") as target:
                shutil.copyfileobj(content, target)
    return output.getvalue()
