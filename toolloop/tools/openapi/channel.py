"""Requests to an API's own origin, with its credentials."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs, quote, urljoin, urlsplit

from toolloop import web
from toolloop.errors import ToolUnavailable
from toolloop.tools.openapi.access import Key
from toolloop.tools.openapi.oauth import Grant, Tokens

# `prepare` renews a token sooner than `send` does, so a prepared request never waits for one.
_RENEW_WHEN_PREPARING, _RENEW_WHEN_SENDING = 0.7, 0.9


@dataclass(frozen=True)
class Channel:
    service: str
    base_url: str
    key: Key | None
    scope: str
    grant: Grant | None
    tokens: Tokens
    timeout: float

    @property
    def origin(self) -> str:
        return _origin(self.base_url)

    async def prepare(self) -> None:
        await web.prepare(self.scope)
        if self.grant:
            await self.tokens.get(self.grant, share_of_life=_RENEW_WHEN_PREPARING)

    async def send(self, method: str, url: str, headers: Mapping[str, str], **options: Any) -> web.Reply:
        headers = dict(headers)
        if self.key and self.key.location == "header":
            headers[self.key.name.lower()] = self.key.value()
        if self.scope:
            headers.pop("authorization", None)
        if not self.grant:
            return await web.send(self.service, method, url, headers=headers, scope=self.scope, **options)
        reply = await self._send_with_token(self.grant, method, url, headers, options)
        if reply.status != 401:
            return reply
        if method in ("GET", "HEAD"):
            return await self._send_with_token(self.grant, method, url, headers, options)
        # A write goes out again only through the loop, which first checks that the run still wants it.
        raise ToolUnavailable(f"{self.service} answered 401, refusing the app's token.", may_have_run=False)

    def target(self, url: str, location: str) -> str:
        """The path and query that `location` names in a reply to `url`; "" unless it is on the API's origin."""
        try:
            parts = urlsplit(urljoin(url, location))
            if not location or _origin(parts.geturl()) != self.origin:
                return ""
        except ValueError:
            return ""
        return (parts.path or "/") + (f"?{parts.query}" if parts.query else "")

    def url(self, target: str) -> str:
        # A service may put a key of its own for this address under the same name.
        if self.key and self.key.location == "query" and self.key.name not in parse_qs(target.partition("?")[2]):
            target += f"{'&' if '?' in target else '?'}{quote(self.key.name)}={quote(self.key.value(), safe='')}"
        return self.origin + target

    async def _send_with_token(
        self, grant: Grant, method: str, url: str, headers: dict[str, str], options: dict[str, Any]
    ) -> web.Reply:
        try:
            # The call's own timeout would leave it in doubt whether the request went out.
            async with asyncio.timeout(self.timeout / 2):
                token = await self.tokens.get(grant, share_of_life=_RENEW_WHEN_SENDING)
        except TimeoutError:
            raise ToolUnavailable(f"No token for {self.service} came in time.", may_have_run=False) from None
        reply = await web.send(
            self.service, method, url, headers=headers | {"authorization": f"Bearer {token}"}, **options
        )
        if reply.status == 401:
            self.tokens.forget(grant, token)
        return reply


def _origin(url: str) -> str:
    parts = urlsplit(url)
    host = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname
    is_default_port = parts.port in (None, 443 if parts.scheme == "https" else 80)
    return f"{parts.scheme}://{host}" + ("" if is_default_port else f":{parts.port}")
