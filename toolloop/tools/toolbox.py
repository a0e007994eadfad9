"""The app's tools, and which of them a run may use."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from toolloop import jsontext, redaction
from toolloop.callers import Caller
from toolloop.concurrency import Once
from toolloop.contracts import CALL_TOOL
from toolloop.errors import ToolError
from toolloop.jsontext import Json
from toolloop.settings import Settings
from toolloop.tools.base import Tool, ToolCall
from toolloop.tools.function import FunctionTool
from toolloop.tools.search import SEARCH_TOOLS

# With more tools than this, definitions are loaded on demand.
MANY = 30
# Azure lists an app's functions in 204,800 characters, which hold about 600. Further tools share one activity.
OWN_ACTIVITIES = 400


class Loaded(dict[str, Tool]):
    """The app's real tools, as opposed to a set that a test has put in their place."""


class Toolbox:
    def __init__(self, settings: Settings, tools: dict[str, Tool], problems: list[str]) -> None:
        self._settings = settings
        self.tools = dict(tools)
        # Why files, functions and operations are not among the tools.
        self.problems = list(problems)
        self.with_own_activity = frozenset(list(tools)[:OWN_ACTIVITIES])
        # Every tool that is found later, on an MCP server, passes through this. Whoever replaces the app's tools
        # cannot have replaced those, so they then have no side effects.
        self.admit: Callable[[Tool], Tool] = (lambda tool: tool) if isinstance(tools, Loaded) else _harmless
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


class _Withheld(Tool):
    """Looks like the real tool, and keeps no way to run it."""

    def __init__(self, real: Tool) -> None:
        super().__init__(real.name, real.description, replace(real.policy, approval=False), real.group)
        self._parameters, self._returns = real.parameters, real.returns

    @property
    def parameters(self) -> Json:
        return self._parameters

    @property
    def returns(self) -> Json:
        return self._returns

    async def invoke(self, arguments: Json, call: ToolCall) -> Json:
        raise ToolError("not_recorded", f"{self.name} did not run: this is a test, and it has side effects.")


def _harmless(tool: Tool) -> Tool:
    return _Withheld(tool) if tool.policy.guarded else tool


def reported(problem: str) -> str:
    """Log a problem, and give it as callers may see it."""
    logging.getLogger("toolloop").warning("%s", shown := jsontext.clip(redaction.redact(problem), 600))
    return shown
