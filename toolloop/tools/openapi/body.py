"""An operation's body: its schema as the model sees it, and its bytes."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import urlencode

from toolloop import jsontext, limits, schemas
from toolloop.jsontext import Json
from toolloop.tools import fixed
from toolloop.tools.base import FileData, ToolCall
from toolloop.tools.openapi import downloads, names
from toolloop.tools.openapi.dialect import Dialect
from toolloop.tools.openapi.document import Document, Operation, Unsupported
from toolloop.tools.openapi.reply import json_type
from toolloop.tools.openapi.styles import Style, refuse

_FORM = "application/x-www-form-urlencoded"
_MULTIPART = "multipart/form-data"
_FILE = "file"
_ATTACHMENT = "The name of an attachment, whose content is sent."


class Body:
    def __init__(self, dialect: Dialect, document: Document, body: Json, fixed_names: Mapping[str, Any]) -> None:
        content = body["content"]
        chosen = json_type(content) or _first(content, _FORM) or _first(content, _MULTIPART)
        media = content.get(chosen) or {}
        schema = dialect.convert(media.get("schema"))
        self._kind = _FORM if chosen.startswith(_FORM) else "application/json" if "*" in chosen else chosen
        self._fixed_names = fixed_names
        self._styles: dict[str, Style] = {}
        self._file_fields: set[str] = set()
        self._file_types: list[str] = []
        self._is_list = "items" in schema
        if chosen.startswith(_MULTIPART):
            self._kind = _MULTIPART
            schema = self._with_file_fields(schema, dialect.definitions(schema), document, media)
        elif not chosen or schema.get("format") == "binary":
            self._kind, self._file_types = _FILE, ["*/*"] if chosen else _file_types(dialect, content)
            schema = _attachment_name({})
        if self._kind in (_FORM, _MULTIPART):
            schema["type"] = "object"
            for name, encoding in (media.get("encoding") or {}).items():
                self._styles[name] = Style({**encoding, "name": name, "in": "formData"})
        self.sends_files = self._kind in (_FILE, _MULTIPART)
        # The schemas of the members that the app supplies.
        self.fixed_members: Json = {}
        self.schema = self._without_fixed(schema, dialect.definitions(schema), ()) if fixed_names else schema
        nothing_to_ask = bool(self.fixed_members) and not self.schema.keys() & {"required", "anyOf", "allOf", "items"}
        self.required = body.get("required") is True and not nothing_to_ask
        described = [str(text) for text in (body.get("description"), self._kind == _FILE and _ATTACHMENT) if text]
        self.schema |= {"description": " ".join(described)} if described else {}

    async def encode(self, arguments: Json, members: Json, closed: set[str], call: ToolCall) -> tuple[str, Json]:
        """The content type, and the options for `web.send`. The model's part may not name anything in `closed`."""
        value = arguments.get("body")
        if "body" not in arguments and (not members or self._is_list):
            return "", {}
        if self._kind == _FILE:
            file = await call.attachment(str(value))
            return self._type_for(file), {"content": file.data}
        if self._kind not in (_FORM, _MULTIPART):
            return self._kind, {"content": jsontext.dumps(self._with_members(value, members)).encode()}
        given = {name: item for name, item in (value or {}).items() if item is not None}
        _refuse_names(list(given), closed)
        if self._kind == _MULTIPART:
            # The HTTP client writes the content type, with its boundary.
            return "", {"files": await self._parts(given | members, call)}
        pairs = self._pairs(given)
        _refuse_names([name for name, _ in pairs], closed)
        return _FORM, {"content": urlencode(pairs + self._pairs(members)).encode()}

    def _with_members(self, value: Any, members: Json) -> Any:
        if isinstance(value, list) and (value or self._is_list or not members):
            return [self._with_members(item, members) for item in value]
        if isinstance(value, dict):
            _refuse_names(list(value), set(map(names.folded, self._fixed_names)))
            return value | members
        if members and value is not None:
            refuse("body must be an object")
        return members or value

    def _pairs(self, fields: Json) -> list[tuple[str, str]]:
        styles = {name: self._styles.get(name) or Style({"name": name, "in": "formData"}) for name in fields}
        return [pair for name, value in fields.items() for pair in styles[name].pairs(value)]

    async def _parts(self, fields: Json, call: ToolCall) -> list[tuple[str, tuple[str | None, bytes, str | None]]]:
        parts: list[tuple[str, tuple[str | None, bytes, str | None]]] = []
        files: list[tuple[str, str]] = []
        for name, value in fields.items():
            items = value if isinstance(value, list) else [value]
            if name in self._file_fields:
                files += [(name, str(item)) for item in items]
            elif any(isinstance(item, dict | list) for item in items):
                parts.append((name, (None, jsontext.dumps(value).encode(), "application/json")))
            else:
                parts += [(name, (None, text.encode(), None)) for _, text in self._pairs({name: value})]
        if len(files) > limits.FILES:
            refuse(f"a call can send {limits.FILES} files")
        # Files go last, because some servers stop reading at the first.
        for name, attachment in files:
            file = await call.attachment(attachment)
            parts.append((name, (file.name, file.data, file.content_type or downloads.ANY_BYTES)))
        return parts

    def _type_for(self, file: FileData) -> str:
        own = file.content_type.partition(";")[0].strip().lower() or downloads.ANY_BYTES
        if any(fnmatchcase(own, kind) for kind in self._file_types):
            return own
        if downloads.ANY_BYTES in self._file_types:
            return downloads.ANY_BYTES
        if own == downloads.ANY_BYTES:
            return next((kind for kind in self._file_types if "*" not in kind), own)
        refuse(f"{file.name} is {own}, and the operation takes {', '.join(self._file_types)}")

    def _with_file_fields(self, schema: Json, root: Json, document: Document, media: Json) -> Json:
        def is_file(node: Json, written: Any) -> bool:
            node = schemas.resolve(node.get("$ref", ""), root) or node
            formats = [option.get("format") for option in (node, *node.get("anyOf", ()))]
            return "binary" in formats or (isinstance(written, dict) and _says_file(written))

        if schema.keys() & {"anyOf", "allOf"}:
            raise Unsupported("its multipart body is a choice of forms")
        properties = dict(schema.get("properties", {}))
        as_written = (document.follow(media.get("schema")) or {}).get("properties") or {}
        for name, node in properties.items():
            written = document.follow(as_written.get(name)) or {}
            if is_file(node, written):
                properties[name] = _attachment_name(node)
            elif "items" in node and is_file(node["items"], document.follow(written.get("items"))):
                properties[name] = node | {"items": _attachment_name({})}
            else:
                continue
            self._file_fields.add(name)
        return schema | {"properties": properties}

    def _without_fixed(self, node: Json, root: Json, within: tuple[str, ...]) -> Json:
        """The body's own members may lie behind references, unions or a list. Shared schemas are left unchanged."""
        if reference := node.get("$ref"):
            if reference in within:
                return node
            target = schemas.resolve(reference, root)
            shown = self._without_fixed(target, root, (*within, reference))
            return node if shown == target else shown
        wanted = set(map(names.folded, self._fixed_names))
        declared = {name: {} for name in node.get("required", ())} | node.get("properties", {})
        members = {name: member for name, member in declared.items() if names.folded(name) in wanted}
        self.fixed_members |= members
        shown = {key: value for key, value in fixed.without(node, members).items() if (key, value) != ("required", [])}
        for keyword in node.keys() & {"anyOf", "allOf"}:
            shown[keyword] = [self._without_fixed(option, root, within) for option in node[keyword]]
        if "items" in node:
            shown["items"] = self._without_fixed(node["items"], root, within)
        return shown


