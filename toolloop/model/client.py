"""One request to the model, as plain JSON over HTTP. Retrying is the orchestrator's job."""

import asyncio
import socket
import ssl
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec

from toolloop import entra, jsontext, limits, telemetry, web
from toolloop.errors import ModelUnavailable, RunFailed, SettingsError
from toolloop.jsontext import Json
from toolloop.lazy import once
from toolloop.model import faults
from toolloop.protocols.shapes import Prompt, Protocol, Reply
from toolloop.runs.stops import StopCheck
from toolloop.settings import deployment, settings

if TYPE_CHECKING:
    import aiohttp

_NEED_TOOLS = ("tool_choice", "parallel_tool_calls", "max_tool_calls")


async def ask(
    protocol: Protocol, prompt: Prompt, conversation: str, leave_out: Collection[str], stop: StopCheck
) -> Reply:
    request = protocol.request(prompt) | {"model": deployment().model, "prompt_cache_key": conversation}
    for name, value in settings().model_options.items():
        if prompt.tools or name not in _NEED_TOOLS:
            request[name] = _merged(request.get(name), value)
    attributes = {
        "gen_ai.provider.name": "azure.ai.openai" if deployment().azure else "openai",
        "gen_ai.request.model": deployment().model,
        "gen_ai.conversation.id": conversation,
    }
    await _network()
    await stop.check()
    with telemetry.span("chat", deployment().model, attributes) as span:
        try:
            body = await post(protocol.PATH, {name: part for name, part in request.items() if name not in leave_out})
            reply = _read(protocol, body)
        except RunFailed as fault:
            telemetry.mark_failed(span, fault.code)
            raise
        span.set_attribute("gen_ai.response.model", reply.model)
        span.set_attribute("gen_ai.usage.input_tokens", reply.input_tokens)
        span.set_attribute("gen_ai.usage.output_tokens", reply.output_tokens)
    return reply


async def post(path: str, request: Json) -> Json:
    """The JSON as received: typed models cost milliseconds a request, and add fields to what they hold."""
    target = deployment()
    tls, proxy = await _network()
    import aiohttp

    if not (target.api_key.isascii() and target.api_key.isprintable()):
        raise SettingsError("The model's API key holds a character that no key has; copy it again.")
    try:
        async with asyncio.timeout(settings().model_timeout):
            key = target.api_key or ((await entra.token(target.scope)).token if target.azure else "none")
            headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
            sending = _session().post(
                target.base_url + path, data=msgspec.json.encode(request), headers=headers, ssl=tls, proxy=proxy
            )
            async with sending as response:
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
        raise _unreadable()
    if not succeeded or body.get("error") or body.get("status") == "failed":
        raise faults.classify(200 if succeeded else response.status, response.headers, body, request)
    return dict(body)


async def _text(response: "aiohttp.ClientResponse") -> str:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > limits.MODEL_REPLY_BYTES:
            message = f"The server's reply is over the limit of {limits.MODEL_REPLY_BYTES // limits.MB} MB."
            raise ModelUnavailable("invalid_model_response", message, max_tries=3)
    return body.decode("utf-8-sig", errors="replace")


def _read(protocol: Protocol, body: Json) -> Reply:
    try:
        reply = protocol.read(body)
    except (AttributeError, KeyError, TypeError):
        raise _unreadable() from None
    if reply.cut_short == "content_filter":
        reply.refusal = faults.filtered(body, "the model's reply").message
    return reply


def _unreadable() -> ModelUnavailable:
    message = "The server's reply is not a model response. Check the endpoint and TOOLLOOP_API."
    return ModelUnavailable("invalid_model_response", message, max_tries=3)


def _merged(ours: Any, theirs: Any) -> Any:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return theirs | ours
    return ours + [entry for entry in theirs if entry not in ours] if isinstance(ours, list) else theirs


@once
def _network() -> tuple[ssl.SSLContext | bool, str | None]:
    """The certificates to trust, and the proxy that the environment names."""
    from urllib.request import getproxies, proxy_bypass

    import aiohttp  # noqa: F401

    url = urlsplit(deployment().base_url)
    proxy = None if proxy_bypass(url.netloc) else getproxies().get(url.scheme) or getproxies().get("all")
    if url.scheme == "http":
        return True, proxy
    import httpx2

    return httpx2.create_ssl_context(), proxy


@cache
def _session() -> "aiohttp.ClientSession":
    """With many runs at once, aiohttp's pool costs half the CPU that httpx's does."""
    import aiohttp

    def kept_alive(address: "aiohttp.AddrInfoType") -> socket.socket:
        connection = socket.socket(*address[:3])
        for option in web.KEEPALIVE:
            # Older Windows names options that it refuses.
            with suppress(OSError):
                connection.setsockopt(*option)
        return connection

    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, socket_factory=kept_alive),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
        cookie_jar=aiohttp.DummyCookieJar(),
    )
