"""Slips in a file that would leave a schema with no value to meet it.

Each is read as it was meant. Where that is unclear the constraint is dropped, and the API judges the value.
"""

import math
import re
from contextlib import suppress
from fractions import Fraction
from typing import Any

from toolloop import jsontext, schemas
from toolloop.jsontext import Json

_TYPE_NAMES = {
    "string": "string str text date datetime date-time uuid guid",
    "integer": "integer int int32 int64 long",
    "number": "number float double decimal",
    "boolean": "boolean bool",
    "array": "array list",
    "object": "object dict map",
    "null": "null none",
}
_TYPE_BY_NAME = {name: kind for kind, names in _TYPE_NAMES.items() for name in names.split()}
_TYPE_BY_CLASS = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SIZES = (("minLength", "maxLength"), ("minItems", "maxItems"), ("minProperties", "maxProperties"))
_RANGE = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf")
_SCALAR_LIMITS = (*_RANGE, "minLength", "maxLength", "pattern")


def types(parts: list[Json]) -> list[str]:
    """The types of a schema made of `parts`, the most specific last. Empty for any type."""
    keywords = {keyword for part in parts for keyword in part}
    declared = [_named_types(part["type"]) for part in parts if "type" in part]
    if "properties" in keywords:
        return declared[-1] if declared and declared[-1] else ["object"]
    # Generators write `type: object` on anything, also beside `items` or a reference to a string.
    specific = [kinds for kinds in declared if kinds and set(kinds) - {"null"} != {"object"}]
    if specific:
        return specific[-1]
    last = declared[-1] if declared else []
    return ["array", *(kind for kind in last if kind == "null")] if "items" in keywords else last


def beside_union(schema: Json, union: Json, option_types: list[list[str]]) -> Json:
    """`schema` with `union`, less whatever in it would rule an option out."""
    schema = _without(schema, "additionalProperties") if schema.get("additionalProperties") is False else schema
    own = set(_types_of(schema))
    own |= {"integer", "number"} if own & {"integer", "number"} else set()
    fits = [bool(own & set(kinds)) for kinds in option_types if kinds and kinds != ["null"]]
    if all(fits):
        return schema | union
    if "array" in own and not any(fits):
        return schema | {"items": schema.get("items") or union}
    return _without(schema, "type") | union


def mended(schema: Json) -> Json:
    """A converted request schema, with the slips at its top level mended."""
    for mend in (_mend_required, _mend_sizes, _mend_range, _mend_choices, _mend_default):
        schema = mend(schema)
    return schema


def pattern(written: str) -> str:
    """The regular expression that was meant, or "" for none."""
    meant = written.strip() if re.search(r"^\s+\^|\$\s+$|\n$", written) else written
    if quoted := re.fullmatch(r"""(['"])(\^.*|.*\$)\1""", meant):
        meant = quoted[2]
    if literal := re.fullmatch(r"/(.*[$^\\\[].*)/([gimsuy]*)", meant):
        # JSON Schema has no way to give the flags that change what matches.
        meant = "" if set(literal[2]) & set("ims") else literal[1]
    # Escaped once too often, or once too seldom, which turns \b into a backspace.
    if re.search(r"\\\\[dDwWsS.]|\x08", meant):
        return ""
    try:
        schemas.checker({"pattern": meant})
    except ValueError:
        return ""
    return meant


def _mend_required(schema: Json) -> Json:
    properties = schema.get("properties", {})
    undeclared = [name for name in schema.get("required", ()) if name not in properties]
    if not undeclared or schema.get("additionalProperties") is not False:
        return schema
    spellings = {_letters(name): name for name in properties}
    meant = [name if name in properties else spellings.get(_letters(name)) for name in schema["required"]]
    # Any other name is either left over or was never declared, so it may be sent and need not be.
    unknown: Json = {name: {} for name in undeclared if _letters(name) not in spellings}
    return schema | {"properties": properties | unknown, "required": list(dict.fromkeys(filter(None, meant)))}


def _mend_sizes(schema: Json) -> Json:
    for least, most in _SIZES:
        # Generators write a maximum of 0 for no limit.
        if schema.get(most) == 0:
            schema = _without(schema, most)
        elif schema.get(least, 0) > schema.get(most, math.inf):
            schema = _without(schema, least, most)
    room = len(schema.get("properties", ())) if schema.get("additionalProperties") is False else math.inf
    if schema.get("minProperties", 0) > room or schema.get("maxProperties", math.inf) < len(schema.get("required", ())):
        return _without(schema, "minProperties", "maxProperties")
    return schema


