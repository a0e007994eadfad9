"""What a call's reply means: a result with files, an error, or questions."""

import base64
import mimetypes
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

from toolloop import jsontext, redaction, schemas
from toolloop.errors import InputNeeded, ToolError
from toolloop.jsontext import Json
from toolloop.tools.base import ToolCall

_QUESTIONS = 20
_TEXT: Json = {"type": "object", "properties": {"text": {"type": "string"}}}
_DECLINED = "The server asked for input and was declined, as its revision of MCP cannot wait for an answer: "


def schema(declared: Json | None) -> Json:
    if declared is None:
        return _TEXT
    if declared.get("type") == "object":
        # `read` may add fields.
        return {keyword: value for keyword, value in declared.items() if keyword != "additionalProperties"}
    definitions: Json = {keyword: declared[keyword] for keyword in ("$defs", "definitions") if keyword in declared}
    return {"type": "object", "properties": {"result": declared}, **definitions}


def read(reply: Json, check: Callable[[Any], str] | None, declined: list[str], call: ToolCall) -> Json:
    """Blocks. `check` is for a tool that declares its result. Raises ToolError."""
    if reply.get("resultType") == "input_required":
        raise _questions(reply)
    blocks, value = reply.get("content", []), reply.get("structuredContent")
    parts = [block.get("resource", block) for block in blocks]
    text = "\n".join(part["text"] for part in parts if "text" in part)
    notice = jsontext.clip(_DECLINED + " ".join(declined), 1000) if declined else ""
    if reply.get("isError"):
        raise ToolError(
            "input_declined" if declined else "tool_error", f"{notice} {text}".strip() or "The tool failed."
        )
    if check and (problems := check(value)):
        raise ToolError("invalid_result", f"The result breaks the schema that its server gave: {problems}.")
    result: Json = {"text": text} if value is None else value if isinstance(value, dict) else {"result": value}
    added = {
        "added_files": [_add_file(block, call) for block in blocks if block["type"] in ("image", "audio", "resource")],
        "resource_links": [
            {field: block[field] for field in ("uri", "name", "description") if field in block}
            for block in blocks
            if block["type"] == "resource_link"
        ],
        "input_declined": notice,
    }
    return result | {field: content for field, content in added.items() if content and field not in result}


def _add_file(block: Json, call: ToolCall) -> str:
    part = block.get("resource", block)
    content_type = part.get("mimeType", "text/plain" if "text" in part else "")
    try:
        encoded = part.get("blob", part.get("data"))
        data = redaction.without_secrets(part["text"]) if encoded is None else base64.b64decode(encoded)
    except ValueError:
        raise ToolError("invalid_result", "The result holds a file that is not base64.") from None
    last = unquote(part.get("uri", "").partition("?")[0]).rpartition("/")[2]
    given = PurePosixPath(redaction.without_secrets(last)[-100:] or block["type"])
    # Calls often give the same name, or none, and a run has one file under each.
    suffix = given.suffix or mimetypes.guess_extension(content_type) or ""
    name = f"{given.stem}-{call.key[:6]}{f'-{len(call.files) + 1}' * bool(call.files)}{suffix}"
    call.add_file(name, data, content_type)
    return name


def _questions(reply: Json) -> ToolError:
    requests, questions = reply.get("inputRequests", {}), dict[str, Json]()
    if len(requests) > _QUESTIONS:
        return ToolError("input_declined", f"The server asked more than {_QUESTIONS} questions at once.")
    for key, request in requests.items():
        asked = request.get("params", {})
        if request["method"] != "elicitation/create" or "requestedSchema" not in asked:
            return ToolError("input_declined", "The server needs a browser, a model or folders, and gets only forms.")
        try:
            form = schemas.check_given(asked["requestedSchema"])
        except ValueError as error:
            return ToolError("input_declined", f"The server asked with a form that cannot be used: {error}.")
        questions[key] = {"message": jsontext.clip(asked["message"], 4000), "schema": form}
    return InputNeeded(questions, reply.get("requestState"))
