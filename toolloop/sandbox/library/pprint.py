"""A model reads one line as well as many."""

from typing import Any

__all__ = ["pformat", "pp", "pprint"]


def pformat(value: Any, **layout: Any) -> str:
    return repr(value)


def pprint(value: Any, **layout: Any) -> None:
    print(repr(value))


pp = pprint
