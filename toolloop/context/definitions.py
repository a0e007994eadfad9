"""One tool as the model is shown it, within a size. Its arguments are checked against the whole schema all the same."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from toolloop import jsontext, schemas
from toolloop.context.outline import outline, size
from toolloop.contracts import RUN_PROGRAM
from toolloop.jsontext import Json
from toolloop.model import features
from toolloop.model.protocols.shapes import Function
from toolloop.tools import signatures
from toolloop.tools.base import Tool

_CALLERS = {"direct": ["direct"], "programs": ["programmatic"], "both": ["direct", "programmatic"]}
_ERROR: Json = {
    "type": "object",
    "description": "Present, in place of every other field, when the call failed. Check it before using a result.",
    "properties": {"code": {"type": "string"}, "message": {"type": "string"}},
    "required": ["code", "message"],
    "additionalProperties": False,
}
_CUT = "This schema is cut for size. Fields that it leaves out may still be given."


class Style(NamedTuple):
    # Hosted, local or off.
    programs: str
    strict: bool
    # The features that the server has rejected.
    avoid: frozenset[str]


class Entry(NamedTuple):
    # None for a tool that only local programs can call.
    function: Function | None
    # Its signature, to be listed in `run_program`.
    stub: str
    size: int


@lru_cache(1024)
def entry(tool: Tool, style: Style, room: int, deferred: bool, if_cut: str = "") -> Entry:
    """`if_cut` tells the model how to see more of the tool."""
    in_programs = style.programs == "local" and tool.policy.callers != "direct"
    if in_programs and tool.policy.callers == "programs":
        description = _description(tool, room)
        stub = f'{signatures.signature(tool, room - size(description))}:\n    """{description}"""'
        return Entry(None, stub, size(stub))
    stub, note = "", ""
    if in_programs and deferred:
        # The definition has the arguments, and `run_program` stays the same for the prompt cache.
        note = f"In {RUN_PROGRAM} it returns {signatures.returned(tool, room // 4)}"
    elif in_programs:
        stub = signatures.signature(tool, room // 3)
    function = _function(tool, style, room - size(stub), note, if_cut)
    return Entry(function, stub, size(function) + size(stub))


def _function(tool: Tool, style: Style, room: int, note: str, if_cut: str) -> Function:
    function = Function(name=tool.name, description=_description(tool, room), parameters={}, strict=False)
    if style.programs == "hosted":
        function = replace(function, callers=_CALLERS[tool.policy.callers])
        if features.OUTPUT_SCHEMAS in style.avoid:
            returned = signatures.returned(tool, room // 4)
            told = f'\nIt returns {returned}, or on failure only {{"error": {{"code", "message"}}}}.'
            function = replace(function, description=function.description + told)
        else:
            # The arguments come first, and their strict form is larger.
            share = max(room // 4, room - size(function) - 2 * size(tool.parameters) - size(_ERROR))
            returns = tool.returns if size(tool.returns) <= share else outline(tool.returns, share)
            function = replace(function, output_schema=schemas.portable(_or_error(returns)))
    room -= size(function) + size({"description": note})
    # Quoted as text, a schema grows by its escapes.
    as_text = features.SCHEMA_OF + tool.name in style.avoid
    parameters, strict = _parameters(tool, style.strict and not as_text, room * 3 // 4 if as_text else room, if_cut)
    if as_text:
        parameters = {"type": "object", "properties": {}, "description": jsontext.dumps(parameters)}
    return replace(function, parameters=noted(parameters, note), strict=strict)


def _parameters(tool: Tool, strict: bool, room: int, if_cut: str) -> tuple[Json, bool]:
    """The schema, and whether it is strict. A cut one is not, or the model could not give what it leaves out."""
    if size(tool.parameters) <= room:
        if strict and tool.strict_parameters and size(tool.strict_parameters) <= room:
            return tool.strict_parameters, True
        if size(whole := schemas.portable(tool.parameters)) <= room:
            return whole, False
    note = f"{_CUT} {if_cut}".strip()
    return noted(outline(tool.parameters, room - size({"description": note})), note), False


def noted(parameters: Json, note: str) -> Json:
    """Notes stand in the schema because Chat Completions caps a function's own description."""
    return {**parameters, "description": f"{parameters.get('description', '')}\n{note}".strip()} if note else parameters


def _description(tool: Tool, room: int) -> str:
    return signatures.clipped(tool.description, room // 3)


def _or_error(returns: Json) -> Json:
    """A failed call has `error` and no other field. Nulls in their place would count as 0 in JavaScript."""
    properties = returns.get("properties", {})
    error = {"anyOf": [properties["error"], _ERROR]} if "error" in properties else _ERROR
    return {**returns, "properties": {**properties, "error": error}, "required": []}
