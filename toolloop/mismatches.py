"""Saying where a value breaks a schema.

The validator's own list of errors holds every branch of every union, which for a recursive schema is exponential. Its
yes or no is quick, so this follows those answers down to the places that are wrong.
"""

from collections.abc import Iterator
from functools import cache, partial
from itertools import islice
from typing import Any
from urllib.parse import quote, unquote

import jsonschema_rs

from toolloop import jsontext
from toolloop.jsontext import Json

_MOST_TOLD = 5
# The keywords that judge a value without looking into its parts.
_SHALLOW = (
    *("type", "enum", "const", "required", "dependentRequired", "pattern", "multipleOf", "uniqueItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength"),
    *("minItems", "maxItems", "minProperties", "maxProperties"),
)

# The keys and indexes that lead to a part of a value.
type Path = tuple[str | int, ...]


class Mismatches:
    """A `place` is a part of the schema, written as a reference such as `#/properties/sku`."""

    def __init__(self, schema: Json) -> None:
        registry = jsonschema_rs.Registry([("urn:schema", schema)])
        validator_at = partial(jsonschema_rs.validator_at, "urn:schema", registry=registry, offline=True)
        self._validator = cache(lambda place: validator_at(unquote(place).removeprefix("#")))
        self._node = partial(jsontext.pointed_at, schema)

    def describe(self, value: Any) -> str:
        try:
            found = self._find("#", value, ())
        except (ValueError, LookupError, TypeError, RecursionError, jsonschema_rs.ReferencingError):
            # The search cannot follow a reference by anchor, or an old draft's keyword. The value is still wrong.
            found = []
        return "; ".join(dict.fromkeys(found)) or "the value does not fit its schema"

    def _find(self, place: str, value: Any, where: Path) -> list[str]:
        """What is wrong with the value at `where`, by the schema at `place`."""
        if self._validator(place).is_valid(value):
            return []
        causes = list(islice(self._causes(place, value, where), _MOST_TOLD))
        return causes or [_at(where, f"{jsontext.dumps(value)} is not allowed here")]

    def _causes(self, place: str, value: Any, where: Path) -> Iterator[str]:
        if not isinstance(node := self._node(place), dict):
            return
        yield from (_at(where, message) for message in _shallow_errors(node, value))
        if "$ref" in node:
            yield from self._find(node["$ref"], value, where)
        for index in range(len(node.get("allOf", ()))):
            yield from self._find(f"{place}/allOf/{index}", value, where)
        for union in ("anyOf", "oneOf"):
            options = [f"{place}/{union}/{index}" for index in range(len(node.get(union, ())))]
            if options and not any(self._validator(option).is_valid(value) for option in options):
                yield from self._find(min(options, key=lambda option: self._distance(option, value)), value, where)
        for key, child in _children(node, value):
            yield from self._find(place + child, value[key], (*where, key))

    def _distance(self, place: str, value: Any) -> tuple[bool, int]:
        """How far a union's option is from fitting: first whether even its type is wrong."""
        node = self._node(place)
        if isinstance(node, dict) and "$ref" in node:
            node = self._node(place := node["$ref"])
        if not isinstance(node, dict) or ("type" in node and not jsonschema_rs.is_valid({"type": node["type"]}, value)):
            return True, 0
        wrong = (not self._validator(place + child).is_valid(value[key]) for key, child in _children(node, value))
        return False, len(list(_shallow_errors(node, value))) + sum(wrong)


def _shallow_errors(node: Json, value: Any) -> Iterator[str]:
    shallow = {keyword: node[keyword] for keyword in _SHALLOW if keyword in node}
    if node.get("additionalProperties") is False and "patternProperties" not in node:
        shallow |= {"properties": dict.fromkeys(node.get("properties", ()), True), "additionalProperties": False}
    return (error.message for error in jsonschema_rs.iter_errors(shallow, value))


def _children(node: Json, value: Any) -> Iterator[tuple[Any, str]]:
    """Each key or index of the value for which the schema has a part, and that part's pointer from `node`."""
    if isinstance(value, dict):
        for name in value:
            if name in node.get("properties", ()):
                yield name, "/properties/" + quote(name.replace("~", "~0").replace("/", "~1"))
            elif isinstance(node.get("additionalProperties"), dict) and "patternProperties" not in node:
                yield name, "/additionalProperties"
    elif isinstance(value, list):
        for index in range(len(value)):
            if index < len(node.get("prefixItems", ())):
                yield index, f"/prefixItems/{index}"
            elif isinstance(node.get("items"), dict):
                yield index, "/items"


def _at(where: Path, message: str) -> str:
    # A message begins with the value, which can be long, and ends with what is wrong with it.
    short = message if len(message) <= 200 else f"{message[:80]}…{message[-119:]}"
    return f"{jsontext.clip('.'.join(map(str, where)), 200) or 'the value'}: {short}"
