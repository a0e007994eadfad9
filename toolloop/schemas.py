"""JSON Schema: checking values, and rewriting a schema into the subset that strict mode accepts."""

import re
from collections import deque
from collections.abc import Callable
from typing import Any

import jsonschema_rs

from toolloop import jsontext, limits
from toolloop.jsontext import Json
from toolloop.mismatches import Mismatches

TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_SCALARS = ["string", "number", "boolean", "null"]
_DEFINITIONS = ("$defs", "definitions")
_NO_STRICT_FORM = ("allOf", "not", "if", "patternProperties", "prefixItems", "dependentSchemas", "$dynamicRef")
# Keywords that Azure's strict mode lacks. The model reads them in the description, and `checker` enforces them.
_HINTS = ("format", "pattern", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_HINTS_ON_SIZE = ("minLength", "maxLength", "minItems", "maxItems", "uniqueItems", "default")
# Servers compile a pattern with Python's `re`, which has neither Unicode classes nor this form of named group.
_NON_PORTABLE_PATTERN = re.compile(r"\\[pP]\{|\(\?<[A-Za-z]")


class _NotStrict(Exception):
    """The schema has no form that strict mode accepts."""


def checker(schema: Json) -> Callable[[Any], str]:
    """A function that says what is wrong with a value, or "". Raises ValueError for a bad schema; fetches nothing."""
    try:
        validator = jsonschema_rs.validator_for(schema, offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(jsontext.clip(str(error).partition("\n")[0], 300)) from None
    return lambda value: "" if validator.is_valid(value) else Mismatches(schema).describe(value)


def check_given(schema: Json) -> Json:
    """For the schema of an object that a request or a file gives. Raises ValueError."""
    if len(jsontext.dumps(schema).encode()) > limits.SCHEMA_BYTES:
        raise ValueError(f"it is over the limit of {limits.SCHEMA_BYTES // limits.KB} KB")
    if schema.get("type", "object" if "properties" in schema else None) != "object":
        raise ValueError('it must be a JSON Schema with "type": "object" at its top')
    try:
        checker(schema)
        strict(schema, from_sample=True)
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"it is not a JSON Schema that stands by itself: {error}") from None
    return schema


def portable(node: Any) -> Json:
    """The schema as servers take it outside strict mode. It may allow more than the original, which is checked here."""
    if not isinstance(node, dict):
        return {}
    repaired = dict(node)
    for keyword in ("properties", *_DEFINITIONS):
        if isinstance(node.get(keyword), dict):
            repaired[keyword] = {name: portable(entry) for name, entry in node[keyword].items()}
    for keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
        if keyword in node:
            repaired[keyword] = [portable(option) for option in node[keyword]]
    if isinstance(node.get("additionalProperties"), dict):
        repaired["additionalProperties"] = portable(node["additionalProperties"])
    if "array" in _types(node) or "items" in node:
        # Servers refuse an array without `items`, and a tuple has none.
        members = node["items"] if isinstance(node.get("items"), list) else node.get("prefixItems", [])
        options = [portable(member) for member in (*members, node.get("items")) if isinstance(member, dict)]
        options = [option for place, option in enumerate(options) if option not in options[:place]]
        repaired["items"] = {"anyOf": options} if len(options) > 1 else next(iter(options), {})
    if "object" in _types(node):
        repaired["properties"] = {name: {} for name in node.get("required", ())} | repaired.get("properties", {})
    if _NON_PORTABLE_PATTERN.search(str(node.get("pattern", ""))):
        repaired["description"] = f"{node.get('description', '')} (pattern: {repaired.pop('pattern')})".strip()
    return repaired


def null_differs_from_absent(schema: Json) -> bool:
    """Whether some optional property takes null and has another default."""

    def differs(node: Any) -> bool:
        if not isinstance(node, dict):
            return isinstance(node, list) and any(map(differs, node))
        properties = node.get("properties") if node.get("type") == "object" else None
        return any(map(differs, node.values())) or any(
            entry.get("default", ...) is not None and any(map(_is_nullable, branches([entry], schema)))
            for name, entry in (properties or {}).items()
            if name not in node.get("required", ())
        )

    return differs(schema)


def strict(schema: Json, *, from_sample: bool = False) -> Json | None:
    """The schema with every property required, optional ones nullable; None where it has no strict form.

    A generator leaves the type out where its sample had `null` or `[]`. `from_sample` reads that as any scalar.
    """
    try:
        rewritten = _strict(schema, from_sample)
    except _NotStrict:
        return None
    return rewritten if rewritten.get("type") == "object" else None


def without_added_nulls(value: Any, schema: Json) -> Any:
    """Undo `strict` on a value: drop each null that stands for an optional property left out."""

    def clean(value: Any, nodes: list[Any]) -> Any:
        options = branches(nodes, schema)
        if isinstance(value, list):
            return [clean(item, [branch.get("items") for branch in options]) for item in value]
        if not isinstance(value, dict):
            return value
        cleaned = {}
        for name, item in value.items():
            declared = [branch["properties"][name] for branch in options if name in branch.get("properties", ())]
            if item is not None or not declared or any(map(_is_nullable, branches(declared, schema))):
                cleaned[name] = clean(item, declared)
        return cleaned

    return clean(value, [schema])


def resolve(reference: str, root: Json) -> Any:
    """What a `$ref` within `root` points at; None where it points elsewhere."""
    try:
        return jsontext.pointed_at(root, reference)
    except LookupError:
        return None


def branches(nodes: list[Any], root: Json) -> list[Json]:
    """The schemas that `nodes` stand for, through references and unions, nearest first."""
    found: dict[int, Json] = {}
    pending = deque(nodes)
    while pending:
        node = pending.popleft()
        if isinstance(node, dict) and id(node) not in found:
            found[id(node)] = node
            pending += [resolve(node["$ref"], root)] if "$ref" in node else []
            pending += [option for keyword in ("allOf", "anyOf", "oneOf") for option in node.get(keyword, ())]
    return list(found.values())


def _types(node: Json) -> list[str]:
    declared = node.get("type", "object" if "properties" in node else [])
    return [declared] if isinstance(declared, str) else list(declared)


def _is_nullable(node: Json) -> bool:
    if "enum" in node or "const" in node:
        return None in (node["enum"] if "enum" in node else [node["const"]])
    return "null" in _types(node) or not node.keys() - {"title", "description", "default"}


def _strict(node: Any, from_sample: bool) -> Json:
    if not isinstance(node, dict) or any(keyword in node for keyword in _NO_STRICT_FORM):
        raise _NotStrict
    rewritten = _strict_shape(node, from_sample)
    hints = [f"{key}: {jsontext.dumps(node[key])}" for key in _HINTS + _HINTS_ON_SIZE if node.get(key) is not None]
    description = f"{node.get('description', '')} {f'({", ".join(hints)})' if hints else ''}".strip()
    if description:
        # Strict mode allows nothing beside a reference.
        rewritten = {**({"anyOf": [rewritten]} if "$ref" in rewritten else rewritten), "description": description}
    for keyword in _DEFINITIONS:
        if keyword in node:
            rewritten[keyword] = {name: _strict(entry, from_sample) for name, entry in node[keyword].items()}
    return rewritten


def _strict_shape(node: Json, from_sample: bool) -> Json:
    types = _types(node)
    if "$ref" in node:
        if node["$ref"] != "#" and node["$ref"].rpartition("/")[0].removeprefix("#/") not in _DEFINITIONS:
            raise _NotStrict
        return {"$ref": node["$ref"]}
    if options := node.get("anyOf") or node.get("oneOf"):
        if "properties" in node:
            raise _NotStrict
        return {"anyOf": [_strict(option, from_sample) for option in options]}
    if not types and not from_sample:
        raise _NotStrict
    shape: Json = {"type": types[0] if len(types) == 1 else types or _SCALARS}
    if "enum" in node or "const" in node:
        shape["enum"] = node["enum"] if "enum" in node else [node["const"]]
    if "array" in types:
        shape["items"] = _strict(node.get("items", {}), from_sample)
    if "object" in types:
        required = node.get("required", [])
        if "properties" not in node or node.get("additionalProperties") or set(required) - node["properties"].keys():
            raise _NotStrict
        properties = {name: _strict(entry, from_sample) for name, entry in node["properties"].items()}
        shape["properties"] = {name: part if name in required else _or_null(part) for name, part in properties.items()}
        shape |= {"required": list(properties), "additionalProperties": False}
    return shape


def _or_null(node: Json) -> Json:
    if any(_is_nullable(option) for option in node.get("anyOf", [node])):
        return node
    if "anyOf" in node:
        return {**node, "anyOf": [*node["anyOf"], {"type": "null"}]}
    if "$ref" in node or "enum" in node or node["type"] == "object":
        return {"anyOf": [node, {"type": "null"}]}
    return {**node, "type": [*_types(node), "null"]}
