"""What an operation returns, and how its reply becomes a result."""

import re
from collections.abc import Iterable
from contextlib import suppress
from email.message import Message
from typing import Any

from toolloop import jsontext, limits, web
from toolloop.errors import ToolError
from toolloop.jsontext import Json
from toolloop.tools.base import ToolCall
from toolloop.tools.openapi import downloads
from toolloop.tools.openapi.dialect import Dialect
from toolloop.tools.openapi.document import Document, Operation, Unsupported

_JSON_OR_ANY = "application/json, */*;q=0.5"
_JSON_TYPE = re.compile(r"[^;]*([/+]json|\*/\*|application/\*)\s*(;.*)?", re.IGNORECASE)
_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*(<!--.*?-->\s*)?<(!doctype\s+html|html)\b", re.IGNORECASE | re.DOTALL)


def json_type(media_types: Iterable[str]) -> str:
    """The plainest of the types that can carry JSON, or ""."""
    fitting = filter(_JSON_TYPE.fullmatch, media_types)
    return min(fitting, key=lambda kind: (not kind.startswith("application/json"), "*" in kind, len(kind)), default="")


class Result:
    def __init__(self, dialect: Dialect, operation: Operation, *, side_effects: bool) -> None:
        self.side_effects = side_effects
        self._media_types: list[str] = []
        document, responses = operation.document, operation.fields.get("responses") or {}
        statuses = [status for status in responses if status.startswith("2")] or responses.keys() & {"default"}
        produces = operation.fields.get("produces") or document.root.get("produces") or ["application/json"]
        self.accept = ""
        # Whether the file gives some success only as a download.
        self.downloads = False
        shapes: list[Json] = []
        may_be_empty = False
        for status in statuses:
            response = document.follow(responses[status]) or {}
            content = dict.fromkeys(produces, response) if "schema" in response else response.get("content")
            if not content or status == "204" or operation.method == "HEAD":
                may_be_empty = True
            elif (shape := self._shape(document, dialect, content)) is None:
                self.downloads = True
            elif shape not in shapes:
                shapes.append(shape)
        self.accept = "*/*" if self.downloads else self.accept or _JSON_OR_ANY
        self._has_data = bool(shapes)
        declares_file = self.downloads or any(map(downloads.is_binary, self._media_types))
        self.max_bytes = limits.FILE_BYTES if declares_file or not shapes else limits.TOOL_RESPONSE_BYTES
        declared = any(shape.keys() - {"description"} for shape in shapes)
        self._wrapped = declared and any(shape.get("type") not in ("object", ["object", "null"]) for shape in shapes)
        textual = [shape.get("type") in ("string", ["string", "null"]) for shape in shapes]
        self._may_be_text = any(textual) or not declared
        self._expects_text = any(textual) and all(textual)
        if not declared:
            self.schema: Json = {"type": "object"}
        elif self._wrapped:
            self.schema = {"type": "object", "properties": {"result": _any_of(shapes)}}
        else:
            empty = [{"maxProperties": 0}] if may_be_empty and all("required" in shape for shape in shapes) else []
            self.schema = _any_of(shapes + empty) | {"type": "object"}
        self.schema |= dialect.definitions(self.schema)
        self.describe({"file": downloads.SCHEMA} if declares_file else {})

    def describe(self, properties: Json) -> None:
        """Add fields of our own to `schema`. The API's fields keep their names."""
        if properties:
            own = self.schema.get("properties", {})
            self.schema["properties"] = own | {name: node for name, node in properties.items() if name not in own}

    def read(self, reply: web.Reply, call: ToolCall) -> Json:
        """The data of a 2xx, whether or not it fits `schema`. A write has succeeded even if its reply is unreadable."""
        reply.ok()
        try:
            return _within_limit(reply, self._data(reply, call))
        except ToolError as fault:
            if not self.side_effects:
                raise
            note = f"The call succeeded with status {reply.status}, so do not repeat it. Its reply could not be read."
            return _with_body(reply, {"outcome": "succeeded", "note": f"{note} {fault.message}"})

    def refuse_web_page(self, reply: web.Reply) -> None:
        """A gateway may answer 200 with its sign-in page in place of the API's reply."""
        labelled = "html" in reply.headers.get("content-type", "").lower() and reply.body.lstrip().startswith(b"<")
        declared = any("html" in kind for kind in self._media_types)
        if not declared and (labelled or _WEB_PAGE.match(reply.body)):
            message = f"{reply.service} answered with a web page, perhaps to ask for a sign-in."
            raise ToolError("invalid_result", message)

    def _data(self, reply: web.Reply, call: ToolCall) -> Json:
        if reply.fault:
            raise reply.fault
        if not reply.body.strip():
            return {}
        if self._media_types:
            self.refuse_web_page(reply)
        if self.downloads and not (self._has_data and json_type([downloads.media_type(reply)])):
            return downloads.save(reply, call)
        try:
            value = self._decode(reply)
        except ToolError:
            if not self._is_file(reply):
                raise
            return downloads.save(reply, call)
        return value if isinstance(value, dict) and not self._wrapped else {"result": value}

    def _is_file(self, reply: web.Reply) -> bool:
        """Whether a reply that is not the data that was expected says that it is a file."""
        kind = downloads.media_type(reply)
        if kind != downloads.ANY_BYTES or downloads.given_name(reply) or kind in self._media_types:
            return downloads.is_binary(kind) or bool(downloads.given_name(reply))
        # Servers label anything so, broken JSON too, and after a write the outcome matters more than stray bytes.
        return not self.side_effects and not reply.body.lstrip().startswith((b"{", b"["))

    def _shape(self, document: Document, dialect: Dialect, content: Json) -> Json | None:
        """None for a download."""
        self._media_types += content
        if chosen := json_type(content):
            self.accept = self.accept or (_JSON_OR_ANY if "*" in chosen else chosen)
            node = document.follow((content[chosen] or {}).get("schema"))
            return None if _is_bytes(node) else dialect.convert(node)
        if chosen := next((kind for kind in content if kind.startswith("text/") and "xml" not in kind), ""):
            self.accept = self.accept or chosen
            return {"type": "string"}
        for kind, media in content.items():
            if downloads.is_binary(kind) or _is_bytes(document.follow((media or {}).get("schema"))):
                return None
        raise Unsupported(f"it answers with {', '.join(content)}, and only JSON, text and files can be read")

    def _decode(self, reply: web.Reply) -> Any:
        if len(reply.body) > limits.TOOL_RESPONSE_BYTES:
            raise _too_large(reply)
        text, labelled_json = _text(reply), json_type([reply.headers.get("content-type", "")])
        if self._expects_text and not labelled_json:
            return text
        try:
            # Many servers label their JSON as text.
            return jsontext.loads(text)
        except ValueError as error:
            if self._expects_text or (not labelled_json and self._may_be_text):
                return text
            raise ToolError("upstream_error", f"{reply.service} did not answer with JSON: {error}.") from None


