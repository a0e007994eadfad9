"""Outgoing HTTP for tools and callbacks: bounded, no redirects, no cookies, no retries of its own."""

import asyncio
import ipaddress
import logging
import math
import socket
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from toolloop import jsontext, limits, redaction, telemetry
from toolloop.concurrency import Once
from toolloop.entra import Entra
from toolloop.errors import ToolError, ToolUnavailable

if TYPE_CHECKING:
    import httpx2

# Azure's load balancer silently drops a flow that is idle for four minutes. macOS calls the idle time TCP_KEEPALIVE.
KEEPALIVE: list[tuple[int, int, int]] = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), value)
    for name, value in (("TCP_KEEPIDLE", 60), ("TCP_KEEPALIVE", 60), ("TCP_KEEPINTVL", 15), ("TCP_KEEPCNT", 4))
    if hasattr(socket, name)
]

_LONGEST_RETRY_AFTER = 24 * 3600
# The life that `send` asks of a token. `prepare` asks for more, so a prepared request never waits for a new token.
_TOKEN_SECONDS_LEFT = 60

_CONNECTION_ERRORS = {
    "builtins": ("ConnectionError", "TimeoutError"),
    "socket": ("gaierror",),
    "http.client": ("IncompleteRead",),
    **dict.fromkeys(("httpx", "httpx2"), ("TimeoutException", "NetworkError", "RemoteProtocolError", "ProxyError")),
    "requests.exceptions": ("ConnectionError", "Timeout", "ChunkedEncodingError"),
    "aiohttp": ("ClientConnectionError", "ClientPayloadError"),
}
# A module, its error for a status, and where that error keeps the status and the headers.
_STATUS_ERRORS = (
    ("httpx", "HTTPStatusError", attrgetter("response.status_code", "response.headers")),
    ("httpx2", "HTTPStatusError", attrgetter("response.status_code", "response.headers")),
    ("requests.exceptions", "HTTPError", attrgetter("response.status_code", "response.headers")),
    ("aiohttp", "ClientResponseError", attrgetter("status", "headers")),
    ("urllib.error", "HTTPError", attrgetter("code", "headers")),
)


@dataclass(frozen=True)
class Reply:
    service: str
    status: int
    headers: Mapping[str, str]
    body: bytes
    # An earlier request of the same tool call may have changed something, so the call cannot simply be repeated.
    follows_a_write: bool = field(default=False, kw_only=True)
    # Why the body is missing, when only the status and the headers arrived.
    fault: ToolError | None = field(default=None, kw_only=True)

    def ok(self) -> "Reply":
        """This reply if it is a success; otherwise raise the error that suits its status."""
        if 200 <= self.status < 300:
            return self
        detail = jsontext.clip(redaction.redact(self.body[: 64 * limits.KB].decode(errors="replace")), 300)
        message = f"{self.service} answered {self.status}. {detail}".strip()
        if is_transient(self.status):
            may_have_run = self.status != 429 or self.follows_a_write
            raise ToolUnavailable(message, retry_after=retry_after(self.headers), may_have_run=may_have_run)
        raise ToolError("not_found" if self.status == 404 else "upstream_error", message)

    def json(self) -> Any:
        if self.fault:
            raise self.fault
        try:
            return jsontext.loads(self.ok().body.decode("utf-8-sig"))
        except ValueError as error:
            raise ToolError("upstream_error", f"{self.service} did not answer with JSON: {error}.") from None


class Http:
    """The app's connections and tokens. `fetch` uses them within `lent`, which is around every tool call."""

    def __init__(self, entra: Entra) -> None:
        self.entra = entra
        self.client = Once(_new_client)

    @contextmanager
    def lent(self) -> Iterator[None]:
        token = _loan.set(_Loan(self))
        try:
            yield
        finally:
            _loan.reset(token)


@dataclass
class _Loan:
    http: Http
    has_written: bool = False


_loan: ContextVar[_Loan] = ContextVar("toolloop.web")


def _current() -> _Loan:
    if (loan := _loan.get(None)) is None:
        raise RuntimeError("toolloop.web works within a tool's call. In a test, use toolloop.testing.call.")
    return loan


def aside() -> AbstractContextManager[None]:
    """For requests that are no part of a call's work, such as for a token: a POST among them is not its write."""
    return _current().http.lent()


async def prepare(scope: str = "") -> None:
    """Build the client and get the token for `scope`, so that the next request goes out at once."""
    await _current().http.client()
    if scope:
        await _current().http.entra.token(scope)


async def fetch(service: str, method: str, url: str, **options: Any) -> Reply:
    """Send one request, with the options of `send`, such as `json=`, `headers=` or an Entra ID `scope=`.

    Errors name `service` and never the URL, which may hold a key. The caller sets the deadline.
    """
    reply = await send(service, method, url, **options)
    if reply.fault:
        raise reply.fault
    return reply


