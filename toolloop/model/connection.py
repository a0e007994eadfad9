"""JSON over HTTP to a model server. Retrying is the orchestrator's job."""

import asyncio
import socket
import ssl
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import msgspec

from toolloop import jsontext, limits, web
from toolloop.concurrency import Once
from toolloop.entra import Entra
from toolloop.errors import ModelUnavailable, SettingsError
from toolloop.jsontext import Json
from toolloop.model import faults
from toolloop.model.target import Target

if TYPE_CHECKING:
    import aiohttp


class Connection:
    """With many runs at once, aiohttp's pool costs half the CPU that httpx's does."""

    def __init__(self, target: Target, entra: Entra) -> None:
        self._target, self._entra = target, entra
        self._session: aiohttp.ClientSession | None = None
        self.prepare = Once(self._trust_and_proxy)

    async def post(self, path: str, request: Json) -> Json:
        return (await self.exchange(path, request))[0]

    async def exchange(self, path: str, request: Json) -> tuple[Json, Mapping[str, str]]:
        """The reply's JSON and headers. Typed models would cost milliseconds, and add fields to what they hold."""
        target, (tls, proxy) = self._target, await self.prepare()
        import aiohttp

        if not (target.api_key.isascii() and target.api_key.isprintable()):
            raise SettingsError("The model's API key holds a character that no key has; copy it again.")
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls, socket_factory=_kept_alive),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=proxy,
        )
        try:
            async with asyncio.timeout(target.timeout):
                key = target.api_key or ((await self._entra.token(target.scope)).token if target.azure else "none")
                headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
                data = msgspec.json.encode(request)
                async with self._session.post(target.base_url + path, data=data, headers=headers) as response:
                    text = await _text(response)
        except (aiohttp.ClientConnectorCertificateError, aiohttp.InvalidURL, aiohttp.TooManyRedirects) as error:
            raise SettingsError(f"The model's endpoint cannot be used ({type(error).__name__}); check it.") from None
        except TimeoutError:
            raise ModelUnavailable("model_unavailable", "The model server did not answer in time.") from None
        except (OSError, aiohttp.ClientError):
            raise ModelUnavailable("model_unavailable", "The model server could not be reached.") from None
        try:
            body = jsontext.loads(text)
        except ValueError:
            body = text
        succeeded = 200 <= response.status < 300
        if succeeded and not isinstance(body, dict):
            raise faults.unreadable()
        if not succeeded or body.get("error") or body.get("status") == "failed":
            raise faults.classify(200 if succeeded else response.status, response.headers, body, request, target)
        return dict(body), response.headers

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _trust_and_proxy(self) -> tuple[ssl.SSLContext | bool, str | None]:
        from urllib.request import getproxies, proxy_bypass

        import aiohttp  # noqa: F401

        url = urlsplit(self._target.base_url)
        proxy = None if proxy_bypass(url.netloc) else getproxies().get(url.scheme) or getproxies().get("all")
        if url.scheme == "http":
            return True, proxy
        import httpx2

        return httpx2.create_ssl_context(), proxy


async def _text(response: "aiohttp.ClientResponse") -> str:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > (limit := limits.MODEL_REPLY_BYTES):
            raise faults.unreadable(f"The server's reply is over the limit of {limit // limits.MB} MB.")
    return body.decode("utf-8-sig", errors="replace")


def _kept_alive(address: "aiohttp.AddrInfoType") -> socket.socket:
    connection = socket.socket(*address[:3])
    for option in web.KEEPALIVE:
        # Older Windows names options that it refuses.
        with suppress(OSError):
            connection.setsockopt(*option)
    return connection
