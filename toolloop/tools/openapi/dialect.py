"""OpenAPI's schemas as JSON Schema 2020-12. Keywords that are not named here are dropped."""

import re
from collections.abc import Iterator
from typing import Any

from toolloop import jsontext
from toolloop.jsontext import Json
from toolloop.tools.openapi import names, slips
from toolloop.tools.openapi.document import Document

_SIZES = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_STRUCTURE = {"properties", "additionalProperties", "items", "allOf", "anyOf", "oneOf"}
_DEFS = "#/$defs/"
_OPEN = {"additionalProperties": True}


class Dialect:
    """Converts one file's request schemas, or its reply schemas. What they share is converted once, into `$defs`."""

    def __init__(self, document: Document, *, for_replies: bool) -> None:
        self._document = document
        self._for_replies = for_replies
        # Nodes go by identity, which also catches YAML aliases. Holding them keeps their ids from being reused.
        self._expanded: dict[int, Json] = {}
        self._joined: dict[tuple[int, ...], Json] = {}
        self._names: dict[int, str] = {}
        self._sources: dict[str, Any] = {}
        self._definitions: dict[str, tuple[Json, list[str]]] = {}

    def convert(self, node: Any) -> Json:
        """The schema, with its top level written out. Its references need `definitions`."""
        parts = self._parts(node)
        merged = {key: value for part in parts for key, value in part.items()}
        types = slips.types(parts)
        schema: Json = {"type": types[0] if len(types) == 1 else types} if types else {}
        schema |= _notes(merged) if self._for_replies else _notes(merged) | _constraints(merged)
        if self._for_replies and isinstance(values := merged.get("enum"), list):
            # APIs add values without notice, so in a reply they are only a hint.
            schema["description"] = f"{schema.get('description', '')} Known values: {jsontext.dumps(values)}".strip()
        if "items" in merged:
            schema["items"] = self._nested(self._join([part["items"] for part in parts if "items" in part]))
        schema |= self._properties(parts)
        if isinstance(extra := merged.get("additionalProperties"), dict):
            schema["additionalProperties"] = self._field(extra, required=False) or True
        elif isinstance(extra, bool) and not self._for_replies:
            schema["additionalProperties"] = extra
        schema = self._with_unions(schema, parts)
        if not self._for_replies:
            schema = slips.mended(schema)
        return _or_null(schema) if _is_nullable(merged) else schema

    def default(self, node: Any) -> Any:
        """The default as the file gives it, even if it breaks its schema."""
        return next((part["default"] for part in reversed(self._parts(node)) if "default" in part), None)

    def definitions(self, schema: Json) -> Json:
        """The `$defs` that a converted schema needs. Raises Unsupported where one of them has a bad reference."""
        found: Json = {}
        pending = list(_references(schema))
        while pending:
            if (name := pending.pop()) not in found:
                if name not in self._definitions:
                    definition = self.convert(self._sources[name])
                    self._definitions[name] = definition, list(_references(definition))
                found[name], references = self._definitions[name]
                pending += references
        return {"$defs": found} if found else {}

    def _parts(self, node: Any, visited: set[int] | None = None) -> list[Json]:
        """A schema and all that it inherits through `$ref` and `allOf`, the most specific last."""
        visited = set() if visited is None else visited
        if not isinstance(node, dict) or id(node) in visited:
            return []
        visited.add(id(node))
        bases = [*([self._document.target(node["$ref"])] if "$ref" in node else []), *(node.get("allOf") or ())]
        return [*(part for base in bases for part in self._parts(base, visited)), node]

    def _join(self, nodes: list[Any]) -> Any:
        return nodes[0] if len(nodes) == 1 else self._joined.setdefault(tuple(map(id, nodes)), {"allOf": nodes})

    def _with_unions(self, schema: Json, parts: list[Json]) -> Json:
        # The options of a real oneOf often overlap. A subtype must not inherit the union that lists it.
        unions = [
            options
            for part in parts
            if (options := part.get("anyOf") or part.get("oneOf"))
            and not {id(self._document.follow(option)) for option in options} & set(map(id, parts))
        ]
        if not unions:
            return schema
        shares_object = len(unions) > 1 or bool(schema.keys() & {"properties", "required"})
        converted = [{"anyOf": [self._option(option, shares_object) for option in options]} for options in unions]
        union = {"allOf": converted} if len(converted) > 1 else converted[0]
        option_types = [slips.types(self._parts(option)) for options in unions for option in options]
        return slips.beside_union(schema, union, option_types)

    def _option(self, node: Any, shares_object: bool) -> Json:
        # A closed option would refuse the properties that are declared beside its union.
        if shares_object and any(part.get("additionalProperties") is False for part in self._parts(node)):
            node = self._join([node, _OPEN])
        return self._nested(node)

    def _members(self, parts: list[Json]) -> tuple[Json, list[str]]:
        """The node of each property that travels in this direction, and the names that are required."""
        declared: dict[str, list[Any]] = {}
        for part in parts:
            for name, node in (part.get("properties") or {}).items():
                declared.setdefault(name, []).append(node)
        flag = "writeOnly" if self._for_replies else "readOnly"
        nodes = {name: self._join(versions) for name, versions in declared.items()}
        hidden = {name for name, node in nodes.items() if any(part.get(flag) is True for part in self._parts(node))}
        listed = (str(name) for part in parts if isinstance(part.get("required"), list) for name in part["required"])
        required = [name for name in dict.fromkeys(listed) if name not in hidden]
        return {name: node for name, node in nodes.items() if name not in hidden}, required

    def _properties(self, parts: list[Json]) -> Json:
        nodes, required = self._members(parts)
        if not self._for_replies:
            required = [name for name in required if not self._requires_itself(nodes.get(name))]
        properties = {name: self._field(node, name in required) for name, node in nodes.items()}
        return {key: value for key, value in (("properties", properties), ("required", required)) if value}

    def _requires_itself(self, start: Any) -> bool:
        """Whether a property's value must hold that property again, so that no value ever ends."""
        pending, visited = [start], {id(start)}
        while pending:
            parts = self._parts(pending.pop())
            if any(map(_is_nullable, parts)) or "null" in slips.types(parts):
                continue
            nodes, required = self._members(parts)
            if any(part.get("minItems") for part in parts):
                needed = [part["items"] for part in parts if "items" in part]
            else:
                needed = [nodes[name] for name in required if name in nodes]
            if any(node is start for node in needed):
                return True
            pending += [node for node in needed if id(node) not in visited]
            visited.update(map(id, needed))
        return False

    def _field(self, node: Any, required: bool) -> Json:
        return _or_null(self._nested(node)) if self._for_replies and not required else self._nested(node)

    def _nested(self, node: Any) -> Json:
        if not isinstance(node, dict):
            return {}
        # An allOf of one is how OpenAPI 3.0 puts a description or `nullable` beside a reference.
        base = node["allOf"][0] if len(node.get("allOf") or ()) == 1 else node
        if "$ref" in base and not (node.keys() | base.keys()) & (_STRUCTURE - {"allOf"} | {"enum", "required"}):
            schema = self._reference(self._document.follow(base), base["$ref"].rpartition("/")[2]) | _notes(node)
            return _or_null(schema) if _is_nullable(node) else schema
        if id(node) in self._expanded:
            return self._reference(node, "Shared")
        if node.keys() & {"$ref", *_STRUCTURE}:
            self._expanded[id(node)] = node
        return self.convert(node)

    def _reference(self, node: Any, wanted: str) -> Json:
        if id(node) not in self._names:
            name = self._names[id(node)] = names.unique(re.sub("[^A-Za-z0-9]", "_", wanted), self._sources)
            self._sources[name] = node
        return {"$ref": _DEFS + self._names[id(node)]}


