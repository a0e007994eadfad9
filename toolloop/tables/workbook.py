"""Rows from workbooks, which come from a process with limited memory."""

import os
import subprocess
import sys
import threading
import zipfile
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import IO

import msgspec

from toolloop.limits import MB
from toolloop.tables.numbers import NumericCell
from toolloop.tables.refusals import MOST_ROW_CHARS, bad_file

type Sheets = Iterator[tuple[str, Iterator[list[str]]]]

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_MOST_UNZIPPED_BYTES = 1024 * MB
_SCRIPT = Path(__file__).with_name("workbook_process.py")
_TOO_LARGE = "The workbook is too large to read. Delete any stray cells far from the table, or save it as CSV."
# The memory limit is for the app, however many workbooks it is given.
_one_at_a_time = threading.Lock()


def read_sheets[Result](file: IO[bytes], take: Callable[[Sheets], Result]) -> Result:
    """What `take` makes of the sheets' names and rows. It starts again if the first library runs out of room."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MOST_UNZIPPED_BYTES:
            raise bad_file(_TOO_LARGE)
    # calamine is fast and reads every format. openpyxl streams xlsx, so size and stray cells cost it no memory.
    for library in ("calamine", "openpyxl"):
        with _one_at_a_time, suppress(MemoryError), closing(_rows(file, library)) as rows:
            sheets = groupby(rows, key=itemgetter(0))
            return take((name, map(itemgetter(1), named_rows)) for name, named_rows in sheets)
    raise bad_file(_TOO_LARGE)


def _rows(file: IO[bytes], library: str) -> Generator[tuple[str, list[str]]]:
    """Every row, with its sheet's name. Raises MemoryError if the library runs into the process's limits."""
    with subprocess.Popen(
        # Without -P, numbers.py beside the script would hide the standard library's.
        [sys.executable, "-P", _SCRIPT, library],
        # On Azure, only the worker's own path leads to the app's packages.
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "RUST_BACKTRACE": "0"},
        stdin=file,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as process:
        assert process.stdout
        sheet = ""
        try:
            while line := process.stdout.readline(4 * MOST_ROW_CHARS):
                if not line.endswith(b"\n"):
                    raise MemoryError
                item = msgspec.json.decode(line)
                if isinstance(item, list):
                    yield sheet, [cell if type(cell) is str else _text(cell) for cell in item]
                elif isinstance(item, str):
                    sheet = item
                else:
                    raise bad_file(f"The file is corrupt, password-protected or no workbook ({item['corrupt']}).")
            if process.wait():
                raise MemoryError
        finally:
            process.kill()


def _text(cell: object) -> str:
    if isinstance(cell, float):
        # Excel shows 15 digits, which hides the rounding error of a formula.
        return NumericCell(int(cell) if cell.is_integer() else f"{cell:.15g}")
    return "" if cell is None else str(cell)
