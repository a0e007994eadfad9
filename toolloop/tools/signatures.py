"""A tool as a Python signature, for a model that writes programs."""

from collections.abc import Callable
from typing import Any

from toolloop import schemas
from toolloop.jsontext import Json
from toolloop.tools.base import Tool

_PYTHON_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
# Deeper than this, and through recursion, a shape costs more tokens than it is worth.
_DEPTH = 5
_RESULT_BYTES = 3000


def signature(tool: Tool, room: int) -> str:
    """In about this many bytes."""
    required = tool.parameters.get("required", ())

    def parameters(depth: int) -> str:
        return ", ".join(
            f"{name}: {_type(node, tool.parameters, depth)}{'' if name in required else ' = ...'}"
            for name, node in tool.parameters.get("properties", {}).items()
        )

    result = returned(tool, room // 2)
    listed = _deepest(parameters, room - len(f"async def {tool.name}(*, ) -> {result}".encode()))
    return f"async def {tool.name}({f'*, {listed}' if listed else ''}) -> {result}"


def returned(tool: Tool, room: int) -> str:
    return _deepest(lambda depth: _type(tool.returns, tool.returns, depth), min(room, _RESULT_BYTES))


def clipped(text: str, room: int) -> str:
    """To this many bytes."""
    data = text.encode()
    return text if len(data) <= room else data[: max(room - 3, 0)].decode(errors="ignore") + "…"


def _deepest(write: Callable[[int], str], room: int) -> str:
    """Each level can be many times larger than the last, so none is written after the first that is too large."""
    fitting = ""
    for depth in range(_DEPTH + 1):
        if len((text := write(depth)).encode()) > room:
            # The start of a row's fields says more than `list[dict]`.
            return fitting if len(fitting) > room // 3 else clipped(text, room)
        fitting = text
    return fitting


def _type(node: Any, root: Json, depth: int) -> str:
    if not isinstance(node, dict) or (depth < 0 and "$ref" in node):
        return "Any"
    if "$ref" in node:
        return _type(schemas.resolve(node["$ref"], root), root, depth - 1)
    if "enum" in node and depth >= 0:
        return f"Literal[{', '.join(map(repr, node['enum']))}]"
    if options := node.get("anyOf") or node.get("oneOf"):
        union = " | ".join(dict.fromkeys(_type(option, root, depth) for option in options))
        return union.replace("int | float", "float")
    kind = node.get("type")
    if isinstance(kind, list):
        return " | ".join(_type({**node, "type": member}, root, depth) for member in kind)
    if kind == "array":
        return f"list[{_type(node.get('items'), root, depth - 1)}]" if depth >= 0 else "list"
    if properties := node.get("properties") if kind == "object" and depth >= 0 else None:
        return "{" + ", ".join(f'"{name}": {_type(entry, root, depth - 1)}' for name, entry in properties.items()) + "}"
    return "dict" if kind == "object" else _PYTHON_TYPES.get(str(kind), "Any")
