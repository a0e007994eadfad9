"""A whole table, from a CSV file or a workbook whose columns are not known beforehand."""

import csv
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from tempfile import TemporaryFile

from toolloop.tables import delimited, layout, workbook
from toolloop.tables.columns import Value, column_values
from toolloop.tables.decoding import decode, is_html
from toolloop.tables.layout import Row
from toolloop.tables.refusals import bad_file, check_cells, check_size, some
from toolloop.tables.totals import total_notes

# A workbook stores a repeated text once, so a small file can hold a great deal.
_MOST_CHARS = 25_000_000
_MOST_NOTES = 20


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[list[Value]]
    # "" and [] for a text file.
    sheet: str
    sheets: list[str]
    # What a reader must know to use the rows rightly.
    notes: list[str]


def read(data: bytes, sheet: str = "") -> Table:
    """The table in a file, whose format is told from its content. A text file has no sheets, and ignores `sheet`."""
    check_size(data)
    if not data.startswith(workbook.SIGNATURES):
        return _read_text(data)
    try:
        with TemporaryFile() as file:
            file.write(data)
            file.flush()
            name, names, rows = workbook.read_sheets(file, lambda sheets: _choose(sheets, sheet))
    except OSError as error:
        raise bad_file(f"The workbook cannot be opened: {error.strerror}.") from None
    table = _table(rows, "", [])
    if not sheet and len(names) > 1 and (len(table.columns) < 2 or not table.rows):
        table.notes.append(f"This sheet may be only a cover. The others: {some(map(repr, names[1:]))}.")
    return replace(table, sheet=name, sheets=names)


def _read_text(data: bytes) -> Table:
    content, notes = decode(data)
    if is_html(content[:4096].encode()) or re.match(r'\s*(?:<\?xml|\[\s*\{|\{\s*")', content):
        raise bad_file("The file is HTML, XML or JSON, whatever its name. Save it as xlsx or CSV.")
    stream = io.StringIO(content, newline="")
    try:
        separator = delimited.likeliest_separator(stream)
        declared = delimited.declared_separator(stream)
        rows = _collect(delimited.read_rows(stream, separator))
    except csv.Error as error:
        raise bad_file(f"The file is corrupt, or neither CSV nor a workbook ({error}).") from None
    return _table(rows[1:] if declared else rows, separator, notes)


def _choose(sheets: workbook.Sheets, wanted: str) -> tuple[str, list[str], list[Row]]:
    """The chosen sheet's name, the names of all that have cells, and the chosen sheet's rows."""
    chosen = ""
    names: list[str] = []
    rows: list[Row] = []
    for name, cells in sheets:
        # Excel takes names that differ in case for the same.
        if not rows and wanted.strip().casefold() in ("", name.strip().casefold()):
            chosen, rows = name, _collect(map(_trimmed, cells))
            names += [name] if rows else []
        elif any("".join(row).strip() for row in cells):
            names.append(name)
    if names and not rows:
        raise bad_file(f"The workbook has no sheet {wanted!r:.60} with cells. Its sheets: {some(map(repr, names))}.")
    return chosen, names, rows


def _trimmed(cells: list[str]) -> list[str]:
    """A stray cell far to the right pads every row of its sheet."""
    if not any(cells):
        return []
    while not cells[-1]:
        cells.pop()
    return cells


def _collect(lines: Iterable[list[str]]) -> list[Row]:
    rows = []
    cell_count = char_count = 0
    for number, cells in enumerate(lines, 1):
        joined = "".join(cells).strip()
        if joined and not _is_rule(joined):
            cell_count, char_count = cell_count + len(cells), char_count + len(joined)
            check_cells(cell_count)
            if char_count > _MOST_CHARS:
                raise bad_file(f"The table has more than the limit of {_MOST_CHARS:,} characters.")
            # Stripping a NumericCell would make it plain text.
            rows.append(Row(number, [_plain(cell) if type(cell) is str else cell for cell in cells]))
    return rows


def _plain(cell: str) -> str:
    # A no-break space looks like a space, and would fail every comparison with one.
    return cell.strip().replace("\u00a0", " ")


def _is_rule(joined: str) -> bool:
    """Whether a row is a line drawn in text."""
    return len(joined) > 2 and not joined.strip("-=_:+` ")


def _table(rows: list[Row], separator: str, notes: list[str]) -> Table:
    if not rows:
        raise bad_file("The file is empty.")
    header, body = layout.split_header(rows, notes)
    if separator:
        layout.check_widths(header, body, notes)
    positions = layout.name_columns(header, body, notes)
    check_cells(len(positions) * len(body))
    column_notes: list[str] = []
    columns = {
        name: column_values(name, [row.cell(at) for row in body], separator == ",", column_notes)
        for name, at in positions.items()
    }
    empty = [repr(name) for name, column in columns.items() if body and column.count(None) == len(body)]
    if empty and not separator:
        notes.append(f"These columns are empty, or hold formulas that were never calculated: {some(empty, 10)}.")
    if len(column_notes) > _MOST_NOTES:
        column_notes[_MOST_NOTES:] = [f"{len(column_notes) - _MOST_NOTES} more columns are left as text likewise."]
    values = list(map(list, zip(*columns.values(), strict=True)))
    return Table(list(columns), values, "", [], notes + total_notes(values) + column_notes)
