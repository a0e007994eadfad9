"""Arguments that the app supplies and the model never sees: constants, `{user}` and `{context.NAME}`.

Names match in any letter case, because many servers read them so.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from toolloop import jsontext, schemas
from toolloop.errors import ToolError
from toolloop.jsontext import Json
from toolloop.tools.base import ToolCall

_PLACEHOLDER = re.compile(r"\{(user|context\.[^{}]+)\}")


def without(parameters: Json, fixed: Mapping[str, Any]) -> Json:
    """The schema that the model sees."""
    hidden = _folded(fixed)
    shown = dict(parameters)
    if "properties" in shown:
        shown["properties"] = {name: node for name, node in shown["properties"].items() if _fold(name) not in hidden}
    if "required" in shown:
        shown["required"] = [name for name in shown["required"] if _fold(name) not in hidden]
    return shown


def values(fixed: Mapping[str, Any], parameters: Json, call: ToolCall) -> Json:
    """Those of the fixed arguments that the whole schema has, under the schema's names. Raises ToolError."""
    templates = _folded(fixed)
    declared = dict.fromkeys(parameters.get("required", ())) | parameters.get("properties", {})
    return {
        name: _filled(templates[_fold(name)], node, parameters, call)
        for name, node in declared.items()
        if _fold(name) in templates
    }


def taken_from_run(fixed: Mapping[str, Any], call: ToolCall) -> list[str]:
    """The texts that the placeholders stand for in this call, which the model must not be shown."""
    sources = sorted({source for text in jsontext.leaves(dict(fixed)) for source in _PLACEHOLDER.findall(text)})
    return [text for source in sources for text in jsontext.leaves(_given(source, call)) if text.strip()]


def refuse_overrides(arguments: Mapping[str, Any], fixed: Mapping[str, Any]) -> None:
    """A schema that allows additional properties would let a fixed name back in."""
    hidden = _folded(fixed)
    if taken := [name for name in arguments if _fold(name) in hidden]:
        raise ToolError("invalid_arguments", f"The request was not sent: the app sets {taken[0]}, so leave it out.")


def _filled(template: Any, node: Any, root: Json, call: ToolCall) -> Any:
    options = schemas.branches([node], root)
    if isinstance(template, list):
        items = {"anyOf": [option.get("items") for option in options]}
        return [_filled(item, items, root, call) for item in template]
    if isinstance(template, dict):
        return {
            name: _filled(item, {"anyOf": [option.get("properties", {}).get(name) for option in options]}, root, call)
            for name, item in template.items()
        }
    if not isinstance(template, str):
        return template
    if whole := _PLACEHOLDER.fullmatch(template):
        return _typed(whole[1], _given(whole[1], call), _types(options))

    def text(match: re.Match[str]) -> str:
        value: str = _typed(match[1], _given(match[1], call), {"string"})
        before = template[: match.start()]
        # Within the quotes of a filter, a value must not end them: OData doubles ', and kintone escapes ".
        if before.count("'") % 2 and "'" in template[match.end() :]:
            return value.replace("'", "''")
        return re.sub(r'(["\\])', r"\\\1", value) if before.count('"') % 2 else value

    return _PLACEHOLDER.sub(text, template)


def _given(source: str, call: ToolCall) -> Any:
    value = call.user if source == "user" else call.context.get(source.removeprefix("context."))
    # Sent empty, a filter would match everybody's data.
    if _is_blank(value):
        raise _unusable(source, "the request that started the run gave none")
    return value


def _is_blank(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_blank, value.values() if isinstance(value, dict) else value))
    return value is None or not str(value).strip()


def _typed(source: str, value: Any, wanted: set[str]) -> Any:
    """The value as one of the wanted types. Flows send numbers and lists as text."""
    readings = [value]
    if isinstance(value, str):
        with suppress(ValueError):
            readings.append(jsontext.loads(value))
    elif not isinstance(value, dict | list):
        readings.append(jsontext.dumps(value))
    readings += [int(reading) for reading in readings if isinstance(reading, float) and reading.is_integer()]
    if not any(reading is None or isinstance(reading, dict | list) for reading in readings):
        readings.append([value])
    for reading in readings:
        kind = schemas.TYPE_NAMES.get(type(reading))
        if (not wanted or kind in wanted or (kind == "integer" and "number" in wanted)) and not _is_blank(reading):
            return reading
    raise _unusable(source, f"the run's value is empty or is not of the type {' or '.join(sorted(wanted))}")


def _unusable(source: str, reason: str) -> ToolError:
    return ToolError("invalid_request", f"The request was not sent: this tool needs `{source}`, and {reason}.")


def _types(options: list[Json]) -> set[str]:
    declared = (option.get("type", []) for option in options)
    return {kind for kinds in declared for kind in ([kinds] if isinstance(kinds, str) else kinds)} - {"null"}


def _folded(fixed: Mapping[str, Any]) -> Json:
    return {_fold(name): template for name, template in fixed.items()}


def _fold(name: str) -> str:
    return name.strip().upper().casefold()
