"""Saying where a value breaks a schema.

The validator's own list of errors holds every branch of every union, which for a recursive schema is exponential. Its
yes or no is quick, so this follows those answers down to the places that are wrong.
"""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any
from urllib.parse import unquote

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

# The keys and indexes that lead to a part of a schema, or of a value.
type Path = tuple[str | int, ...]


class Mismatches:
    def __init__(self, schema: Json) -> None:
        self._schema = schema
        self._registry = jsonschema_rs.Registry([("urn:schema", schema)])
        self._validator = cache(self._compile)

    def describe(self, value: Any) -> str:
        try:
            found = list(islice(self._find((), value, ()), _MOST_TOLD))
        except (ValueError, LookupError, TypeError, RecursionError, jsonschema_rs.ReferencingError):
            # A reference by anchor, or an old draft's keyword: the value is wrong all the same.
            found = []
        return "; ".join(dict.fromkeys(found)) or "the value does not fit its schema"

    def _find(self, place: Path, value: Any, where: Path) -> Iterator[str]:
        """What is wrong with the value at `where`, by the schema at `place`."""
        if self._validator(place).is_valid(value):
            return
        told = False
        for message in self._causes(place, value, where):
            told = True
            yield message
        if not told:
            yield _at(where, f"{jsontext.dumps(value)} is not allowed here")

    def _causes(self, place: Path, value: Any, where: Path) -> Iterator[str]:
        if not isinstance(node := self._node(place), dict):
            return
        yield from (_at(where, message) for message in _shallow_errors(node, value))
        if "$ref" in node:
            yield from self._find(_target(node["$ref"]), value, where)
        for index in range(len(node.get("allOf", ()))):
            yield from self._find((*place, "allOf", index), value, where)
        for union in ("anyOf", "oneOf"):
            options = [(*place, union, index) for index in range(len(node.get(union, ())))]
            if options and not any(self._validator(option).is_valid(value) for option in options):
                yield from self._find(min(options, key=lambda option: self._distance(option, value)), value, where)
        for key, child in _children(node, value):
            yield from self._find((*place, *child), value[key], (*where, key))

    def _distance(self, place: Path, value: Any) -> tuple[bool, int]:
        """How far a union's option is from fitting: first whether even its type is wrong."""
        node = self._node(place)
        if isinstance(node, dict) and "$ref" in node:
            node = self._node(place := _target(node["$ref"]))
        if not isinstance(node, dict) or any(
            _shallow_errors({key: node[key] for key in node.keys() & {"type"}}, value)
        ):
            return True, 0
        wrong = (not self._validator((*place, *child)).is_valid(value[key]) for key, child in _children(node, value))
        return False, len(list(_shallow_errors(node, value))) + sum(wrong)

    def _node(self, place: Path) -> Any:
        node: Any = self._schema
        for key in place:
            node = node[int(key) if isinstance(node, list) else key]
        return node

    def _compile(self, place: Path) -> jsonschema_rs.Validator:
        pointer = "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in place)
        return jsonschema_rs.validator_at("urn:schema", pointer, registry=self._registry, offline=True)


def _shallow_errors(node: Json, value: Any) -> Iterator[str]:
    shallow = {keyword: node[keyword] for keyword in _SHALLOW if keyword in node}
    if node.get("additionalProperties") is False and "patternProperties" not in node:
        shallow |= {"properties": dict.fromkeys(node.get("properties", ()), True), "additionalProperties": False}
    return (error.message for error in jsonschema_rs.iter_errors(shallow, value))


def _children(node: Json, value: Any) -> Iterator[tuple[Any, Path]]:
    """Each key or index of the value for which the schema has a part, and the way to that part."""
    if isinstance(value, dict):
        for name in value:
            if name in node.get("properties", ()):
                yield name, ("properties", name)
            elif isinstance(node.get("additionalProperties"), dict) and "patternProperties" not in node:
                yield name, ("additionalProperties",)
    elif isinstance(value, list):
        for index in range(len(value)):
            if index < len(node.get("prefixItems", ())):
                yield index, ("prefixItems", index)
            elif isinstance(node.get("items"), dict):
                yield index, ("items",)


def _target(reference: str) -> Path:
    if reference != "#" and not reference.startswith("#/"):
        raise LookupError(reference)
    return tuple(key.replace("~1", "/").replace("~0", "~") for key in unquote(reference).split("/")[1:])


def _at(where: Path, message: str) -> str:
    # A message begins with the value, which can be long, and ends with what is wrong with it.
    short = message if len(message) <= 200 else f"{message[:80]}…{message[-119:]}"
    return f"{jsontext.clip('.'.join(map(str, where)), 200) or 'the value'}: {short}"
