"""An operation's arguments, and the HTTP request that they make."""

import re
from typing import Any
from urllib.parse import quote, urlencode

from toolloop import jsontext
from toolloop.jsontext import Json
from toolloop.tools.openapi import names
from toolloop.tools.openapi.access import Key
from toolloop.tools.openapi.dialect import Dialect
from toolloop.tools.openapi.document import Operation, Unsupported
from toolloop.tools.openapi.reply import json_type
from toolloop.tools.openapi.styles import Style, refuse

_FORM = "application/x-www-form-urlencoded"
_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
# Headers that the model may never set, because they say who is calling, where the request goes, or how it is framed.
_RESERVED_HEADER = re.compile(
    "host|cookie|(proxy-)?authorization|idempotency-key|accept(-encoding)?|content-(type|length|encoding)|connection"
    "|transfer-encoding|upgrade|forwarded|x-forwarded-.*|x-(original|rewrite)-url|x-(http-)?method(-override)?"
)


class Request:
    def __init__(self, dialect: Dialect, operation: Operation, key: Key | None) -> None:
        self._key = key
        self._path, _, self._query = operation.path.partition("#")[0].partition("?")
        self._arguments: dict[str, Style] = {}
        self._fixed: list[tuple[Style, Any]] = []
        self._media_type = ""
        self._form_fields: dict[str, Style] = {}
        self.schema: Json = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}

        listed = [*(operation.fields["path_parameters"] or ()), *(operation.fields.get("parameters") or ())]
        follow = operation.document.follow
        parameters = list({(entry["in"], entry["name"]): entry for entry in map(follow, listed)}.values())
        placeholders = set(_PLACEHOLDER.findall(self._path + self._query))
        if missing := placeholders - {parameter["name"] for parameter in parameters if parameter["in"] == "path"}:
            raise Unsupported(f"its path has {{{min(missing)}}}, which is not among its parameters")
        if body := follow(operation.fields.get("requestBody")) or _swagger_body(operation, parameters):
            self._add_body(dialect, body)
        for parameter in parameters:
            location, name = parameter["in"], parameter["name"]
            if location in ("query", "header") or (location == "path" and name in placeholders):
                self._add_parameter(dialect, parameter)
            elif location not in ("path", "body", "formData") and parameter.get("required"):
                raise Unsupported(f"it needs the {location} parameter {name}")
        self.schema |= dialect.definitions(self.schema)

    def build(self, arguments: Json) -> tuple[str, dict[str, str], bytes | None]:
        """The path with its query, the headers (named in lower case) and the body."""
        given = [(style, arguments[name]) for name, style in self._arguments.items() if arguments.get(name) is not None]
        segments, query = {}, []
        headers = {"content-type": self._media_type} if self._media_type and "body" in arguments else {}
        for style, value in given + self._fixed:
            if style.location == "path":
                segments[style.name] = style.segment(value)
            elif style.location == "header":
                headers[style.name.lower()] = style.header(value)
            else:
                query += self._pairs(style, value)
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
        search = "&".join(filter(None, (own_query, urlencode(query, quote_via=quote, safe="$,"))))
        headers = {name: text.strip() for name, text in headers.items()}
        return f"{path}?{search}" if search else path, headers, self._content(arguments)

    def _pairs(self, style: Style, value: Any) -> list[tuple[str, str]]:
        # An exploded object brings names of its own, which must not stand in for the key or a fixed parameter.
        pairs = style.pairs(value)
        closed = {fixed.name.lower() for fixed, _ in self._fixed if fixed is not style and fixed.location == "query"}
        closed |= {pair.partition("=")[0].lower() for pair in self._query.split("&")}
        for name, _ in pairs:
            if name != style.name and (name.lower() in closed or self._is_key("query", name)):
                refuse(f"{style.name} cannot set {name}")
        return pairs

    def _content(self, arguments: Json) -> bytes | None:
        if not self._media_type or "body" not in arguments:
            return None
        if self._media_type != _FORM:
            return jsontext.dumps(arguments["body"]).encode()
        pairs = []
        for name, value in (arguments["body"] or {}).items():
            if value is not None:
                pairs += (self._form_fields.get(name) or Style({"name": name, "in": "formData"})).pairs(value)
        if taken := [name for name, _ in pairs if self._is_key("query", name)]:
            refuse(f"body cannot set {taken[0]}")
        return urlencode(pairs).encode()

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
        if internal and (default := dialect.default(node)) is not None:
            self._fixed.append((style, default))
        elif (required or not internal) and not reserved:
            name = names.argument_name(style.name, self.schema["properties"])
            self._arguments[name] = style
            self._add_argument(name, dialect.convert(node), parameter, required)

    def _add_body(self, dialect: Dialect, body: Json) -> None:
        content = body["content"]
        chosen = json_type(content) or next((kind for kind in content if kind.startswith(_FORM)), "")
        if not chosen:
            raise Unsupported(f"its body is {', '.join(content)}, and only JSON and URL-encoded forms can be sent")
        self._media_type = _FORM if chosen.startswith(_FORM) else "application/json" if "*" in chosen else chosen
        media = content[chosen] or {}
        schema = dialect.convert(media.get("schema"))
        if schema.get("format") == "binary":
            raise Unsupported("it uploads a file")
        if self._media_type == _FORM:
            schema["type"] = "object"
            for name, encoding in (media.get("encoding") or {}).items():
                self._form_fields[name] = Style({**encoding, "name": name, "in": "formData"})
        self._add_argument("body", schema, body, body.get("required") is True)

    def _add_argument(self, name: str, schema: Json, source: Json, required: bool) -> None:
        description = {"description": str(source["description"])} if source.get("description") else {}
        self.schema["properties"][name] = schema | description
        self.schema["required"] += [name] if required else []


def _swagger_body(operation: Operation, parameters: list[Json]) -> Json | None:
    """OpenAPI 2.0's body or form parameters as the `requestBody` of 3.x."""
    consumes = operation.fields.get("consumes") or operation.document.root.get("consumes") or ["application/json"]
    if fields := {field["name"]: field for field in parameters if field["in"] == "formData"}:
        if any(field.get("type") == "file" for field in fields.values()):
            raise Unsupported("it uploads a file")
        required = [name for name, field in fields.items() if field.get("required")]
        media = {"schema": {"properties": fields, "required": required}, "encoding": fields}
        multipart = "multipart/form-data" in consumes and _FORM not in consumes
        return {"required": bool(required), "content": {"multipart/form-data" if multipart else _FORM: media}}
    body = next((parameter for parameter in parameters if parameter["in"] == "body"), None)
    return body and {**body, "content": dict.fromkeys(consumes, body)}
