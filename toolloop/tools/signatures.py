"""A tool as a Python signature, for a model that writes programs."""

from typing import Any

from toolloop import jsontext, schemas
from toolloop.jsontext import Json
from toolloop.tools.base import Tool

_PYTHON_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
# Deeper than this, and through recursion, a shape costs more tokens than it is worth.
_DEPTH = 5


def signature(tool: Tool) -> str:
    required = tool.parameters.get("required", ())
    parameters = ", ".join(
        f"{name}: {_type(node, tool.parameters, _DEPTH)}{'' if name in required else ' = ...'}"
        for name, node in tool.parameters.get("properties", {}).items()
    )
    return f"async def {tool.name}({f'*, {parameters}' if parameters else ''}) -> {returned(tool)}"


def returned(tool: Tool) -> str:
    return jsontext.clip(_type(tool.returns, tool.returns, _DEPTH), 1500)


def _type(node: Any, root: Json, depth: int) -> str:
    if not isinstance(node, dict) or depth < 0:
        return "Any"
    if "$ref" in node:
        return _type(schemas.resolve(node["$ref"], root), root, depth - 1)
    if "enum" in node:
        return f"Literal[{', '.join(map(repr, node['enum']))}]"
    if options := node.get("anyOf") or node.get("oneOf"):
        union = " | ".join(dict.fromkeys(_type(option, root, depth) for option in options))
        return union.replace("int | float", "float")
    kind = node.get("type")
    if isinstance(kind, list):
        return " | ".join(_type({**node, "type": member}, root, depth) for member in kind)
    if kind == "array":
        return f"list[{_type(node.get('items'), root, depth - 1)}]"
    if properties := node.get("properties") if kind == "object" else None:
        return "{" + ", ".join(f'"{name}": {_type(entry, root, depth - 1)}' for name, entry in properties.items()) + "}"
    return "dict" if kind == "object" else _PYTHON_TYPES.get(str(kind), "Any")
