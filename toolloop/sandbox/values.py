"""Values that come out of the sandbox."""

import math
from collections import deque
from decimal import Decimal
from typing import Any

# Python reads and writes integers of up to 4,300 digits.
_LARGEST_NUMBER = 10**4300 - 1


def as_json(value: Any) -> Any:
    """The nearest JSON value: an instance becomes its attributes, and what JSON lacks becomes text."""
    value = getattr(value, "attributes", value)
    if isinstance(value, dict):
        shown = {key if isinstance(key, str) else str(as_json(key)): as_json(part) for key, part in value.items()}
        # Keys such as 1 and "1" must not hide each other.
        return shown if len(shown) == len(value) else as_json(list(value.items()))
    if isinstance(value, list | tuple | set | frozenset | deque):
        return [as_json(part) for part in value]
    if isinstance(value, int):
        return value if abs(value) <= _LARGEST_NUMBER else str(Decimal(value))
    if isinstance(value, BaseException):
        return f"{type(value).__name__}: {value}"
    return value if value is None or (isinstance(value, float) and math.isfinite(value)) else str(value)


def is_larger(value: Any, room: int) -> bool:
    """Whether the value's text would surely pass this size. Lists that share their parts can be vast as text."""
    pending = [value]
    while pending and room >= 0:
        part = pending.pop()
        part = getattr(part, "attributes", part)
        if isinstance(part, dict | list | tuple | set | frozenset | deque):
            room -= len(part) + 1
            pending += [*part, *part.values()] if isinstance(part, dict) else part
        elif isinstance(part, int):
            room -= part.bit_length() // 4 + 1
        else:
            room -= len(part) if isinstance(part, str | bytes) else 1
    return room < 0
