"""The app's tools, and which of them a run may use."""

import logging
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from toolloop import jsontext, redaction
from toolloop.callers import Caller
from toolloop.concurrency import Once
from toolloop.contracts import CALL_TOOL
from toolloop.settings import Settings
from toolloop.tools.base import Tool
from toolloop.tools.function import FunctionTool
from toolloop.tools.search import SEARCH_TOOLS

# With more tools than this, definitions are loaded on demand.
MANY = 30
# Azure lists an app's functions in 204,800 characters, which hold about 600. Further tools share one activity.
OWN_ACTIVITIES = 400


class StandIns(NamedTuple):
    """What a test puts in the place of the app's tools."""

    tools: dict[str, Tool]
    # For each tool that is found later, on an MCP server.
    admit: Callable[[Tool], Tool]


class Toolbox:
    def __init__(self, settings: Settings, tools: dict[str, Tool] | StandIns, problems: list[str]) -> None:
        tools, self.admit = tools if isinstance(tools, StandIns) else StandIns(tools, lambda tool: tool)
        self._settings = settings
        self.tools = dict(tools)
        # Why files, functions and operations are not among the tools.
        self.problems = list(problems)
        self.with_own_activity = frozenset(list(tools)[:OWN_ACTIVITIES])
        self.allowed = lru_cache(256)(self._allowed)
        # Call it before `allowed`. Building the functions' schemas is too slow for the app's start.
        self.ready = Once(self._set_aside_unusable)

    def activity(self, name: str) -> str:
        return name if name in self.with_own_activity else CALL_TOOL

    def searches(self, allowed: dict[str, Tool]) -> str:
        """How a run with these tools finds them: `auto`, `local` or `off`."""
        mode = self._settings.choice("TOOLLOOP_TOOL_SEARCH", ("auto", "local", "off"))
        return mode if len(allowed) > MANY else "off"

    def _allowed(self, caller: Caller, narrowed_to: frozenset[str] | None = None) -> dict[str, Tool]:
        """In the order of their names, which keeps the prompt cache warm."""
        return {
            name: tool
            for name, tool in sorted(self.tools.items())
            if name != SEARCH_TOOLS
            and (not tool.policy.needs or self._settings.text(tool.policy.needs))
            and caller.holds(tool.policy.role)
            and (narrowed_to is None or name in narrowed_to)
        }

    def _set_aside_unusable(self) -> None:
        usable = dict(self.tools)
        for tool in [tool for tool in usable.values() if isinstance(tool, FunctionTool)]:
            try:
                tool.build()
            except Exception as error:
                del usable[tool.name]
                why = f"its types give no schema ({type(error).__name__}: {str(error).partition('\n')[0]})"
                self.problems.append(reported(f"The tool {tool.name} is left out: {why}."))
        self.tools = usable
        self.allowed.cache_clear()


def reported(problem: str) -> str:
    """Log a problem, and give it as callers may see it."""
    logging.getLogger("toolloop").warning("%s", shown := jsontext.clip(redaction.redact(problem), 600))
    return shown
