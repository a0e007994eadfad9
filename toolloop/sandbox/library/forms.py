"""What rewritten expressions call."""

import asyncio
import re
from collections import namedtuple
from typing import Any

__all__ = ["Awaited", "attributes", "isocalendar", "name_of", "read"]

IsoCalendarDate = namedtuple("IsoCalendarDate", "year week weekday")


class Awaited:
    """Lets `with` do for `async with`. In the sandbox, asyncio.run is an await that a plain function may make."""

    def __init__(self, manager: Any) -> None:
        self._manager = manager

    def __enter__(self) -> Any:
        return asyncio.run(self._manager.__aenter__())

    def __exit__(self, *error: Any) -> Any:
        return asyncio.run(self._manager.__aexit__(*error))


def read(instance: Any, name: str) -> Any:
    """An attribute that may be a property."""
    getter = getattr(instance, "_toolloop_get_" + name, None)
    return getattr(instance, name) if getter is None else getter()


def attributes(instance: Any) -> Any:
    if not hasattr(instance, "__dataclass_fields__"):
        return instance.__dict__
    return {name: getattr(instance, name) for name in instance.__dataclass_fields__}


def isocalendar(day: Any) -> Any:
    return IsoCalendarDate(int(day.strftime("%G")), int(day.strftime("%V")), day.weekday() + 1)


def name_of(value: Any) -> Any:
    function = re.match(r"<function '?(\w+)", repr(value))
    return function.group(1) if function else value.__name__
