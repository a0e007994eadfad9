"""An answer's JSON Schema as Power Automate's designer takes it: no references, no unions, at most one type a field.

Constraints are left out. The app has checked the answer already, and a run without an answer has an empty output.
"""

from typing import Any

from toolloop import schemas
from toolloop.jsontext import Json

# Written out in full, definitions that refer to each other can grow exponentially.
_MOST_FIELDS = 10_000


def output_schema(schema: Json) -> Json:
    def field(nodes: list[Any], title: str, enclosing: frozenset[int], room: int) -> Json:
        parts = schemas.branches(nodes, schema)
        # The nearest title or description wins, such as the one beside a reference.
        texts = {key: part[key] for part in reversed(parts) for key in ("title", "description") if part.get(key)}
        shown: Json = {"x-ms-summary": texts.pop("title", title), **texts}
        if kind := _one_type(parts):
            shown["type"] = kind
        # Where a schema contains itself, the inner one is shown without its members.
        unseen = [part for part in parts if id(part) not in enclosing]
        enclosing |= {id(part) for part in parts}
        if kind == "array":
            items = [item for part in unseen for item in (*part.get("prefixItems", ()), part.get("items"))]
            shown["items"] = field(items, f"{title} item", enclosing, room)
        members = [part["properties"] for part in unseen if "properties" in part]
        names = dict.fromkeys(name for each in members for name in each)
        if kind == "object" and 0 < len(names) <= room:
            shown["properties"] = {
                name: field([each.get(name) for each in members], name, enclosing, room // len(names)) for name in names
            }
        return shown

    return field([schema], "Output", frozenset(), _MOST_FIELDS) | {"type": "object", "x-ms-summary": "Output"}


def _one_type(parts: list[Json]) -> str:
    """Empty for a value that can have several, which the designer then offers as it is."""
    types = {name for part in parts for name in _types(part)} - {"null"}
    if types == {"integer", "number"}:
        return "number"
    return types.pop() if len(types) == 1 else ""


def _types(part: Json) -> list[str]:
    if "type" in part:
        return [part["type"]] if isinstance(part["type"], str) else list(part["type"])
    if "prefixItems" in part or "items" in part:
        return ["array"]
    if "properties" in part:
        return ["object"]
    values = [part["const"]] if "const" in part else part.get("enum", ())
    return [schemas.TYPE_NAMES.get(type(value), "null") for value in values]
