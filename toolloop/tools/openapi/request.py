"""An operation's arguments, and the HTTP request that they make."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from toolloop.jsontext import Json
from toolloop.tools import fixed
from toolloop.tools.base import ToolCall
from toolloop.tools.openapi import body, names
from toolloop.tools.openapi.access import Key
from toolloop.tools.openapi.dialect import Dialect
from toolloop.tools.openapi.document import Operation, Unsupported
from toolloop.tools.openapi.styles import Style, refuse

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
# Headers that the model may never set, because they say who is calling, where the request goes, or how it is framed.
_RESERVED_HEADER = re.compile(
    "host|cookie|(proxy-)?authorization|idempotency-key|accept(-encoding)?|content-(type|length|encoding)|connection"
    "|transfer-encoding|upgrade|forwarded|x-forwarded-.*|x-(original|rewrite)-url|x-(http-)?method(-override)?"
)


@dataclass(frozen=True, repr=False)
class Outgoing:
    # With its query.
    path: str
    # Named in lower case.
    headers: dict[str, str]
    # The options of `web.send` that carry the body.
    content: Json
    # What the model put in the query.
    chosen_query: list[tuple[str, str]]
    # What a further page must keep. The pairs are encoded.
    fixed_query: list[str]
    has_fixed_path: bool


class Request:
    def __init__(self, dialect: Dialect, operation: Operation, key: Key | None, templates: Mapping[str, Any]) -> None:
        self._key = key
        self._templates = {names.folded(name): template for name, template in templates.items()}
        self._path, _, self._query = operation.path.partition("#")[0].partition("?")
        self._arguments: dict[str, Style] = {}
        self._internal: list[tuple[Style, Any]] = []
        self._fixed: list[tuple[Style, Json]] = []
        self._body: body.Body | None = None
        self.schema: Json = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}

        listed = [*(operation.fields["path_parameters"] or ()), *(operation.fields.get("parameters") or ())]
        follow = operation.document.follow
        parameters = list({(entry["in"], entry["name"]): entry for entry in map(follow, listed)}.values())
        placeholders = set(_PLACEHOLDER.findall(self._path + self._query))
        if missing := placeholders - {parameter["name"] for parameter in parameters if parameter["in"] == "path"}:
            raise Unsupported(f"its path has {{{min(missing)}}}, which is not among its parameters")
        if declared := follow(operation.fields.get("requestBody")) or body.of_swagger(operation, parameters):
            self._body = body.Body(dialect, operation.document, declared, templates)
            self._add_argument("body", self._body.schema, {}, self._body.required)
        for parameter in parameters:
            location, name = parameter["in"], parameter["name"]
            if location in ("query", "header") or (location == "path" and name in placeholders):
                self._add_parameter(dialect, parameter)
            elif location not in ("path", "body", "formData") and parameter.get("required"):
                raise Unsupported(f"it needs the {location} parameter {name}")
        self.schema |= dialect.definitions(self.schema)
        self.sends_files = bool(self._body and self._body.sends_files)
        self._members = self._body.fixed_members if self._body else {}
        own = [*self._members.items(), *((style.name, node) for style, node in self._fixed)]
        # The templates of the fixed arguments that this operation has.
        self.fixed = {names.folded(name): self._templates[names.folded(name)] for name, _ in own}
        self._fixed_definitions = dialect.definitions({"anyOf": [node for _, node in own]})

    def fixed_headers(self, call: ToolCall) -> dict[str, str]:
        styles = [(style, node) for style, node in self._fixed if style.location == "header"]
        return {style.name.lower(): style.header(self._value(style.name, node, call)).strip() for style, node in styles}

    async def build(self, arguments: Json, call: ToolCall) -> Outgoing:
        given = [(style, arguments[name]) for name, style in self._arguments.items() if arguments.get(name) is not None]
        supplied = [(style, self._value(style.name, node, call)) for style, node in self._fixed]
        members = {name: self._value(name, node, call) for name, node in self._members.items()}
        segments, headers = {}, {}
        for style, value in given + self._internal + supplied:
            if style.location == "path":
                segments[style.name] = style.segment(value)
            elif style.location == "header":
                headers[style.name.lower()] = style.header(value)
        chosen = [pair for style, value in given if style.location == "query" for pair in self._pairs(style, value)]
        fixed_query = _query(supplied)
        query = chosen + _query(self._internal) + fixed_query
        if self._key and self._key.location == "header":
            headers[self._key.name.lower()] = self._key.value()
        elif self._key:
            query.append((self._key.name, self._key.value()))
        for name, text in headers.items():
            if not (text.isascii() and text.isprintable()):
                refuse(f"the header {name} can hold only printable ASCII characters")
        path, own_query = (
            _PLACEHOLDER.sub(lambda match: segments.get(match[1]) or refuse(f"{match[1]} needs a value"), template)
            for template in (self._path, self._query)
        )
        search = "&".join(filter(None, (own_query, *_encoded(query))))
        closed = {
            *self._templates,
            *([names.folded(self._key.name)] if self._key and self._key.location == "query" else []),
        }
        content_type, content = await self._body.encode(arguments, members, closed, call) if self._body else ("", {})
        if "files" in content:
            headers.pop("content-type", None)
        elif content_type:
            headers.setdefault("content-type", content_type)
        in_own_query = {f"{{{style.name}}}" for style, _ in supplied if style.location == "path"}
        own_pairs = zip(self._query.split("&"), own_query.split("&"), strict=False)
        return Outgoing(
            f"{path}?{search}" if search else path,
            {name: text.strip() for name, text in headers.items()},
            content,
            chosen,
            _encoded(fixed_query) + [pair for written, pair in own_pairs if any(map(written.count, in_own_query))],
            has_fixed_path=any(style.location == "path" for style, _ in supplied),
        )

    def _value(self, name: str, node: Json, call: ToolCall) -> Any:
        whole = {"properties": {name: node}} | self._fixed_definitions
        return fixed.values({name: self._templates[names.folded(name)]}, whole, call)[name]

    def _pairs(self, style: Style, value: Any) -> list[tuple[str, str]]:
        # An exploded object brings names of its own, which must not stand in for the key or a fixed parameter.
        pairs = style.pairs(value)
        closed = {internal.name.lower() for internal, _ in self._internal if internal.location == "query"}
        closed |= {pair.partition("=")[0].lower() for pair in self._query.split("&")}
        for name, _ in pairs:
            is_closed = name.lower() in closed or names.is_among(name, self._templates) or self._is_key("query", name)
            if name != style.name and is_closed:
                refuse(f"{style.name} cannot set {name}")
        return pairs

    def _is_key(self, location: str, name: str) -> bool:
        return self._key is not None and (self._key.location, self._key.name.lower()) == (location, name.lower())

    def _add_parameter(self, dialect: Dialect, parameter: Json) -> None:
        style = Style(parameter)
        node = next(iter(parameter.get("content", {}).values()), parameter).get("schema", parameter)
        required = style.location == "path" or parameter.get("required") is True
        internal = parameter.get("x-ms-visibility") == "internal"
        reserved = style.location == "header" and _RESERVED_HEADER.fullmatch(style.name.lower())
        if self._is_key(style.location, style.name):
            return
        if names.folded(style.name) in self._templates:
            self._fixed.append((style, dialect.convert(node)))
        elif internal and (default := dialect.default(node)) is not None:
            self._internal.append((style, default))
        elif (required or not internal) and not reserved:
            name = names.argument_name(style.name, self.schema["properties"])
            self._arguments[name] = style
            self._add_argument(name, dialect.convert(node), parameter, required)

    def _add_argument(self, name: str, schema: Json, source: Json, required: bool) -> None:
        description = {"description": str(source["description"])} if source.get("description") else {}
        self.schema["properties"][name] = schema | description
        self.schema["required"] += [name] if required else []


def _query(values: list[tuple[Style, Any]]) -> list[tuple[str, str]]:
    return [pair for style, value in values if style.location == "query" for pair in style.pairs(value)]


def _encoded(pairs: list[tuple[str, str]]) -> list[str]:
    return [urlencode([pair], quote_via=quote, safe="$,") for pair in pairs]
