"""Following a call that the service has accepted and not yet finished."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import NoReturn
from urllib.parse import quote

from toolloop import jsontext, redaction, web
from toolloop.errors import Accepted, ToolError
from toolloop.jsontext import Json
from toolloop.tools.openapi.channel import Channel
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
    """Where to poll, as the journal stores it. A target is a path and a query, with marks in place of secrets."""

    origin: str
    target: str
    is_monitor: bool = False
    # Where the result is once a monitor reports success.
    result_target: str = ""


def is_accepted(reply: web.Reply) -> bool:
    # Azure Resource Manager answers 201 for a resource that it is still making.
    return reply.status == 202 or (reply.status == 201 and bool(_monitor(reply)))


class Poller:
    """For one call. `private` are the values that its fixed arguments take from the run."""

    def __init__(
        self,
        channel: Channel,
        result: Result,
        read: Callable[[web.Reply], Json],
        headers: dict[str, str],
        private: list[str],
    ) -> None:
        self._channel = channel
        self._service, self._origin = channel.service, channel.origin
        self._result = result
        self._read = read
        self._headers = {"accept": result.accept} | headers
        self._marked = {_KEY_MARK: channel.key.secret} if channel.key else {}
        self._marked |= {f"{{fixed{number}}}": text for number, text in enumerate(private)}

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
        return await asyncio.to_thread(self._read, reply)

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
        for _ in range(_MOST_REDIRECTS + 1):
            url = self._url(target)
            reply = await self._channel.send("GET", url, self._headers, max_bytes=self._result.max_bytes)
            following = self._target(url, reply.headers.get("location", ""))
            if reply.status not in _REDIRECTS or not following:
                return target, reply
            target = following
        raise ToolError("upstream_error", f"{self._service} redirected more than {_MOST_REDIRECTS} times.")

    def _target(self, url: str, location: str) -> str:
        """The target that `location` names in a reply to `url`; "" unless it is on the API's origin."""
        marked = {mark: text for mark, text in self._marked.items() if text}
        # Escapes are matched whole, so that a short value is not found within one.
        patterns = [
            *(f"({_any_spelling(text, mark == _KEY_MARK)})" for mark, text in marked.items()),
            r"%[0-9a-fA-F]{2}|\{",
        ]

        def mark(found: re.Match[str]) -> str:
            return list(marked)[found.lastindex - 1] if found.lastindex else found[0].replace("{", "%7B")

        return re.sub("|".join(patterns), mark, self._channel.target(url, location))

    def _url(self, target: str) -> str:
        filled = re.sub(r"\{\w+\}", lambda mark: quote(self._marked.get(mark[0], ""), safe=""), target)
        return self._channel.url(filled)


def _come_back(handle: _Handle, reply: web.Reply) -> NoReturn:
    raise Accepted(jsontext.dumps(asdict(handle)), web.retry_after(reply.headers))


def _any_spelling(text: str, is_key: bool) -> str:
    """A pattern for `text` with any of its characters percent-encoded.

    A bare delimiter may be the address's own, which encoding would change, so it counts only within a key.
    """
    bare = {character: f"|{re.escape(character)}" for character in text if is_key or character not in "/?&=+"}
    return "".join(f"(?:(?i:%{character.encode().hex('%')}){bare.get(character, '')})" for character in text)


def _monitor(reply: web.Reply) -> str:
    return next(filter(None, map(reply.headers.get, _MONITOR_HEADERS)), "")
