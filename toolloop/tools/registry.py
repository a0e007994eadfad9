"""The app's tools, and which of them a caller may use."""

import logging
import re
from functools import lru_cache

from toolloop import jsontext, redaction, settings
from toolloop.callers import Caller
from toolloop.contracts import CALL_TOOL
from toolloop.lazy import once
from toolloop.tools.base import Tool
from toolloop.tools.function import FunctionTool

SEARCH_TOOLS = "search_tools"
# With more tools than this, definitions are loaded on demand.
MANY = 30
# Azure lists an app's functions in 204,800 characters, which hold about 600. Further tools share one activity.
OWN_ACTIVITIES = 400
# A name must do for a model, a Functions host and a Python program alike.
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")

tools: dict[str, Tool] = {}
# Why files, functions and operations are not among the tools.
problems: list[str] = []
with_own_activity: set[str] = set()


def add(tool: Tool, taken: set[str]) -> None:
    """`taken` is the names of the app's functions, which the host compares without case."""
    if not _NAME.fullmatch(tool.name):
        raise ValueError(f"The tool name {tool.name!r} must be a letter, then up to 63 letters, digits or _.")
    if tool.name.lower() in taken:
        raise ValueError(f"The tool name {tool.name} is taken by another tool or by one of the app's functions.")
    taken.add(tool.name.lower())
    tools[tool.name] = tool
    if len(with_own_activity) < OWN_ACTIVITIES:
        with_own_activity.add(tool.name)


def activity(name: str) -> str:
    return name if name in with_own_activity else CALL_TOOL


def report(problem: str) -> None:
    problems.append(jsontext.clip(redaction.redact(problem), 600))
    logging.getLogger("toolloop").warning("%s", problems[-1])


async def ready() -> None:
    """Set aside the functions whose annotations give no schema. Finding them is too slow for the app's start."""
    for name, reason in (await _unusable()).items():
        if tools.pop(name, None):
            report(f"The tool {name} is left out: its annotations give no schema ({reason}).")
            _allowed.cache_clear()


@once
def _unusable() -> dict[str, str]:
    found = {}
    for tool in [tool for tool in tools.values() if isinstance(tool, FunctionTool)]:
        try:
            tool.build()
        except Exception as error:
            found[tool.name] = f"{type(error).__name__}: {str(error).partition('\n')[0]}"
    return found


def allowed(caller: Caller, narrowed_to: list[str] | None = None) -> tuple[str, ...]:
    """In a stable order, which keeps the prompt cache warm."""
    return _allowed(caller, None if narrowed_to is None else frozenset(narrowed_to))


def is_many(names: tuple[str, ...]) -> bool:
    return len(names) > MANY and settings.settings().tool_search != "off"


@lru_cache(256)
def _allowed(caller: Caller, narrowed_to: frozenset[str] | None) -> tuple[str, ...]:
    return tuple(
        name
        for name, tool in sorted(tools.items())
        if name != SEARCH_TOOLS
        and (not tool.policy.needs or settings.text(tool.policy.needs))
        and caller.holds(tool.policy.role)
        and (narrowed_to is None or name in narrowed_to)
    )
