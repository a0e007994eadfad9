"""The shared HTTP client, Entra tokens, and sorting the errors of other HTTP libraries."""

import asyncio
import gzip
import socket
import threading
import tracemalloc
import urllib.request

import aiohttp
import httpx
import httpx2
import psutil
import pytest
import requests
from aiohttp import web as server

from tests.support import openapi as support
from toolloop import entra, limits, web
from toolloop.errors import ToolError
from toolloop.settings import Settings

running_service, service, load, tool_for, identity = support.FIXTURES


async def get_with_aiohttp(url, timeout):
    async with aiohttp.ClientSession(raise_for_status=True, timeout=aiohttp.ClientTimeout(timeout)) as session:
        await session.get(url)


LIBRARIES = {
    "httpx": lambda url, timeout: httpx.get(url, timeout=timeout).raise_for_status(),
    "httpx2": lambda url, timeout: httpx2.get(url, timeout=timeout).raise_for_status(),
    "requests": lambda url, timeout: requests.get(url, timeout=timeout).raise_for_status(),
    "urllib": lambda url, timeout: urllib.request.urlopen(url, timeout=timeout),
    "aiohttp": lambda url, timeout: asyncio.run(get_with_aiohttp(url, timeout)),
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_passing_faults_of_http_libraries_are_outages(service, library):
    def outage(url, timeout=30):
        with pytest.raises(Exception) as caught:
            service.run(asyncio.to_thread(LIBRARIES[library], url, timeout))
        return web.outage("Shop", caught.value)

    for status in (408, 429, 503):
        service.script = [server.Response(status=status, headers={"Retry-After": "7"})]
        fault = outage(f"http://{service.host}")
        assert (fault.message, fault.retry_after) == (f"Shop answered {status}.", 7)
    service.answer({}, status=404)
    assert outage(f"http://{service.host}") is None
    assert outage(f"nothing://{service.host}") is None
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert "could not be reached" in outage(url).message
        silent.listen()
        assert "could not be reached" in outage(url, timeout=0.05).message


def test_other_errors_are_sorted_too():
    assert web.outage("Shop", socket.gaierror()).code == "unavailable"
    assert [web.outage("Shop", error) for error in (requests.HTTPError(), FileNotFoundError())] == [None, None]


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [({"retry-after": value}, None) for value in ("nan", "inf", "-inf", "-5", "1e999", "", "soon")]
    + [
        ({"retry-after-ms": "nan", "retry-after": "3"}, 3),
        ({"retry-after-ms": "250"}, 0.25),
        ({"retry-after": "999999"}, 86400),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"retry-after": "Wed, 21 Oct 99999999999999999999 07:28:00 GMT"}, None),
    ],
)
def test_retry_after_is_a_usable_number_or_nothing(headers, seconds):
    assert web.retry_after(headers) == seconds


def test_hung_requests_do_not_hold_up_another(service):
    async def scenario():
        arrived, release = asyncio.Semaphore(0), asyncio.Event()

        async def hang(request):
            arrived.release()
            await release.wait()
            return server.Response()

        service.script = [hang] * 120
        async with asyncio.timeout(30), asyncio.TaskGroup() as group:
            for _ in range(120):
                group.create_task(web.fetch("Slow", "GET", f"http://{service.host}"))
                await arrived.acquire()
            reply = await web.fetch("Quick", "GET", f"http://{service.host}")
            release.set()
        return reply.status

    assert service.run(scenario()) == 200


@pytest.mark.parametrize("proxied", [False, True])
def test_connections_are_kept_alive_and_a_proxy_is_honoured(service, monkeypatch, proxied):
    options = []

    async def inspect_client_socket(request):
        peer = request.transport.get_extra_info("peername")
        (client,) = [link for link in psutil.Process().net_connections() if link.laddr == peer]
        with socket.fromfd(client.fd, socket.AF_INET, socket.SOCK_STREAM) as copy:
            options.extend((level, option, copy.getsockopt(level, option)) for level, option, _ in web.KEEPALIVE)
        return server.Response()

    monkeypatch.setenv("no_proxy", "" if proxied else "127.0.0.1")
    monkeypatch.setenv("http_proxy", f"http://{service.host}")
    service.script = [inspect_client_socket]
    service.run(web.fetch("Shop", "GET", f"http://{service.host}/a"))
    assert options == web.KEEPALIVE
    assert service.requests[0].target == (f"http://{service.host}/a" if proxied else "/a")


def test_a_reply_that_expands_hugely_is_refused_in_bounded_memory(service):
    gigabyte = gzip.compress(gzip.compress(bytes(32 * limits.MB)) * 32)
    service.script = [server.Response(body=gigabyte, headers={"Content-Encoding": "gzip, gzip"})]
    service.run(web.prepare())
    tracemalloc.start()
    try:
        with pytest.raises(ToolError, match="limit of 8 MB"):
            service.run(web.fetch("Shop", "GET", f"http://{service.host}"))
        assert tracemalloc.get_traced_memory()[1] < 20 * limits.MB
    finally:
        tracemalloc.stop()


def test_a_slow_scope_is_asked_for_once_and_holds_up_no_other(identity):
    asked, release, tokens = [], threading.Event(), entra.Entra(Settings())

    def get_token(scope):
        asked.append(scope)
        if scope == "slow":
            assert release.wait(30)
        return support.token_for(scope)

    async def scenario():
        for _ in range(40):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(tokens.token("slow"), 0.001)
        quick = await tokens.token("quick")
        release.set()
        return quick.token, (await tokens.token("slow")).token

    identity.get_token = get_token
    assert asyncio.run(scenario()) == ("for-quick", "for-slow")
    assert sorted(asked) == ["quick", "slow"]
