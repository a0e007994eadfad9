"""The `toolloop` command, with counters around what costs time on Azure. /counts gives their totals."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any
from unittest.mock import patch

from aiohttp import web

from toolloop import web as outgoing
from toolloop.dev.cli import main
from toolloop.dev.engine import Engine
from toolloop.dev.functions import Functions
from toolloop.dev.routes import Router
from toolloop.journal import location
from toolloop.journal.store import Cell
from toolloop.model.connection import Connection

_counts: dict[str, float] = defaultdict(float)
_engines: list[Engine] = []
_orchestrate, _perform, _recover, _handle = Functions.orchestrate, Functions.perform, Engine.recover, Router.handle
_open_blobs = location.open_blobs


class CountedStore:
    def __init__(self, *given: Any) -> None:
        self._store = _open_blobs(*given)

    def __getattr__(self, method: str) -> Any:
        kind = method.removesuffix("_async")

        def counted(key: str, *arguments: Any, **options: Any) -> Any:
            _counts[kind if kind in ("get", "put") else "other"] += 1
            # A waiting caller's looks at the run's end are the only reads whose number depends on time.
            _counts["polls"] += kind == "get" and "/ends/" in key
            if kind == "put":
                _counts["journal_bytes"] += len(arguments[0])
                if "/ends/" in key:
                    _counts["ended_at"] = time.monotonic()
            return getattr(self._store, method)(key, *arguments, **options)

        return counted


def timed[**P, R](part: str, function: Callable[P, Awaitable[R]]) -> Callable[P, Awaitable[R]]:
    async def wrapper(*arguments: P.args, **options: P.kwargs) -> R:
        started = time.perf_counter()
        try:
            return await function(*arguments, **options)
        finally:
            _counts[f"{part}_seconds"] += time.perf_counter() - started

    return wrapper


async def orchestrate(self: Functions, name: str, request: Any) -> Any:
    response = await _orchestrate(self, name, request)
    _counts["invocations"] += 1
    _counts["history_bytes"] += sum(one.ByteSize() for one in (*request.newEvents, *response.actions))
    _counts["replayed_bytes"] += sum(one.ByteSize() for one in request.pastEvents)
    return response


async def perform(self: Functions, name: str, given: str) -> str:
    _counts["activities"] += 1
    return await _perform(self, name, given)


async def recover(self: Engine) -> None:
    _engines.append(self)
    await _recover(self)


async def handle(self: Router, request: web.BaseRequest) -> web.StreamResponse:
    if request.path != "/counts":
        return await _handle(self, request)
    # An orchestration ends a little after its caller has the answer.
    while "settled" in request.query and _engines[0].instances:  # noqa: ASYNC110
        await asyncio.sleep(0.005)
    return web.json_response(_counts)


if __name__ == "__main__":
    with (
        patch.multiple(Functions, orchestrate=timed("replay", orchestrate), perform=perform),
        patch.multiple(Cell, read=timed("journal", Cell.read), claim=timed("journal", Cell.claim)),
        patch.object(Connection, "exchange", timed("request", Connection.exchange)),
        patch.object(outgoing, "fetch", timed("tool", outgoing.fetch)),
        patch.object(Engine, "recover", recover),
        patch.object(Router, "handle", handle),
        patch.object(location, "open_blobs", CountedStore),
    ):
        main()
