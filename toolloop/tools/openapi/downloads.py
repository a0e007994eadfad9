"""A reply that is a file."""

import mimetypes
import re
from email.message import Message

from toolloop import jsontext, redaction, web
from toolloop.jsontext import Json
from toolloop.tools.base import ToolCall

ANY_BYTES = "application/octet-stream"
SCHEMA: Json = {
    "type": "object",
    "description": "Added to the run's files.",
    "properties": {"name": {"type": "string"}, "content_type": {"type": "string"}, "size": {"type": "integer"}},
}
_READABLE_TYPE = re.compile(r"^text/|^(?!image/)[^;]*[/+](json|xml)\b|^[^;]*\*/\*|^application/\*", re.IGNORECASE)
_EXTENSIONS = {kind: extension for extension, kind in reversed(mimetypes.types_map.items())} | {
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": ".xlsx",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": ".docx",
    "text/plain": ".txt",
    ANY_BYTES: "",
}


def is_binary(media_type: str) -> bool:
    return not _READABLE_TYPE.search(media_type)


def media_type(reply: web.Reply) -> str:
    return reply.headers.get("content-type", "").partition(";")[0].strip().lower() or ANY_BYTES


def given_name(reply: web.Reply) -> str:
    header = Message()
    header["content-disposition"] = reply.headers.get("content-disposition", "")
    # Beside a plain `filename`, `filename*` has the letters outside ASCII, and `get_filename` takes the first.
    if extended := re.search(r"filename\*\s*=[^;]+", str(header["content-disposition"]), re.IGNORECASE):
        header.replace_header("content-disposition", f"attachment; {extended[0]}")
    return re.split(r"[/\\]", header.get_filename(""))[-1].strip(" .")


def save(reply: web.Reply, call: ToolCall) -> Json:
    kind = media_type(reply)
    # The key tells one call's file from another's.
    name = given_name(reply) or f"download-{call.key[:8]}{_EXTENSIONS.get(kind, '')}"
    name = jsontext.encodable(redaction.without_secrets(name))[-200:]
    call.add_file(name, reply.body, kind)
    return {"file": {"name": name, "content_type": kind, "size": len(reply.body)}}