async def send(
    service: str,
    method: str,
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    scope: str = "",
    max_bytes: int = limits.TOOL_RESPONSE_BYTES,
    body_deadline: float | None = None,
    **request: Any,
) -> Reply:
    """As `fetch`, but a body that is too large, breaks or misses its deadline (in loop time) sets `Reply.fault`."""
    loan = _current()
    client, follows_a_write = await loan.http.client(), loan.has_written
    import httpx2

    request["extensions"] = {"trace": keep_alive, **request.get("extensions", {})}
    try:
        if scope:
            token = await loan.http.entra.token(scope, seconds_left=_TOKEN_SECONDS_LEFT)
            headers = {**(headers or {}), "Authorization": f"Bearer {token.token}"}
        with telemetry.no_http_spans():
            async with client.stream(method, url, headers=headers, **request) as response:
                loan.has_written |= method.upper() not in ("GET", "HEAD") and response.status_code != 429
                try:
                    body = await _read_body(service, response, max_bytes, body_deadline)
                except ToolError as fault:
                    return Reply(service, response.status_code, response.headers, b"", fault=fault)
    except (httpx2.ConnectError, httpx2.ConnectTimeout, ConnectionError):
        raise ToolUnavailable(f"{service} could not be reached.", may_have_run=loan.has_written) from None
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.LocalProtocolError):
        raise ToolError("invalid_request", f"The request to {service} has an invalid URL or header.") from None
    except httpx2.RequestError as error:
        raise _broken(service, error) from None
    return Reply(service, response.status_code, response.headers, body, follows_a_write=follows_a_write)


async def keep_alive(event: str, details: Mapping[str, Any]) -> None:
    """httpx2's `trace` extension, to set KEEPALIVE. A client given its own transport would ignore HTTPS_PROXY."""
    if event.endswith(".connect_tcp.complete"):
        for option in KEEPALIVE:
            # Older Windows names options that it refuses.
            with suppress(OSError):
                details["return_value"].get_extra_info("socket").setsockopt(*option)


def outage(service: str, error: Exception) -> ToolUnavailable | None:
    """The passing fault, if any, in an exception from a tool's own use of an HTTP library or a socket."""
    for module, name, status_and_headers in _STATUS_ERRORS:
        if _is_instance(error, module, name):
            # An error that a tool made itself may have no response.
            with suppress(AttributeError, TypeError):
                status, headers = status_and_headers(error)
                if is_transient(status):
                    return ToolUnavailable(f"{service} answered {status}.", retry_after=retry_after(headers or {}))
            return None
    cause = getattr(error, "reason", None) if _is_instance(error, "urllib.error", "URLError") else error
    if any(_is_instance(cause, module, name) for module, names in _CONNECTION_ERRORS.items() for name in names):
        return ToolUnavailable(f"{service} could not be reached ({type(cause).__name__}).")
    return None


def is_http(url: str) -> bool:
    return url.lower().startswith(("https://", "http://"))


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def is_transient(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a reply's headers ask to wait."""
    for name, seconds in (
        ("retry-after-ms", lambda value: float(value) / 1000),
        ("retry-after", float),
        ("retry-after", lambda value: max(0, parsedate_to_datetime(value).timestamp() - time.time())),
    ):
        with suppress(ValueError, OverflowError):
            if math.isfinite(wait := seconds(headers.get(name) or "")) and wait >= 0:
                return float(min(wait, _LONGEST_RETRY_AFTER))
    return None


async def _read_body(service: str, response: "httpx2.Response", max_bytes: int, deadline: float | None) -> bytes:
    import httpx2

    body = bytearray()
    try:
        async with asyncio.timeout_at(deadline):
            # httpx2 expands a compressed body a megabyte at a time, so this limit bounds memory too.
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > max_bytes:
                    limit = f"{max_bytes // limits.MB} MB"
                    raise ToolError("too_large", f"{service} answered with more than the limit of {limit}.")
    except (httpx2.RequestError, OSError) as error:
        raise _broken(service, error) from None
    return bytes(body)


def _broken(service: str, error: Exception) -> ToolUnavailable:
    return ToolUnavailable(f"The connection to {service} broke ({type(error).__name__}).")


def _is_instance(error: object, module: str, name: str) -> bool:
    # A library that nobody has imported cannot have raised the error.
    return isinstance(error, getattr(sys.modules.get(module), name, ()))


def _new_client() -> "httpx2.AsyncClient":
    from http.cookiejar import CookieJar, DefaultCookiePolicy

    import httpx2

    # httpx2 logs each URL, with any key in it.
    logging.getLogger("httpx2").setLevel(logging.WARNING)
    telemetry.no_http_spans()
    return httpx2.AsyncClient(
        timeout=httpx2.Timeout(None, connect=10),
        # In a full pool, one API's hung calls would hold up the others, and a queued call could start after a cancel.
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
        # One client serves every caller, so one caller's cookies must not reach the next.
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
    )