def unfinished(reply: web.Reply, reason: str) -> Json:
    """The result of a call that was accepted, and whose end cannot be learned."""
    note = f"{reply.service} accepted the call, but it is not known to have finished: {reason}. Do not repeat it."
    return _with_body(reply, {"outcome": "accepted", "note": note})


def _with_body(reply: web.Reply, notice: Json) -> Json:
    """The notice, with the reply's body as `result` if that can be passed on whole."""
    with suppress(ToolError):
        if body := _text(reply):
            with suppress(ValueError):
                body = jsontext.loads(body)
            return _within_limit(reply, notice | {"result": body})
    return notice


def _within_limit(reply: web.Reply, result: Json) -> Json:
    # Escapes and UTF-8 can make a result larger than the body that it came from.
    if len(jsontext.dumps(result).encode(errors="replace")) > limits.TOOL_RESPONSE_BYTES:
        raise _too_large(reply)
    return result


def _too_large(reply: web.Reply) -> ToolError:
    limit = limits.TOOL_RESPONSE_BYTES // limits.MB
    return ToolError("too_large", f"{reply.service} answered with more than the limit of {limit} MB.")


def _is_bytes(node: Any) -> bool:
    return isinstance(node, dict) and (node.get("type") == "file" or node.get("format") == "binary")


def _text(reply: web.Reply) -> str:
    header = Message()
    header["content-type"] = reply.headers.get("content-type", "")
    charset = header.get_content_charset("utf-8")
    # JSON is nearly always UTF-8, whatever its label says.
    for encoding in ("utf-8", charset) if json_type([header.get_content_type()]) else (charset,):
        with suppress(LookupError, ValueError):
            return reply.body.decode(encoding).removeprefix("\ufeff")
    raise ToolError("upstream_error", f"{reply.service} answered with neither JSON nor text.")


def _any_of(shapes: list[Json]) -> Json:
    return shapes[0] if len(shapes) == 1 else {"anyOf": shapes}
