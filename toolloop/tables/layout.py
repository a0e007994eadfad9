"""Finding a table's header among titles, and naming its columns."""

import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from toolloop.jsontext import clip
from toolloop.tables.delimited import SEARCH_ROWS
from toolloop.tables.refusals import bad_file, some

# A number, a date or a time.
_FIGURE = re.compile(r"[-+(▲$€£¥']*\d[-\d.,/:'’ \u00a0\u202fT年月日]*[)%]?")


class Row(NamedTuple):
    """A row that is not blank, with its number in the file."""

    number: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def has_figures(self) -> bool:
        return any(map(_FIGURE.fullmatch, self.cells))

    def cell(self, at: int) -> str:
        return self.cells[at] if at < len(self.cells) else ""


def split_header(rows: list[Row], notes: list[str]) -> tuple[Row, list[Row]]:
    """The header, and the rows of data."""
    at = _header_position(rows[:SEARCH_ROWS])
    header = rows[at]
    if at and len(rows[at - 1].cells) == 1 and len(header.cells) == 2 and all(map(_FIGURE.fullmatch, header.cells)):
        raise bad_file(f"Row {header.number} may be two cells, or one number with a comma. Save the file as xlsx.")
    if at:
        above = " / ".join(" | ".join(filter(None, row.cells)) for row in rows[:at])
        notes.append(f"The header is row {header.number}. Above it, and not in the table: {clip(above, 500)}")
    if header.has_figures:
        notes.append(f"Row {header.number} is taken as the header, but it has numbers or dates, so it may be data.")
    body = [row for row in rows[at + 1 :] if row.cells != header.cells]
    if len(body) < len(rows) - at - 1:
        notes.append("Rows that repeat the header are left out.")
    names = set(header.cells) - {""}
    for row in body:
        if len(names) > 1 and names.issubset(row.cells) and row.cells[: len(header.cells)] != header.cells:
            raise bad_file(f"Row {row.number} repeats the header with its columns moved. Keep one table in a file.")
    if len(body) > 1 and not body[0].has_figures and body[0].filled < body[1].filled and body[1].has_figures:
        notes.append(f"Row {body[0].number} of the file may hold units or more headings. It is read as data.")
    _note_second_table(body, notes)
    return header, body


def check_widths(header: Row, body: list[Row], notes: list[str]) -> None:
    """In a text file, a separator inside a value moves the cells after it into the wrong columns."""
    width = len(header.cells)
    # Some programs end every row but the header with a separator.
    usual = max(width, _most_common([len(row.cells) for row in body] or [0]))
    for row in body:
        if len(row.cells) > width and (any(row.cells[width:]) or (len(row.cells) > usual and row.cells[width - 1])):
            raise bad_file(
                f"Row {row.number} has more cells than the header in row {header.number}. "
                'Name every column, and quote a value that holds the separator, such as "1,234".'
            )
    named_width = max(at for at, name in enumerate(header.cells, 1) if name)
    if short := [str(row.number) for row in body if len(row.cells) < named_width]:
        notes.append(
            f"These rows of the file have fewer cells than the header: {some(short, 5)}. Their last columns are "
            "taken as empty, but cells may be out of place."
        )


def name_columns(header: Row, body: list[Row], notes: list[str]) -> dict[str, int]:
    """A unique name for each column that has a heading or a value, and its position."""
    used = {at for row in (header, *body) for at, cell in enumerate(row.cells) if cell}
    headings = {at: " ".join(header.cell(at).splitlines()) for at in sorted(used)}
    taken = set(headings.values())
    uses: Counter[str] = Counter()
    positions: dict[str, int] = {}
    for at, heading in headings.items():
        name = stem = heading or f"column_{at + 1}"
        while name in positions or (name != heading and name in taken):
            uses[stem] += 1
            name = f"{stem}_{uses[stem] + 1}"
        positions[name] = at
    if made_up := [repr(name) for name in positions if name not in taken]:
        notes.append(f"These names are made up, for columns with no heading or a repeated one: {some(made_up, 10)}.")
    return positions


def _header_position(rows: list[Row]) -> int:
    usual = _most_common([row.filled for row in rows if row.filled > 1] or [1])
    best = next(at for at, row in enumerate(rows) if 2 * row.filled > usual and row.filled >= min(2, usual))
    # In a single column, only a gap tells a title from the header.
    if usual == 1 and len(rows) > 2 and rows[1].number > rows[0].number + 1 and rows[2].number == rows[1].number + 1:
        return 0 if rows[1].has_figures else 1
    for at in range(best + 1, len(rows) - 1):
        header, row = rows[best], rows[at]
        if header.filled >= usual and not header.has_figures:
            break
        # A line such as "Order no., 123" above the table, or a row of headings for groups of columns.
        follows_a_gap = row.number > rows[at - 1].number + 1
        if row.has_figures:
            if row.filled > header.filled:
                break
            continue
        figures_below = [column for column, cell in enumerate(rows[at + 1].cells) if _FIGURE.fullmatch(cell)]
        if row.filled > header.filled:
            is_header = follows_a_gap or header.has_figures or not all(map(header.cell, figures_below))
        else:
            is_header = row.filled == header.filled and follows_a_gap and header.has_figures and bool(figures_below)
        if is_header:
            best = at
    return best


def _note_second_table(body: list[Row], notes: list[str]) -> None:
    for above, row in pairwise(body):
        if row.number > above.number + 1 and not row.has_figures and above.has_figures:
            notes.append(f"Row {row.number} of the file may begin another table, or a footnote. It is read as data.")
            return


def _most_common(counts: list[int]) -> int:
    return max((times, count) for count, times in Counter(counts).items())[1]
