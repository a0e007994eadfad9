"""Writing a value into a path, a query, a form or a header, so that it stays data."""

import re
from collections.abc import Callable
from typing import Any, NoReturn
from urllib.parse import quote

from toolloop import jsontext
from toolloop.errors import ToolError
from toolloop.jsontext import Json

_SEPARATORS = {"ssv": " ", "spaceDelimited": " ", "pipes": "|", "pipeDelimited": "|", "tsv": "\t"}


class Style:
    def __init__(self, parameter: Json) -> None:
        self.name = str(parameter["name"])
        self.location: str = parameter["in"]
        default = "simple" if self.location in ("path", "header") else "form"
        # Only OpenAPI 2.0 has `type` on the parameter itself.
        field, default = ("collectionFormat", "csv") if "type" in parameter else ("style", default)
        self._style = str(parameter.get(field, default))
        self._explode = parameter.get("explode", self._style in ("form", "multi"))
        self._separator = _SEPARATORS.get(self._style, ",")
        self._as_json = "content" in parameter
        self._encode_twice = parameter.get("x-ms-url-encoding") == "double"

    def pairs(self, value: Any) -> list[tuple[str, str]]:
        """Names and values for a query or a form, not yet encoded."""
        if self._style == "deepObject":
            return _bracketed(self.name, value)
        if self._explode and not self._as_json and isinstance(value, dict):
            return [(name, _text(item)) for name, item in value.items() if item is not None]
        items = self._items(value, _text)
        return [(self.name, item) for item in (items if self._explode or not items else [self._separator.join(items)])]

    def header(self, value: Any) -> str:
        return self._separator.join(self._items(value, _text))

    def segment(self, value: Any) -> str:
        items = self._items(value, self._path_text) or [self._path_text("")]
        if self._style == "label":
            return "." + ("." if self._explode else ",").join(items)
        if self._style == "matrix":
            start = ";" if self._explode and isinstance(value, dict) else f";{self.name}="
            return start + (start if self._explode else ",").join(items)
        return quote(self._separator, safe=",").join(items)

    def _items(self, value: Any, write: Callable[[Any], str]) -> list[str]:
        if self._as_json:
            return [write(jsontext.dumps(value))]
        if isinstance(value, dict):
            joint = "=" if self._explode else self._separator
            return [write(name) + joint + write(item) for name, item in value.items() if item is not None]
        return [write(item) for item in (value if isinstance(value, list) else [value]) if item is not None]

    def _path_text(self, value: Any) -> str:
        # Some gateways decode %2F before they resolve dots, so "a/../b" is refused too.
        if not (text := _text(value)) or {".", ".."} & set(re.split(r"[/\\]", text)):
            refuse(f'{self.name} is part of the path, so it cannot be empty or have "." or ".." as a segment')
        return quote(quote(text, safe=""), safe="") if self._encode_twice else quote(text, safe="")


def refuse(reason: str) -> NoReturn:
    raise ToolError("invalid_arguments", f"The request was not sent: {reason}.")


def _text(value: Any) -> str:
    # JSON Schema takes 5.0 for an integer; servers do not.
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value if isinstance(value, str) else jsontext.dumps(value)


def _bracketed(name: str, value: Any) -> list[tuple[str, str]]:
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [pair for key, item in items for pair in _bracketed(f"{name}[{key}]", item)]
    return [] if value is None else [(name, _text(value))]
