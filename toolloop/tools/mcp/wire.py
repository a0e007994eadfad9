"""What lies between the SDK and the app's connections. It bounds replies, and knows whether a call has gone out."""

import asyncio
from collections.abc import AsyncIterator, Mapping

import httpx2
import msgspec

from toolloop import limits, telemetry, web
from toolloop.errors import ToolError, ToolUnavailable

# Closing a session is a courtesy, and must not cost a call the result that it holds.
_CLOSING_SECONDS = 1


class Wire(httpx2.AsyncBaseTransport):
    """For one listing or one call. The SDK folds faults into errors of its own, so the first is also kept here."""

    def __init__(self, client: httpx2.AsyncClient, service: str, headers: Mapping[str, str], seconds: float) -> None:
        self._client, self._headers, self._seconds = client, headers, seconds
        self._bytes_left = limits.TOOL_RESPONSE_BYTES
        self.service = service
        # For the request that is the call itself.
        self.call_headers: Mapping[str, str] = {}
        self.call_sent = False
        self.fault: ToolError | None = None
        # Of the latest request.
        self.status = 0
        self.retry_after: float | None = None

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        message = msgspec.json.decode(request.content) if request.method == "POST" else {}
        # Only the fate of a request counts: not that of a notification, an answer or a stream of events.
        counts, is_call = "id" in message and "method" in message, message.get("method") == "tools/call"
        if is_call and self.call_sent:
            raise self._noted(ToolUnavailable(f"The call to {self.service} was not sent a second time."))
        if counts:
            self.status = 0
        request.headers.update({**self._headers, **(self.call_headers if is_call else {})})
        request.extensions["trace"] = web.keep_alive
        self.call_sent |= is_call
        # A handshake that hangs ends before the call's own timeout, which could not say that nothing has happened.
        seconds = _CLOSING_SECONDS if request.method == "DELETE" else None if is_call else self._seconds * 0.8
        try:
            with telemetry.no_http_spans():
                async with asyncio.timeout(seconds if request.method != "GET" else None):
                    response = await self._client.send(request, stream=True)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, TimeoutError):
            self.call_sent &= not is_call
            fault = ToolUnavailable(f"{self.service} could not be reached.", may_have_run=self.call_sent)
            raise self._noted(fault) if counts else fault from None
        if counts:
            self.status, self.retry_after = response.status_code, web.retry_after(response.headers)
        # The SDK would follow one within the origin, and so send the call a second time.
        if response.is_redirect:
            await response.aclose()
            code = "tool_failed" if is_call and response.status_code in (302, 303) else "upstream_error"
            redirect = ToolError(code, f"{self.service} answered with a redirect, which is not followed; check `url`.")
            raise self._noted(redirect) if counts else redirect
        headers = [pair for pair in response.headers.raw if pair[0].lower() != b"content-encoding"]
        return httpx2.Response(response.status_code, headers=headers, stream=_Body(self, response))

    def count(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            limit = f"{limits.TOOL_RESPONSE_BYTES // limits.MB} MB"
            raise self._noted(ToolError("too_large", f"{self.service} answered with more than the limit of {limit}."))

    def _noted(self, fault: ToolError) -> ToolError:
        self.fault = self.fault or fault
        return fault


class _Body(httpx2.AsyncByteStream):
    """Counted after it is expanded, so the limit bounds memory too."""

    def __init__(self, wire: Wire, response: httpx2.Response) -> None:
        self._wire, self._response = wire, response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._response.aiter_bytes():
            self._wire.count(len(chunk))
            yield chunk

    async def aclose(self) -> None:
        await self._response.aclose()
