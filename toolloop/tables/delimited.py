"""Rows from CSV and its relatives, read as a stream."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice
from typing import IO

from toolloop.tables.refusals import MOST_COLUMNS, MOST_ROW_CHARS, bad_file

SEARCH_ROWS = 200
_SEPARATORS = ",;\t|"
# A comma between digits is likelier to be part of a number.
_UNSPLIT = re.compile(r"[;\t|]|(?<!\d),|,(?!\d)")


def declared_separator(stream: IO[str]) -> str:
    """The separator that a first line such as `sep=;` gives, if there is one."""
    stream.seek(0)
    declared = re.match(r'"?sep=([^"\r\n])', stream.read(8), re.IGNORECASE)
    return declared[1] if declared else ""


def separators(stream: IO[str]) -> str:
    return declared_separator(stream) or _SEPARATORS


def likeliest_separator(stream: IO[str]) -> str:
    """The separator that splits the most rows, most evenly, and leaves the fewest others in the cells."""

    def fit(separator: str) -> tuple[bool, int, int]:
        rows = list(islice(filter(any, read_rows(stream, separator)), SEARCH_ROWS))
        widths = Counter(len(row) for row in rows if len(row) > 1)
        even_rows, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
        unsplit_rows = sum(any(map(_UNSPLIT.search, row)) for row in rows if len(row) > 1)
        splits_the_table = bool(widths) and (2 * widths.total() >= len(rows) or even_rows > 1)
        return splits_the_table or separator == ",", widths.total() + even_rows - unsplit_rows, width

    return max(separators(stream), key=fit)


def read_rows(stream: IO[str], separator: str) -> Iterator[list[str]]:
    row_lines: list[str] = []
    unread: deque[str] = deque()

    def lines() -> Iterator[str]:
        row_chars = 0
        while line := unread.popleft() if unread else stream.readline(MOST_ROW_CHARS):
            row_chars = row_chars + len(line) if row_lines else len(line)
            if row_chars >= MOST_ROW_CHARS:
                raise bad_file(f"A row of the file is longer than the limit of {MOST_ROW_CHARS:,} characters.")
            row_lines.append(line)
            yield line

    stream.seek(0)
    while True:
        try:
            for row in csv.reader(lines(), delimiter=separator, skipinitialspace=True, strict=True):
                row_lines.clear()
                if len(row) > MOST_COLUMNS:
                    raise bad_file(f"A row of the file has more than the limit of {MOST_COLUMNS:,} cells.")
                yield row
            return
        except csv.Error:
            # A stray quote would swallow the rows below it, so its line is read alone.
            yield next(csv.reader(row_lines[:1], delimiter=separator, skipinitialspace=True))
            unread.extendleft(reversed(row_lines[1:]))
            row_lines.clear()
