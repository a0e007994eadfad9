"""The tools of a case. No tool that has side effects, or can ask for approval, is among them: each has a stand-in."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from toolloop.dev.evals.cases import Recording
from toolloop.errors import ToolError
from toolloop.jsontext import Json
from toolloop.tools.base import Tool, ToolCall, ToolWithSchemas
from toolloop.tools.toolbox import StandIns

NOT_RECORDED = "not_recorded"


def tools_for(recorded: Sequence[Recording], tools: Mapping[str, Tool]) -> StandIns:
    names = {recording.tool for recording in recorded}

    def admit(tool: Tool) -> Tool:
        return StandIn(tool, recorded) if tool.policy.guarded or tool.name in names else tool

    return StandIns({name: admit(tool) for name, tool in tools.items()}, admit)


def play_back(recorded: Sequence[Recording], tool: str, arguments: Any) -> Json:
    for recording in recorded:
        if recording.matches(tool, arguments):
            if recording.error:
                raise ToolError(recording.code, recording.error)
            return recording.result_object
    raise ToolError(NOT_RECORDED, f"{tool} did not run: this is a test, and no result is recorded for this call.")


class StandIn(ToolWithSchemas):
    """Looks to the model like the real tool. It keeps only that tool's schemas, and so has no way to run it."""

    def __init__(self, real: Tool, recorded: Sequence[Recording]) -> None:
        needs = "" if any(recording.tool == real.name for recording in recorded) else real.policy.needs
        policy = replace(real.policy, approval=False, needs=needs, check=None)
        super().__init__(real.name, real.description, policy, real.parameters, real.returns, real.group)
        self._strict_parameters = real.strict_parameters
        self._recorded = recorded

    @cached_property
    def strict_parameters(self) -> Json | None:
        return self._strict_parameters

    async def invoke(self, arguments: Json, call: ToolCall) -> Json:
        return play_back(self._recorded, self.name, arguments)
