"""A program, and how far it has come."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from toolloop.journal.entries import File, Result
from toolloop.jsontext import Json


@dataclass(frozen=True)
class Program:
    code: str
    tools: Collection[str]
    # With the clock and the random seed fixed, the same results lead to the same calls.
    seed: str
    now: datetime
    # Functions that are run here and now, and give the same result each time. One that gives a File has made it.
    file_functions: Mapping[str, Callable[..., Awaitable[Any]]] = field(default_factory=dict)
    # The schema of a tool's arguments, by the tool's name.
    parameters: Callable[[str], Json] = lambda _name: {}
    # Without what we add to the sandbox's Python, as earlier releases ran it.
    as_written: bool = False


@dataclass
class Progress:
    """Where a program stands: waiting for the calls in `wave`, or finished with `result`."""

    # The tool and the arguments, by the sandbox's number for the call.
    wave: dict[int, tuple[str, str]] = field(default_factory=dict)
    result: Result | None = None
    printed: str = ""
    call_count: int = 0
    argument_bytes: int = 0
    failures: tuple[dict[str, str], ...] = ()
    file_calls: int = 0
    files: tuple[File, ...] = ()
    # The sandbox's number for each wait at a semaphore, by the waiter's ticket.
    waiters: dict[str, int] = field(default_factory=dict)
    snapshot: bytes = b""
