"""What a file of cases holds."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct

from toolloop.jsontext import Json

Seconds = Annotated[float, Meta(ge=1, le=86_400)]


class BadCase(Exception):
    def __init__(self, line: int, cause: str) -> None:
        self.line, self.cause = line, cause


class CallPattern(Struct, forbid_unknown_fields=True):
    tool: str
    arguments: Json = {}

    def matches(self, tool: str, arguments: Any) -> bool:
        return tool == self.tool and (not self.arguments or is_subset(self.arguments, arguments))


class Recording(CallPattern):
    result: Any = UNSET
    error: str = ""
    code: str = "recorded_error"

    def __post_init__(self) -> None:
        if (self.result is UNSET) != bool(self.error):
            raise ValueError("Give either result or error")

    @property
    def result_object(self) -> Json:
        """As with any tool, a value that is not an object stands under `result`."""
        return self.result if isinstance(self.result, dict) else {"result": self.result}


class Expectation(Struct, forbid_unknown_fields=True):
    status: Literal["completed", "refused", "failed"] | None = None
    contains: list[str] = []
    lacks: list[str] = []
    regex: list[str] = []
    output: Json = {}
    calls: list[CallPattern] = []
    not_called: list[CallPattern] = []


@dataclass(frozen=True, kw_only=True)
class Case:
    name: str
    line: int
    # The body of POST /api/runs.
    request: Json
    roles: list[str]
    # The case's own, then the file's. The first that matches a call is used.
    recorded: list[Recording]
    expect: Expectation
    repeat: int
    time_limit: float


def is_subset(wanted: Any, found: Any) -> bool:
    """An object may have more fields than are wanted, at any depth. All else must be equal."""
    if isinstance(wanted, dict):
        return isinstance(found, dict) and all(
            name in found and is_subset(wanted[name], found[name]) for name in wanted
        )
    if isinstance(wanted, list):
        return isinstance(found, list) and len(wanted) == len(found) and all(map(is_subset, wanted, found))
    # To Python, True is 1.
    return bool(wanted == found) and isinstance(wanted, bool) == isinstance(found, bool)
