"""Following a call that the service has accepted and not yet finished."""

import asyncio
import re
from dataclasses import asdict, dataclass, replace
from typing import NoReturn
from urllib.parse import parse_qs, quote, urljoin, urlsplit

from toolloop import jsontext, redaction, web
from toolloop.errors import Accepted, ToolError
from toolloop.jsontext import Json
from toolloop.tools.openapi.access import Key
from toolloop.tools.openapi.reply import Result, unfinished

# Headers that name a status monitor, which answers 200 with a `status` field while the work goes on.
_MONITOR_HEADERS = ("operation-location", "azure-asyncoperation")
_SUCCEEDED = ("succeeded", "success", "completed", "complete", "done", "partiallysucceeded", "partiallycompleted")
_FAILED = ("failed", "validationfailed", "error", "canceled", "cancelled")
_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 5
_KEY_MARK = "{key}"
_ELSEWHERE = "it points to an address that is not the API's own"


@dataclass(frozen=True)
class _Handle:
    """Where to poll, as the journal stores it. A target is a path and a query, with a mark in place of the key."""

    origin: str
    target: str
    is_monitor: bool = False
    # Where the result is once a monitor reports success.
    result_target: str = ""


def is_accepted(reply: web.Reply) -> bool:
    # Azure Resource Manager answers 201 for a resource that it is still making.
    return reply.status == 202 or (reply.status == 201 and bool(_monitor(reply)))


class Poller:
    def __init__(self, service: str, base_url: str, key: Key | None, scope: str, result: Result) -> None:
        self._service = service
        self._origin = _origin(base_url)
        self._key = key
        self._scope = scope
        self._result = result

    async def begin(self, url: str, reply: web.Reply) -> Json:
        """Raise Accepted for the reply to `url`, or give a result that says why the call cannot be followed."""
        location = self._target(url, reply.headers.get("location", ""))
        if monitor := self._target(url, _monitor(reply)):
            _come_back(_Handle(self._origin, monitor, is_monitor=True, result_target=location), reply)
        # Beside a monitor, Location names the result, which says nothing about progress.
        if location and not _monitor(reply):
            _come_back(_Handle(self._origin, location), reply)
        named = _monitor(reply) or reply.headers.get("location")
        return await asyncio.to_thread(unfinished, reply, _ELSEWHERE if named else "it gave no address to ask at")

    async def poll(self, stored: str) -> Json:
        handle = _Handle(**jsontext.loads(stored))
        if handle.origin != self._origin:
            raise ToolError("outcome_unknown", f"{self._service} has moved, and cannot be asked how this call went.")
        target, reply = await self._get(handle.target)
        url = self._url(target)
        if reply.status in _REDIRECTS:
            return unfinished(replace(reply, body=b""), _ELSEWHERE)
        if reply.status == 202:
            if not handle.is_monitor and reply.headers.get("location"):
                return await self.begin(url, reply)
            _come_back(replace(handle, target=target), reply)
        self._result.refuse_web_page(reply.ok())
        result_target = self._target(url, reply.headers.get("location", "")) if reply.status == 201 else ""
        if handle.is_monitor and target == handle.target:
            location = await asyncio.to_thread(self._read_monitor, handle, reply)
            result_target = self._target(url, location) or handle.result_target or result_target
        if result_target:
            reply = await self._final_reply(result_target, reply)
        return await asyncio.to_thread(self._result.read, reply)

    def _read_monitor(self, handle: _Handle, reply: web.Reply) -> str:
        """Where a monitor that reports success says that the result is, if it says."""
        report = reply.json()
        if not isinstance(report, dict) or not isinstance(status := report.get("status"), str):
            raise ToolError("upstream_error", f"{self._service} did not say how far the call has got.")
        if status.lower() in _FAILED:
            detail = jsontext.clip(redaction.redact(jsontext.dumps(report.get("error") or report)), 600)
            raise ToolError("operation_failed", f"{self._service} reports the call as {status}. {detail}")
        if status.lower() not in _SUCCEEDED:
            _come_back(handle, reply)
        return str(report.get("resourceLocation") or "")

    async def _final_reply(self, target: str, success: web.Reply) -> web.Reply:
        """The reply that holds the result. A write that reported `success` stands even if that cannot be fetched."""
        try:
            _, reply = await self._get(target)
            self._result.refuse_web_page(reply.ok())
        except ToolError:
            if not self._result.side_effects:
                raise
            return success
        return reply

    async def _get(self, target: str) -> tuple[str, web.Reply]:
        """The last target and its reply, after any redirects that stay on the API's origin."""
        headers = {"accept": self._result.accept}
        if self._key and self._key.location == "header":
            headers[self._key.name.lower()] = self._key.value()
        for _ in range(_MOST_REDIRECTS + 1):
            url = self._url(target)
            reply = await web.send(self._service, "GET", url, headers=headers, scope=self._scope)
            following = self._target(url, reply.headers.get("location", ""))
            if reply.status not in _REDIRECTS or not following:
                return target, reply
            target = following
        raise ToolError("upstream_error", f"{self._service} redirected more than {_MOST_REDIRECTS} times.")

    def _target(self, url: str, location: str) -> str:
        """The target that `location` names in a reply to `url`; "" unless it is on the API's origin."""
        try:
            parts = urlsplit(urljoin(url, location))
            if not location or _origin(parts.geturl()) != self._origin:
                return ""
        except ValueError:
            return ""
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        secret = self._key.secret if self._key else ""
        pieces = re.split(_any_spelling(secret), target) if secret else [target]
        return _KEY_MARK.join(piece.replace("{", "%7B") for piece in pieces)

    def _url(self, target: str) -> str:
        if not self._key:
            return self._origin + target
        target = target.replace(_KEY_MARK, quote(self._key.secret, safe=""))
        # A service may put a key of its own for the status address under the same name.
        if self._key.location == "query" and self._key.name not in parse_qs(target.partition("?")[2]):
            target += f"{'&' if '?' in target else '?'}{quote(self._key.name)}={quote(self._key.value(), safe='')}"
        return self._origin + target


def _come_back(handle: _Handle, reply: web.Reply) -> NoReturn:
    raise Accepted(jsontext.dumps(asdict(handle)), web.retry_after(reply.headers))


def _monitor(reply: web.Reply) -> str:
    return next(filter(None, map(reply.headers.get, _MONITOR_HEADERS)), "")


def _origin(url: str) -> str:
    parts = urlsplit(url)
    host = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname
    is_default_port = parts.port in (None, 443 if parts.scheme == "https" else 80)
    return f"{parts.scheme}://{host}" + ("" if is_default_port else f":{parts.port}")


def _any_spelling(secret: str) -> str:
    """A pattern for `secret` with any of its characters percent-encoded."""
    return "".join(f"(?:(?i:%{character.encode().hex('%')})|{re.escape(character)})" for character in secret)
