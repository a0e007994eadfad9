"""Telling what an attached file is, and what to tell the model about it. All of this blocks."""

import re
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from msgspec import structs

from toolloop import jsontext, limits
from toolloop.errors import ToolError
from toolloop.files import shelf
from toolloop.journal.entries import File

if TYPE_CHECKING:
    from toolloop.tables import Table

_MEDIA = {
    "application/pdf": rb"\s*%PDF-",
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}
_TABLE_SUFFIXES = (".csv", ".tsv", ".xls", ".xlsx", ".xlsm")
_KINDS = "Attach a PDF, a PNG, JPEG, GIF or WebP image, a CSV or Excel table, or text."
# The previews of one message together. A text or a table that fits its share is shown whole.
_PREVIEW_BYTES = 24 * limits.KB
_FIRST_ROWS, _CELL_CHARS = 5, 100
# An image, or a page of a PDF with its picture. Where pages cannot be counted, one is taken to have this many bytes.
_PAGE_TOKENS, _PAGE_BYTES = 1500, 100 * limits.KB


def describe(given: list[tuple[str, bytes]]) -> list[File]:
    """Raises ToolError, which names the file."""
    files: dict[str, File] = {}
    for wanted, data in given:
        # Mails often have two images of one name.
        path = PurePosixPath(shelf.clean_name(wanted))
        names = (path.name, *(f"{path.stem} ({number}){path.suffix}" for number in range(2, len(given) + 1)))
        name = next(name for name in names if name not in files)
        try:
            files[name] = _describe(name, data, _PREVIEW_BYTES // len(given))
        except ToolError as error:
            raise ToolError(error.code, f"{name}: {error.message} {_KINDS}") from None
    if sum(file.content_type.startswith("image/") for file in files.values()) > limits.IMAGES:
        raise ToolError("bad_file", f"A message takes {limits.IMAGES} images.")
    return list(files.values())


def _describe(name: str, data: bytes, room: int) -> File:
    if not data:
        raise ToolError("bad_file", "The file is empty.")
    file, shown = shelf.entry(name, data), jsontext.dumps(name)
    for content_type, start in _MEDIA.items():
        if re.match(start, data, re.DOTALL):
            pages = 1 if "image" in content_type else len(re.findall(rb"/Type\s*/Page\b", data))
            tokens = (pages or 1 + len(data) // _PAGE_BYTES) * _PAGE_TOKENS
            return structs.replace(file, content_type=content_type, preview=f"{shown}: {content_type}", tokens=tokens)
    from toolloop import tables

    if data.startswith(tables.WORKBOOK_SIGNATURES) or name.lower().endswith(_TABLE_SUFFIXES):
        try:
            return structs.replace(file, preview=f"{shown}: {_of_table(tables.read(data), room)}")
        except ToolError as error:
            if error.code != "too_large":
                raise
            # A tool may still take the file, as to upload it.
            return structs.replace(file, preview=f"{shown}: neither you nor a program can read it. {error.message}")
    if len((text := tables.text(data)).encode()) <= room:
        return structs.replace(file, preview=f"{shown}: this text: {jsontext.dumps(text)}")
    start_of_it = jsontext.dumps(text[: room // 12])
    return structs.replace(
        file, preview=f"{shown}: a text of {len(text)} characters, of which you see only: {start_of_it}"
    )


def _of_table(table: "Table", room: int) -> str:
    head = [f"a table of {len(table.rows)} rows. Columns: {jsontext.clip(jsontext.dumps(table.columns), room // 3)}"]
    if len(table.sheets) > 1:
        sheets = jsontext.clip(jsontext.dumps(table.sheets), room // 6)
        head.append(f"This is only the sheet {jsontext.dumps(table.sheet)}, of {sheets}.")
    head += table.notes
    # Each row takes a few bytes at least, so a long table is not encoded to find that it does not fit.
    if len(table.rows) < room and len((whole := jsontext.dumps(table.rows)).encode()) <= room // 3:
        return "\n".join([*head, f"All rows: {whole}"])
    first = [
        [jsontext.clip(cell, _CELL_CHARS) if isinstance(cell, str) else cell for cell in row]
        for row in table.rows[:_FIRST_ROWS]
    ]
    return "\n".join([*head, f"You see only its first rows: {jsontext.clip(jsontext.dumps(first), room // 3)}"])
