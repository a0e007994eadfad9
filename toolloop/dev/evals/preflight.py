"""Checking the cases against the app before any is run, so that a slip costs no tokens and passes no check."""

import re
from difflib import get_close_matches
from functools import partial

from toolloop import clock
from toolloop.agents.agent import DEFAULT, slug
from toolloop.api import asking, bodies
from toolloop.api.documents import RunRequest
from toolloop.callers import Caller
from toolloop.concurrency import set_up
from toolloop.contracts import DELEGATE, RUN_PROGRAM
from toolloop.dev.evals import checks
from toolloop.dev.evals.cases import BadCase, CallPattern, Case
from toolloop.errors import Failure
from toolloop.runtime import Runtime
from toolloop.tools.base import Tool
from toolloop.tools.search import SEARCH_TOOLS


async def check(cases: list[Case], runtime: Runtime) -> None:
    """Raises BadCase."""
    await runtime.toolbox.ready()
    tools = runtime.toolbox.tools | (await mcp.current(mcp.by_name) if (mcp := await runtime.mcp()) else {})
    delegates = {DELEGATE + slug(name) for name in (await runtime.roster()).agents}
    for case in cases:
        try:
            asked = bodies.read_object(case.request, RunRequest)
            await asking.usable_agent(runtime, asked.agent or DEFAULT, Caller(roles=tuple(case.roles)))
            await set_up(partial(_check_case, case, asked, tools, delegates))
        except (Failure, ValueError) as error:
            cause = str(error).replace("; GET /api/agents lists them", "").rstrip(".")
            raise BadCase(case.line, f"in the case {case.name!r}: {cause}") from None


def _check_case(case: Case, asked: RunRequest, tools: dict[str, Tool], delegates: set[str]) -> None:
    if asked.time_zone:
        clock.check_zone(asked.time_zone)
    if asked.output_schema:
        bodies.check_schema(asked.output_schema, "output_schema")
    for pattern in case.expect.regex:
        try:
            checks.compiled(pattern)
        except re.error as error:
            raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
    of_the_loop = {RUN_PROGRAM, SEARCH_TOOLS, *delegates}
    known = {*tools, *of_the_loop, *(tool.name for tool in asked.client_tools or ())}
    for call in (*case.recorded, *case.expect.calls, *case.expect.not_called, *map(CallPattern, asked.tools or ())):
        if call.tool not in known:
            similar = get_close_matches(call.tool, known, 1)
            raise ValueError(f"there is no tool {call.tool!r}" + (f"; the closest is {similar[0]}" if similar else ""))
        if call.arguments and call.tool in tools:
            _check_argument_names(call, tools[call.tool])
    for recording in case.recorded:
        if recording.tool in of_the_loop:
            raise ValueError(f"{recording.tool} cannot be recorded; record the tools that it leads to")
        if recording.tool in tools and not recording.error:
            tools[recording.tool].write_result(recording.result_object)


def _check_argument_names(call: CallPattern, tool: Tool) -> None:
    names = tool.parameters.get("properties", {})
    if tool.parameters.get("additionalProperties") is False and (unknown := call.arguments.keys() - names):
        raise ValueError(f"{tool.name} has no argument {min(unknown)!r}. It has: {', '.join(names) or 'none'}")
