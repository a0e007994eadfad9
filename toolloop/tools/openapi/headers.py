"""The reply headers that the model may see."""

import re
from collections.abc import Iterable

from toolloop import jsontext, redaction, web
from toolloop.jsontext import Json
from toolloop.tools.openapi import names
from toolloop.tools.openapi.document import Operation

FIELD = "reply_headers"
_VALUE_CHARS = 4096
# A token that marks a place in a list opens nothing.
_CREDENTIAL = re.compile(
    r"cookie|auth(?!or($|[^i]))|secret|password|credential|session|signature|jwt|csrf|xsrf"
    r"|(?<!idempotency-)(?<!partition)(?<!row)key|^(?!.*(page|next|continuation|skip)).*token",
    re.IGNORECASE,
)


class ReplyHeaders:
    def __init__(self, operation: Operation, withheld: Iterable[str]) -> None:
        closed = set(map(names.folded, withheld))
        responses = operation.fields.get("responses") or {}
        successes = [responses[status] for status in responses if status.startswith("2")] or [responses.get("default")]
        declared = [(operation.document.follow(response) or {}).get("headers") for response in successes]
        self.declared = {
            name.lower(): name
            for headers in declared
            if isinstance(headers, dict)
            for name in headers
            if name.isascii() and not _CREDENTIAL.search(name) and names.folded(name) not in closed
        }
        if "etag" in self.declared:
            self.declared["etag"] = "ETag"

    @property
    def properties(self) -> Json:
        """What the headers add to the schema of a result."""
        texts = {name: {"type": "string"} for name in self.declared.values()}
        return {FIELD: {"type": "object", "properties": texts}} if texts else {}

    def read(self, reply: web.Reply) -> Json:
        wanted = self.declared | {"etag": "ETag"}
        shown = {name: _masked(reply.headers[lower]) for lower, name in wanted.items() if lower in reply.headers}
        return {FIELD: shown} if shown else {}


def _masked(value: str) -> str:
    # A link may be signed.
    return jsontext.clip(redaction.redact(value) if "?" in value else redaction.without_secrets(value), _VALUE_CHARS)
