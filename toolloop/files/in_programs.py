"""The functions with which a local program reads attachments and writes files."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from toolloop.errors import ToolError
from toolloop.files import shelf
from toolloop.journal.attempt import Attempt
from toolloop.journal.entries import File

# A model that has read a hostile mail must not be able to hand the user a script, a page or a sheet with formulas.
_TEXT_SUFFIXES = (".txt", ".md", ".json", ".log")
# As the model is told of them.
WRITING = {
    "write_file": "async def write_file(*, name, rows: list[dict] = ..., text=...)  # .csv, .xlsx or text, for the user"
}
READING = {
    "read_table": "async def read_table(*, name, sheet=...) -> list[dict]  # all rows of an attachment, by column name",
    "read_text": "async def read_text(*, name) -> str",
}


def functions(attempt: Attempt) -> dict[str, Callable[..., Awaitable[Any]]]:
    """Each gives the same result whenever it is called, so a program can be run again without a record of them."""

    async def attached(name: str) -> bytes:
        return await shelf.read(attempt.conversation, await shelf.find(attempt, str(name)))

    async def read_table(name: str, sheet: str | None = None) -> list[dict[str, Any]]:
        return await asyncio.to_thread(_rows, await attached(name), str(sheet or ""))

    async def read_text(name: str) -> str:
        return await asyncio.to_thread(_text, await attached(name))

    async def write_file(name: str, rows: Any = None, text: Any = None) -> File:
        data = await asyncio.to_thread(_written, shelf.clean_name(str(name)).lower(), rows, text)
        return await shelf.add(attempt.conversation, str(name), data)

    return {"read_table": read_table, "read_text": read_text, "write_file": write_file}


def _rows(data: bytes, sheet: str) -> list[dict[str, Any]]:
    from toolloop import tables

    table = tables.read(data, sheet)
    return [dict(zip(table.columns, row, strict=True)) for row in table.rows]


def _text(data: bytes) -> str:
    from toolloop import tables

    return tables.text(data)


def _written(name: str, rows: Any, text: Any) -> bytes:
    from toolloop import tables

    if rows is None and isinstance(text, str) and name.endswith(_TEXT_SUFFIXES):
        return text.encode(errors="replace")
    if text is None and isinstance(rows, list) and all(isinstance(row, dict) for row in rows):
        if name.endswith(".csv"):
            return tables.write_csv(rows)
        if name.endswith(".xlsx"):
            return tables.write_xlsx(rows)
    advice = f"Give rows, a list of dicts, for .csv or .xlsx; or text, for {', '.join(_TEXT_SUFFIXES)}."
    raise ToolError("invalid_arguments", advice)
