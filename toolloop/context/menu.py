"""What the model is told it can call."""

import itertools
import re
from typing import NamedTuple

import msgspec

from toolloop import jsontext, sandbox, schemas
from toolloop.contracts import RUN_PROGRAM
from toolloop.files import in_programs as file_functions
from toolloop.jsontext import Json
from toolloop.model import features
from toolloop.model.protocols.shapes import Function, Namespace, Protocol
from toolloop.tools import signatures
from toolloop.tools.base import Tool
from toolloop.tools.toolbox import MANY

_NAMESPACE_SIZE = 9
_CALLERS = {"direct": ["direct"], "programs": ["programmatic"], "both": ["direct", "programmatic"]}
_ERROR: Json = {
    "type": "object",
    "description": "Present, in place of every other field, when the call failed. Check it before using a result.",
    "properties": {"code": {"type": "string"}, "message": {"type": "string"}},
    "required": ["code", "message"],
    "additionalProperties": False,
}


class Menu(NamedTuple):
    protocol: Protocol
    tools: tuple[Tool, ...]
    # Each of these is hosted, local or off.
    programs: str
    search: str
    # For local search: the tool that does it, and what it has found so far.
    search_tool: Tool
    loaded: tuple[Tool, ...]
    # The features that the server has rejected.
    avoid: frozenset[str]
    # The conversation has attachments.
    reads_files: bool

    @property
    def strict(self) -> bool:
        return self.avoid.isdisjoint((features.STRICT, features.STRICT_FIELD))

    def encoded(self) -> msgspec.Raw | None:
        """The request's `tools`. This is slow for a large API."""
        tools = self.protocol.tools(self._definitions())
        for tool in tools if features.STRICT_FIELD in self.avoid else ():
            for member in tool.get("tools", [tool]):
                member.get("function", member).pop("strict", None)
        return msgspec.Raw(msgspec.json.encode(tools)) if tools else None

    def _definitions(self) -> list[Function | Namespace]:
        tools, deferred = self.tools, self._deferred(self.tools)
        shown = [tool for tool in tools if tool not in deferred] + [self.search_tool] * (self.search == "local")
        # Loaded tools go last, so that the request's prefix stays the same for the prompt cache.
        loaded = [tool for tool in self.loaded if tool in deferred]
        return [
            *map(self._function, filter(self._has_definition, shown)),
            *([_run_program(shown, bool(deferred), self.reads_files)] if self.programs == "local" else []),
            *map(self._function, filter(self._has_definition, loaded)),
            *(self._namespaces([tool for tool in tools if tool in deferred]) if self.search == "hosted" else []),
        ]

    def _deferred(self, tools: tuple[Tool, ...]) -> set[Tool]:
        if self.search == "off":
            return set()
        # The app's own few tools stay in view beside a large API.
        own = {tool for tool in tools if not tool.group}
        deferred = set(tools) - own if len(own) <= MANY else set(tools)
        return set(filter(self._has_definition, deferred)) if self.search == "hosted" else deferred

    def _has_definition(self, tool: Tool) -> bool:
        """A tool for local programs alone appears as a signature only."""
        return self.programs != "local" or tool.policy.callers != "programs"

    def _function(self, tool: Tool, note: str = "") -> Function:
        strict = tool.strict_parameters if self.strict else None
        parameters = strict or schemas.portable(tool.parameters)
        if features.SCHEMA_OF + tool.name in self.avoid:
            strict, parameters = None, {"type": "object", "properties": {}, "description": jsontext.dumps(parameters)}
        hosted = self.programs == "hosted"
        with_schema = hosted and features.OUTPUT_SCHEMAS not in self.avoid
        if hosted and not with_schema:
            note += f'\nIt returns {signatures.returned(tool)}, or on failure only {{"error": {{"code", "message"}}}}.'
        return Function(
            name=tool.name,
            description=tool.description + note,
            parameters=parameters,
            strict=strict is not None,
            callers=_CALLERS[tool.policy.callers] if hosted else None,
            output_schema=schemas.portable(_or_error(tool.returns)) if with_schema else None,
        )

    def _namespaces(self, tools: list[Tool]) -> list[Namespace]:
        namespaces: list[Namespace] = []
        for group, members in itertools.groupby(sorted(tools, key=lambda tool: tool.group), lambda tool: tool.group):
            for batch in itertools.batched(members, _NAMESPACE_SIZE, strict=False):
                name = f"{re.sub(r'[^A-Za-z0-9]+', '_', group).strip('_')[:40] or 'tools'}_{len(namespaces) + 1}"
                description = f"{group or 'Tools'}: {', '.join(tool.name for tool in batch)}"
                namespaces.append(Namespace(name, description, [self._function(t, self._note(t)) for t in batch]))
        return namespaces

    def _note(self, tool: Tool) -> str:
        in_programs = self.programs == "local" and tool.policy.callers != "direct"
        return f"\nIn {RUN_PROGRAM} it returns {signatures.returned(tool)}" if in_programs else ""


def _or_error(returns: Json) -> Json:
    """A failed call has `error` and no other field. Nulls in their place would count as 0 in JavaScript."""
    properties = returns.get("properties", {})
    error = {"anyOf": [properties["error"], _ERROR]} if "error" in properties else _ERROR
    return {**returns, "properties": {**properties, "error": error}, "required": []}


def _run_program(tools: list[Tool], more: bool, reads_files: bool) -> Function:
    # A tool that can also be called directly is described in its own definition.
    stubs = [
        signatures.signature(tool) + f':\n    """{tool.description}"""' * (tool.policy.callers == "programs")
        for tool in tools
        if tool.policy.callers != "direct"
    ]
    for_files = file_functions.WRITING | (file_functions.READING if reads_files else {})
    stubs += [stub for name, stub in for_files.items() if all(tool.name != name for tool in tools)]
    if more:
        stubs.append("# Tools found by tool search can be called in the same way.")
    # The signatures stand here because Chat Completions caps a function's own description.
    code = {"type": "string", "description": "\n".join(["Can call:", *stubs])}
    parameters = {"type": "object", "properties": {"code": code}, "required": ["code"], "additionalProperties": False}
    return Function(name=RUN_PROGRAM, description=sandbox.GUIDE, parameters=parameters, strict=True)
