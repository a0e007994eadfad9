"""Tables and text from files as people save them, and tables for people to open.

Every function blocks, and raises `ToolError("bad_file", …)` with the cause, or `too_large` for too many cells.
"""

from toolloop.tables.decoding import text
from toolloop.tables.reading import Table, read
from toolloop.tables.workbook import SIGNATURES as WORKBOOK_SIGNATURES
from toolloop.tables.writing import write_csv, write_xlsx

__all__ = ["WORKBOOK_SIGNATURES", "Table", "read", "text", "write_csv", "write_xlsx"]