def of_swagger(operation: Operation, parameters: list[Json]) -> Json | None:
    """OpenAPI 2.0's body or form parameters as the `requestBody` of 3.x."""
    consumes = operation.fields.get("consumes") or operation.document.root.get("consumes") or ["application/json"]
    if fields := {field["name"]: field for field in parameters if field["in"] == "formData"}:
        required = [name for name, field in fields.items() if field.get("required")]
        media = {"schema": {"properties": fields, "required": required}, "encoding": fields}
        has_file = any(field.get("type") == "file" for field in fields.values())
        multipart = has_file or (_MULTIPART in consumes and _FORM not in consumes)
        return {"required": bool(required), "content": {_MULTIPART if multipart else _FORM: media}}
    body = next((parameter for parameter in parameters if parameter["in"] == "body"), None)
    return body and {**body, "content": dict.fromkeys(consumes, body)}


def _first(content: Json, kind: str) -> str:
    return next((declared for declared in content if declared.startswith(kind)), "")


def _file_types(dialect: Dialect, content: Json) -> list[str]:
    def takes_file(kind: str) -> bool:
        schema = dialect.convert((content[kind] or {}).get("schema"))
        is_whole = not kind.startswith("multipart/") and not schema.keys() & {"properties", "items"}
        return is_whole and (schema.get("format") == "binary" or downloads.is_binary(kind) or "csv" in kind)

    if kinds := [kind.partition(";")[0].strip().lower() for kind in content if takes_file(kind)]:
        return kinds
    raise Unsupported(f"its body is {', '.join(content)}, and only JSON, forms and files can be sent")


def _says_file(written: Json) -> bool:
    return written.get("type") == "file" or ("contentMediaType" in written and "contentEncoding" not in written)


def _attachment_name(node: Json) -> Json:
    return {"type": "string", "description": f"{node.get('description', '')} {_ATTACHMENT}".strip()}


def _refuse_names(given: list[str], closed: set[str]) -> None:
    if closed and (taken := [name for name in given if names.is_among(name, closed)]):
        refuse(f"body cannot set {taken[0]}")
