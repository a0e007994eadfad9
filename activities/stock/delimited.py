"""Tables from CSV files, read as a stream."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from typing import IO

from charset_normalizer import from_bytes

from activities.stock.headings import HeaderSearch, bad_source
from activities.stock.table import MOST_ROW_CHARS, Column, Table, find_table
from toolloop import ToolError
from toolloop.limits import MB

_MOST_CELLS = 16_384
# The same bytes are often valid in both of these encodings, and codes are too short to tell the language by.
LEGACY_ENCODINGS = ("cp932", "cp1252")
_READINGS = {"utf_8": ("utf_8_sig",), "utf_16": ("utf_16",)} | dict.fromkeys(LEGACY_ENCODINGS, LEGACY_ENCODINGS)
_UP_TO_PUNCTUATION = re.compile(rb"[^\x00-\x2f]*")


def read_csv(file: IO[bytes], column: Column) -> dict[str, Table]:
    """The file's table in each encoding that it may be in."""
    # Codes and figures mislead scoring that is made for prose. With next to nothing scored, what counts is which
    # encodings can decode the sample.
    match = from_bytes(_sample(file), cp_isolation=list(_READINGS), steps=1, chunk_size=1, threshold=10).best()
    tables = {}
    failure = bad_source("The file is neither a workbook nor text in a known encoding. Save it as xlsx or CSV UTF-8.")
    for encoding in _READINGS[match.encoding] if match else ():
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


def _sample(file: IO[bytes]) -> bytes:
    """The first block that is not ASCII, in whole characters. A large file is too much to decode at once."""
    file.seek(0)
    block = next((block for block in iter(lambda: file.read(MB), b"") if not block.isascii()), b"")
    if rest := _UP_TO_PUNCTUATION.match(file.read(MB)):
        block += rest[0]
    # UTF-16 needs an even length.
    return block + b"\n" * (len(block) % 2)


def _read_text(stream: IO[str], column: Column) -> Table:
    stream.seek(0)
    declared = re.match(r'"?sep=([^"\r\n])', stream.read(8), re.IGNORECASE)
    search = HeaderSearch(column.name)
    for separator in declared[1] if declared else ",;\t|":
        if (table := find_table(_rows(stream, separator), search, column, separator)) is not None:
            return table
    raise search.failure()


def _rows(stream: IO[str], separator: str) -> Iterator[list[str]]:
    row_lines: list[str] = []
    unread: deque[str] = deque()

    def lines() -> Iterator[str]:
        row_chars = 0
        while line := unread.popleft() if unread else stream.readline(MOST_ROW_CHARS):
            row_chars = row_chars + len(line) if row_lines else len(line)
            if row_chars >= MOST_ROW_CHARS:
                raise bad_source(f"A row of the file is longer than the limit of {MOST_ROW_CHARS:,} characters.")
            row_lines.append(line)
            yield line

    stream.seek(0)
    while True:
        try:
            for row in csv.reader(lines(), delimiter=separator, skipinitialspace=True, strict=True):
                row_lines.clear()
                if len(row) > _MOST_CELLS:
                    raise bad_source(f"A row of the file has more than the limit of {_MOST_CELLS:,} cells.")
                yield row
            return
        except csv.Error:
            # A stray quote would swallow the rows below it, so its line is read alone.
            yield next(csv.reader(row_lines[:1], delimiter=separator, skipinitialspace=True))
            unread.extendleft(reversed(row_lines[1:]))
            row_lines.clear()
