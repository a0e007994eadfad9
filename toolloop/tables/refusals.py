"""The limits on a file, and the words for refusing one."""

from collections.abc import Iterable
from itertools import islice

from toolloop.errors import ToolError
from toolloop.limits import FILE_BYTES, MB

MOST_ROW_CHARS = 1_000_000
MOST_COLUMNS = 16_384
# About what a program can hold in its 128 MB.
MOST_CELLS = 250_000


def bad_file(message: str) -> ToolError:
    return ToolError("bad_file", message)


def check_size(data: bytes) -> None:
    if len(data) > FILE_BYTES:
        raise bad_file(f"The file is over the limit of {FILE_BYTES // MB} MB.")


def check_cells(count: int) -> None:
    if count > MOST_CELLS:
        raise ToolError("too_large", f"The table has more than the limit of {MOST_CELLS:,} cells.")


def some(items: Iterable[str], limit: int = 20) -> str:
    """A list short enough for a message that a model reads."""
    return ", ".join(item[:60] if at < limit else "..." for at, item in enumerate(islice(items, limit + 1)))
