"""Whether an attempt may go on. Its end entry is the one stop sign: events can be lost, so none is relied on."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import aclosing
from typing import Any

from toolloop.errors import Stopped
from toolloop.journal import store
from toolloop.journal.entries import End
from toolloop.journal.run import Run

# About one trip to storage: a read that has just come back knows as much as a new one would.
_FRESH_SECONDS = 0.01


class StopCheck:
    """One activity's watch on its attempt. Calls that start together share a read."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._reading: asyncio.Future[None] | None = None
        self._read_at = float("-inf")

    async def check(self) -> None:
        """Raises Stopped once the attempt has ended."""
        self.check_here()
        if time.monotonic() - self._read_at > _FRESH_SECONDS:
            if self._reading is None or self._reading.done():
                self._reading = asyncio.ensure_future(self.read())
            await asyncio.shield(self._reading)
            self.check_here()

    async def read(self) -> None:
        """Ask storage now, for the checks that follow."""
        await self._run.end()
        self._read_at = time.monotonic()

    def check_here(self) -> None:
        """Raises Stopped if this worker has read or written the end. Nothing can come between it and the next line."""
        if store.cached(self._run.end_key, End):
            raise Stopped

    async def during[T](self, work: Coroutine[Any, Any, T]) -> T:
        """Do the work, and break it off if the attempt ends meanwhile."""
        working, watching = asyncio.ensure_future(work), asyncio.ensure_future(self._watch())
        try:
            await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
            return working.result() if working.done() else watching.result()
        finally:
            working.cancel()
            watching.cancel()
            await asyncio.gather(working, watching, return_exceptions=True)

    async def _watch(self) -> Any:
        async with aclosing(store.changes([self._run.end_key], float("inf"))) as changes:
            async for _ in changes:
                await self.check()
