"""What the model is told it can call."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import msgspec

from toolloop import sandbox
from toolloop.context import definitions
from toolloop.context.definitions import Entry, Style
from toolloop.context.exchanges import Exchange
from toolloop.context.outline import size
from toolloop.contracts import RUN_PROGRAM
from toolloop.files import in_programs as file_functions
from toolloop.limits import KB
from toolloop.model import features
from toolloop.model.protocols.shapes import Function, Namespace, Protocol
from toolloop.tools import areas
from toolloop.tools.base import Tool
from toolloop.tools.toolbox import MANY

# Hosted search needs every deferred definition in every request.
HOSTED_BYTES = 64 * KB
# The tools that need no search, together.
_IN_VIEW_BYTES = 64 * KB
# One definition among many. The latest tools that our search found get this much, and some more get a brief one.
_FULL_BYTES, _ALL_FULL_BYTES = 12 * KB, 40 * KB
_BRIEF_BYTES, _ALL_BRIEF_BYTES = 2 * KB, 16 * KB
_AREAS_BYTES = 6 * KB
# Chat Completions takes 128 tools.
_MOST_LOADED = 64
_NAMESPACE_SIZE = 9


class Loaded(NamedTuple):
    """The deferred tools that the conversation has found or called."""

    latest_first: tuple[Tool, ...] = ()
    # The order in which they are shown, so that a new one leaves the request's prefix as it was.
    as_found: tuple[Tool, ...] = ()


class Menu(NamedTuple):
    """Its methods build schemas, so they do not belong on the event loop."""

    protocol: Protocol
    tools: tuple[Tool, ...]
    # Each of these is hosted, local or off.
    programs: str
    search: str
    # For local search: the tool that does it, and what it has found so far.
    search_tool: Tool
    loaded: Loaded
    # The features that the server has rejected.
    avoid: frozenset[str]
    # The conversation has attachments.
    reads_files: bool

    @property
    def strict(self) -> bool:
        return self.avoid.isdisjoint((features.STRICT, features.STRICT_FIELD))

    def encoded(self) -> msgspec.Raw | None:
        """The request's `tools`."""
        tools = self.protocol.tools(self._definitions())
        for tool in tools if features.STRICT_FIELD in self.avoid else ():
            for member in tool.get("tools", [tool]):
                member.get("function", member).pop("strict", None)
        return msgspec.Raw(msgspec.json.encode(tools)) if tools else None

    def hosted_bytes(self) -> int:
        """The size of what hosted search defers. Counting stops past HOSTED_BYTES, so a large API costs no more."""
        total = 0
        for tool in self._deferred():
            if (total := total + self._entry(tool, _FULL_BYTES).size) > HOSTED_BYTES:
                break
        return total

    def _definitions(self) -> list[Function | Namespace]:
        deferred = self._deferred()
        hidden = set(deferred)
        shown, loaded = self._in_view([tool for tool in self.tools if tool not in hidden]), self._loaded()
        stubs = [entry.stub for entry in (*shown, *loaded) if entry.stub]
        return [
            *(entry.function for entry in shown if entry.function),
            *([self._search_function(deferred)] if self.search == "local" else []),
            *([self._run_program(stubs, bool(deferred))] if self.programs == "local" else []),
            # Loaded tools go last, so that the request's prefix stays the same for the prompt cache.
            *(entry.function for entry in loaded if entry.function),
            *(self._namespaces(deferred) if self.search == "hosted" else []),
        ]

    def _deferred(self) -> list[Tool]:
        if self.search == "off":
            return []
        # A tool for local programs alone has no definition that a server could find.
        unfindable = "programs" if (self.search, self.programs) == ("hosted", "local") else ""
        return [tool for tool in _deferrable(self.tools) if tool.policy.callers != unfindable]

    def _entry(self, tool: Tool, room: int, deferred: bool = True, if_cut: str = "") -> Entry:
        return definitions.entry(tool, Style(self.programs, self.strict, self.avoid), room, deferred, if_cut)

    def _in_view(self, tools: list[Tool]) -> list[Entry]:
        """The small ones are shown whole, and the others share the room that is left."""
        if len(tools) > MANY:
            return [self._entry(tool, _FULL_BYTES, deferred=False) for tool in tools]
        entries: dict[Tool, Entry] = {}
        left = _IN_VIEW_BYTES
        for tool in sorted(tools, key=lambda tool: size([tool.description, tool.parameters, tool.returns])):
            entries[tool] = self._entry(tool, max(left // (len(tools) - len(entries)), _BRIEF_BYTES), deferred=False)
            left -= entries[tool].size
        return [entries[tool] for tool in tools]

    def _loaded(self) -> list[Entry]:
        entries: dict[Tool, Entry] = {}
        for room, left, if_cut in (
            (_FULL_BYTES, _ALL_FULL_BYTES, ""),
            (_BRIEF_BYTES, _ALL_BRIEF_BYTES, "Search for this tool's exact name to see more."),
        ):
            for tool in self.loaded.latest_first[len(entries) :]:
                entry = self._entry(tool, room, if_cut=if_cut)
                if (left := left - entry.size) < 0:
                    break
                entries[tool] = entry
        return [entries[tool] for tool in self.loaded.as_found if tool in entries]

    def _search_function(self, deferred: list[Tool]) -> Function:
        function = self._entry(self.search_tool, _FULL_BYTES).function
        assert function, "The search tool is called directly."
        listed = "\n".join(["There are tools for:", *areas.listed(deferred, _AREAS_BYTES)])
        description = f"{function.description}\n{areas.language_advice(deferred)}"
        return replace(function, description=description, parameters=definitions.noted(function.parameters, listed))

    def _namespaces(self, tools: list[Tool]) -> list[Namespace]:
        namespaces: list[Namespace] = []
        for group, members in itertools.groupby(sorted(tools, key=lambda tool: tool.group), lambda tool: tool.group):
            for batch in itertools.batched(members, _NAMESPACE_SIZE, strict=False):
                name = f"{re.sub(r'[^A-Za-z0-9]+', '_', group).strip('_')[:40] or 'tools'}_{len(namespaces) + 1}"
                description = f"{group or 'Tools'}: {', '.join(tool.name for tool in batch)}"
                functions = [function for tool in batch if (function := self._entry(tool, _FULL_BYTES).function)]
                namespaces.append(Namespace(name, description, functions))
        return namespaces

    def _run_program(self, stubs: list[str], more: bool) -> Function:
        for_files = file_functions.WRITING | (file_functions.READING if self.reads_files else {})
        stubs = stubs + [stub for name, stub in for_files.items() if all(tool.name != name for tool in self.tools)]
        if more:
            stubs.append("# Tools found by tool search can be called in the same way, with keyword arguments.")
        # The signatures stand here because Chat Completions caps a function's own description.
        properties = {"code": {"type": "string", "description": "\n".join(["Can call:", *stubs])}}
        parameters = {"type": "object", "properties": properties, "required": ["code"], "additionalProperties": False}
        return Function(name=RUN_PROGRAM, description=sandbox.GUIDE, parameters=parameters, strict=True)


def loaded_in(exchanges: list[Exchange], tools: Mapping[str, Tool]) -> Loaded:
    deferred = {tool.name: tool for tool in _deferrable(tuple(tools.values()))}
    used = [[deferred[name] for name in names if name in deferred] for names in _names_used(exchanges)]
    latest_first = tuple(dict.fromkeys(itertools.chain(*used)))[:_MOST_LOADED]
    kept = set(latest_first)
    return Loaded(latest_first, tuple(tool for tool in dict.fromkeys(itertools.chain(*used[::-1])) if tool in kept))


def _names_used(exchanges: list[Exchange]) -> Iterator[list[str]]:
    """For each exchange, the latest first."""
    paused = True
    for exchange in reversed(exchanges):
        # A hosted program's calls count once it has ended, so that they push out no tool that it has yet to call.
        paused = paused and bool(exchange.step and exchange.step.open_programs)
        yield exchange.loaded if paused else [*exchange.loaded, *exchange.called]


def _deferrable(tools: tuple[Tool, ...]) -> list[Tool]:
    """The app's own few tools stay in view beside a large API."""
    grouped = [tool for tool in tools if tool.group]
    return grouped if len(tools) - len(grouped) <= MANY else list(tools)
