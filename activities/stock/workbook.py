"""Stock tables from the sheets of a workbook."""

import re
from fnmatch import fnmatchcase
from typing import IO

from activities.stock.column import Column
from activities.stock.headings import HeaderSearch, bad_source, fold
from activities.stock.table import Table
from toolloop.tables.refusals import some
from toolloop.tables.totals import TOTAL_WORD
from toolloop.tables.workbook import Sheets, read_sheets

_SUMMARY = re.compile(rf"{TOTAL_WORD.pattern}|summary|overview|^all$|全体|全社")


def read_workbook(file: IO[bytes], column: Column) -> Table:
    if column.sheets:
        return read_sheets(file, lambda sheets: Table(_chosen(sheets, column), column))
    return read_sheets(file, lambda sheets: _only_table(sheets, column))


def _only_table(sheets: Sheets, column: Column) -> Table:
    search = HeaderSearch(column)
    filled: list[str] = []
    chosen = None
    for name, rows in sheets:
        if found := search.find(rows):
            table = Table([("", found)], column)
            chosen = chosen or table
            filled += [name] if table else []
    if chosen is None:
        raise search.failure()
    if len(filled) > 1:
        raise bad_source(
            f"Several sheets have {column.sku_name} and {column.name}: {some(map(repr, filled))}. "
            f"Set {column.prefix}_SHEETS to the ones to read."
        )
    return chosen


def _chosen(sheets: Sheets, column: Column) -> Sheets:
    """The sheets that the setting names. A site that was silently left out would make every sum too small."""
    setting = f"{column.prefix}_SHEETS"
    parts = [part.strip() for part in re.split("[,、]", fold(column.sheets)) if part.strip()]
    excluded = [part[1:].strip() for part in parts if part.startswith("!")]
    patterns = [part for part in parts if not part.startswith("!")] or ["*"]
    unmatched = dict.fromkeys(patterns)
    names = []
    for name, rows in sheets:
        names.append(name)
        folded = fold(name)
        matching = [pattern for pattern in patterns if fnmatchcase(folded, pattern)]
        if not matching or any(fnmatchcase(folded, pattern) for pattern in excluded):
            continue
        named_outright = folded in matching
        search = HeaderSearch(column)
        if found := search.find(rows):
            if column.repeats == "sum" and not named_outright and _SUMMARY.search(folded):
                raise bad_source(f"Sheet {name!r} may sum up the others. Add !{name} to {setting}, or else its name.")
            unmatched = {pattern: None for pattern in unmatched if pattern not in matching}
            yield name, found
        elif named_outright or search.saw_figures:
            raise bad_source(f"{search.failure(f'Sheet {name!r}').message} To leave it out, add !{name} to {setting}.")
    if unmatched:
        raise bad_source(
            f"No sheet with {column.sku_name} and {column.name} matches {some(map(repr, unmatched))} in {setting}. "
            f"Sheets found: {some(map(repr, names))}."
        )
