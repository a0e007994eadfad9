"""How many calls of one tool a worker runs at once, so that a program's wave does not flood the API behind it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from weakref import WeakValueDictionary

PER_TOOL = 32


class NoSeat(Exception):
    """No seat came free in time."""


class Seats:
    def __init__(self) -> None:
        self._queues: WeakValueDictionary[tuple[str, ...], asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def taken(self, tool: str, run_id: str, seconds: float) -> AsyncIterator[None]:
        """Each run queues among its own calls first, so another run's call is never behind a whole wave."""
        async with AsyncExitStack() as held:
            try:
                async with asyncio.timeout(seconds):
                    for queue in ((tool, run_id), (tool,)):
                        await held.enter_async_context(self._queues.setdefault(queue, asyncio.Semaphore(PER_TOOL)))
            except TimeoutError:
                raise NoSeat from None
            if seconds <= 0:
                raise NoSeat
            yield
