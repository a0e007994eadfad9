"""Tools whose work is done elsewhere while the run waits: by a sub-agent, or by the run's caller."""

from abc import abstractmethod

from toolloop.contracts import AWAIT_CALLER, RUN_SUBAGENTS
from toolloop.errors import ToolError
from toolloop.jsontext import Json
from toolloop.tools.base import Policy, Tool, ToolCall, ToolWithSchemas

_TASK: Json = {"type": "string", "description": "All that the agent needs to know: it sees nothing else."}
_TAKES_A_TASK: Json = {"type": "object", "properties": {"task": _TASK}, "required": ["task"]}
_ANSWER: Json = {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}


class Handoff(ToolWithSchemas):
    """`activity` is the one that waits for its calls, and `agent` the sub-agent that they start, if any."""

    def __init__(self, name: str, description: str, parameters: Json, returns: Json, agent: str = "") -> None:
        # Nothing is known of what the other side does, so a call is never taken to be harmless to repeat.
        super().__init__(name, description, Policy(side_effects=True, approval=False), parameters, returns)
        self.agent, self.activity = agent, RUN_SUBAGENTS if agent else AWAIT_CALLER

    @classmethod
    def to_agent(cls, name: str, description: str, agent: str, output_schema: Json | None) -> "Handoff":
        return cls(name, description, _TAKES_A_TASK | {"additionalProperties": False}, output_schema or _ANSWER, agent)

    async def invoke(self, arguments: Json, call: ToolCall) -> Json:
        raise ToolError("unknown_tool", f"{self.name} has changed since it was called, and did not run.")


class AskingTool(Tool):
    """Does its own work, but may raise InputNeeded to have the run's caller answer questions first."""

    @abstractmethod
    async def resume(self, arguments: Json, call: ToolCall, state: str | None, answers: Json) -> Json:
        """Go on. Under each question's key, `answers` has an `action`, accept or decline, and any `content`."""