def _notes(node: Json) -> Json:
    notes = {"description": node.get("description") or node.get("x-ms-summary"), "format": node.get("format")}
    return {key: text for key, text in notes.items() if text and isinstance(text, str)}


def _constraints(node: Json) -> Json:
    """Only the well-formed ones: a slip in the file must not make the whole schema invalid."""
    kept: Json = {key: node[key] for key in ("const", "default") if key in node}
    kept |= {key: node[key] for key in _SIZES if type(node.get(key)) is int and node[key] >= 0}
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        limits = {exclusive: node.get(exclusive), exclusive if node.get(exclusive) is True else bound: node.get(bound)}
        kept |= {key: limit for key, limit in limits.items() if type(limit) in (int, float)}
    if type(node.get("multipleOf")) in (int, float) and node["multipleOf"] > 0:
        kept["multipleOf"] = node["multipleOf"]
    if node.get("uniqueItems") is True:
        kept["uniqueItems"] = True
    if isinstance(node.get("enum"), list) and node["enum"]:
        kept["enum"] = node["enum"]
    if isinstance(node.get("pattern"), str) and (pattern := slips.pattern(node["pattern"])):
        kept["pattern"] = pattern
    return kept


def _is_nullable(node: Json) -> bool:
    return node.get("nullable") is True or node.get("x-nullable") is True


def _or_null(schema: Json) -> Json:
    if schema.keys() & {"$ref", "allOf", "const"} or {"anyOf", "type"} <= schema.keys():
        return {"anyOf": [schema, {"type": "null"}]}
    widened = dict(schema)
    for key, null in (("type", "null"), ("enum", None), ("anyOf", {"type": "null"})):
        if key in schema:
            options = schema[key] if isinstance(schema[key], list) else [schema[key]]
            widened[key] = options if null in options else [*options, null]
    return widened


def _references(schema: Json) -> Iterator[str]:
    if "$ref" in schema:
        yield schema["$ref"].removeprefix(_DEFS)
    children = [*schema.get("properties", {}).values(), *schema.get("anyOf", ()), *schema.get("allOf", ())]
    for child in (*children, schema.get("items"), schema.get("additionalProperties")):
        if isinstance(child, dict):
            yield from _references(child)