def _mend_range(schema: Json) -> Json:
    limits = {key: Fraction(str(schema[key])) for key in _RANGE if key in schema}
    low = max((limits[key] for key in ("minimum", "exclusiveMinimum") if key in limits), default=None)
    high = min((limits[key] for key in ("maximum", "exclusiveMaximum") if key in limits), default=None)
    if low is None or high is None:
        return schema
    step = limits.get("multipleOf", Fraction("number" not in _types_of(schema) and "integer" in _types_of(schema)))
    candidates = [(math.ceil(low / step) + steps) * step for steps in (0, 1)] if step else [(low + high) / 2]
    excluded = (limits.get("exclusiveMinimum"), limits.get("exclusiveMaximum"))
    has_value = any(low <= value <= high and value not in excluded for value in candidates)
    return schema if has_value else _without(schema, *_RANGE)


def _mend_choices(schema: Json) -> Json:
    if not schema.keys() & {"enum", "const"}:
        return schema
    written = [schema["const"]] if "const" in schema else schema["enum"]
    kinds, rest = _types_of(schema), _without(schema, "enum", "const")
    if all(value is None for value in written):
        return schema if not kinds or "null" in kinds else rest
    if set(kinds) - {"null"} == {"array"} and not any(isinstance(value, list) for value in written):
        items = schema.get("items", {})
        has_own_choices = items.keys() & {"enum", "const", "$ref", "anyOf"}
        return rest if has_own_choices else rest | {"items": mended(items | {"enum": written})}
    values = [_as_type(value, kinds) for value in written]
    given = [value for value in values if value is not None]
    if kinds and not all(_has_type(value, kinds) for value in given):
        # The values say more than the type does.
        kinds = [*dict.fromkeys(_TYPE_BY_CLASS[type(value)] for value in given), *({"null"} & set(kinds))]
        rest["type"] = kinds[0] if len(kinds) == 1 else kinds
    if not any(_meets(value, rest, _SCALAR_LIMITS) for value in given):
        rest = _without(rest, *_SCALAR_LIMITS)
    if "const" in schema:
        return rest | {"const": values[0]}
    return rest | {"enum": [*values, None] if "null" in kinds and None not in values else values}


def _mend_default(schema: Json) -> Json:
    """Convert or drop a default that breaks its schema: a model would copy it, and be refused."""
    if "default" not in schema:
        return schema
    default = _as_type(schema["default"], _types_of(schema))
    fits = _meets(default, schema, ("type", "enum", "const", "minItems", "maxItems", *_SCALAR_LIMITS))
    if fits and isinstance(default, list):
        fits = all(_meets(item, schema.get("items", {}), ("type", "enum", *_SCALAR_LIMITS)) for item in default)
    return schema | {"default": default} if fits else _without(schema, "default")


def _as_type(value: Any, kinds: list[str]) -> Any:
    """`value` as one of `kinds`, where only its quotes were wrong."""
    if value is None or isinstance(value, list | dict) or _has_type(value, kinds):
        return value
    if not isinstance(value, str):
        return jsontext.dumps(value) if "string" in kinds else value
    if "boolean" in kinds:
        return _BOOLEANS.get(value.lower(), value)
    with suppress(ValueError):
        if _has_type(parsed := jsontext.loads(value), kinds):
            return parsed
    return value


def _has_type(value: Any, kinds: list[str]) -> bool:
    kind = "integer" if isinstance(value, float) and value.is_integer() else _TYPE_BY_CLASS.get(type(value), "null")
    return kind in kinds or (kind == "integer" and "number" in kinds)


def _meets(value: Any, schema: Json, keywords: tuple[str, ...]) -> bool:
    limits = {keyword: schema[keyword] for keyword in keywords if keyword in schema}
    return not limits or not schemas.checker(limits)(value)


def _named_types(declared: Any) -> list[str]:
    """The JSON types that a `type` names. Empty if any name is unknown, as the others would rule its values out."""
    if declared is None:
        return []
    named = {_TYPE_BY_NAME.get(str(name).lower()) for name in (declared if isinstance(declared, list) else [declared])}
    return [] if None in named else [kind for kind in _TYPE_NAMES if kind in named]


def _types_of(schema: Json) -> list[str]:
    return _named_types(schema.get("type"))


def _letters(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def _without(schema: Json, *keywords: str) -> Json:
    return {keyword: value for keyword, value in schema.items() if keyword not in keywords}
