"""A script that prints the workbook on its standard input as JSON lines: each sheet's name, then its rows.

It has a process of its own because calamine allocates a sheet's whole rectangle, and aborts if it cannot.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

import msgspec
from python_calamine import CalamineWorkbook

_MEMORY_BYTES = 300 * 1024 * 1024
_CPU_SECONDS = 300


def _with_calamine(file: IO[bytes]) -> Iterator[object]:
    workbook = CalamineWorkbook.from_filelike(file)
    for name in workbook.sheet_names:
        yield name
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        if sheet.height:
            yield from sheet.iter_rows(preserve_errors=True)
        del sheet


def _with_openpyxl(file: IO[bytes]) -> Iterator[object]:
    from openpyxl import load_workbook  # type: ignore[import-untyped]

    for sheet in load_workbook(file, read_only=True, data_only=True, keep_links=False).worksheets:
        yield sheet.title
        # The size that a sheet declares can be wrong either way.
        sheet.reset_dimensions()
        yield from sheet.values


def _limit_resources() -> None:
    if sys.platform == "win32":
        return
    import resource

    limits = {resource.RLIMIT_DATA: _MEMORY_BYTES, resource.RLIMIT_CPU: _CPU_SECONDS, resource.RLIMIT_CORE: 0}
    for kind, limit in limits.items():
        # A system refuses a limit that it does not have, or one above its own.
        with suppress(ValueError):
            resource.setrlimit(kind, (limit, limit))


def main(library: str) -> None:
    _limit_resources()
    file = sys.stdin.buffer
    file.seek(0)
    encode = msgspec.json.Encoder(enc_hook=lambda cell_error: cell_error.value).encode
    with open(sys.stdout.fileno(), "wb", closefd=False) as output:
        try:
            for item in {"calamine": _with_calamine, "openpyxl": _with_openpyxl}[library](file):
                output.write(encode(item) + b"\n")
        except Exception as error:
            # openpyxl is tried only on a workbook that calamine had no room for.
            if library == "openpyxl" or isinstance(error, MemoryError) or "limit exceeded" in str(error):
                raise
            output.write(encode({"corrupt": str(error)[:200]}) + b"\n")


if __name__ == "__main__":
    main(sys.argv[1])
