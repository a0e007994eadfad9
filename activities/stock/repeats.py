"""One figure for a SKU that is on several rows."""

from collections.abc import Iterable
from fractions import Fraction

from activities.stock.column import Column
from activities.stock.headings import bad_source


def check_repeats(subject: str, values: list[int | float], places: str, column: Column) -> None:
    """Refuse several figures, unless the setting says to add them, or they agree as it says they must."""
    setting = f"{column.prefix}_REPEATS"
    if not column.repeats:
        raise bad_source(
            f"{subject} is on several rows: {places}. Set {setting} to sum to add them, "
            "or to same if each row gives the whole figure."
        )
    if column.repeats == "same" and len(set(values)) > 1:
        raise bad_source(f"{subject} has different {column.name}: {places}. Keep one row, or set {setting} to sum.")


def exact_sum(values: Iterable[int | float]) -> int | float:
    # Fractions of the written digits, because floats make 0.1 + 0.2 more than 0.3.
    total = sum(Fraction(str(value)) for value in values)
    return int(total) if total.denominator == 1 else float(total)
