"""An agent: the instructions, tools and budgets with which a run works."""

from dataclasses import dataclass, replace
from typing import get_args

from toolloop.journal.entries import Request
from toolloop.jsontext import Json
from toolloop.settings import Programs, Settings

DEFAULT_INSTRUCTIONS = "You answer questions with the tools you are given. Answer in the user's language."


@dataclass(frozen=True)
class Agent:
    instructions: str
    programs: str
    max_rounds: int
    max_program_resumes: int
    max_tool_calls: int
    max_tokens: int
    # None stands for every tool.
    tools: frozenset[str] | None = None
    output_schema: Json | None = None

    @classmethod
    def from_settings(cls, settings: Settings) -> "Agent":
        return cls(
            instructions=settings.text("TOOLLOOP_INSTRUCTIONS") or DEFAULT_INSTRUCTIONS,
            programs=settings.choice("TOOLLOOP_PROGRAMS", get_args(Programs)),
            max_rounds=int(settings.number("TOOLLOOP_MAX_ROUNDS")),
            max_program_resumes=int(settings.number("TOOLLOOP_MAX_PROGRAM_RESUMES")),
            max_tool_calls=int(settings.number("TOOLLOOP_MAX_TOOL_CALLS")),
            max_tokens=int(settings.number("TOOLLOOP_MAX_TOKENS")),
        )

    def as_asked(self, request: Request) -> "Agent":
        return replace(
            self,
            instructions=request.instructions or self.instructions,
            programs=request.programs or self.programs,
            tools=None if request.tools is None else frozenset(request.tools),
            output_schema=request.output_schema,
        )
