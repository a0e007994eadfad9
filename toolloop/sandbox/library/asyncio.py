import asyncio
import time
from collections import deque
from typing import Any

__all__ = [
    "BoundedSemaphore", "CancelledError", "Lock", "Queue", "QueueEmpty", "Semaphore", "TaskGroup", "TimeoutError",
    "as_completed", "ensure_future", "gather", "get_event_loop", "get_running_loop", "timeout", "wait", "wait_for",
]  # fmt: skip

# Nothing is ever cancelled, so this is a type that nothing here raises.
CancelledError = KeyboardInterrupt
TimeoutError = TimeoutError
QueueEmpty = IndexError
tickets = [0]


def gather(*awaitables: Any, return_exceptions: bool = False) -> Any:
    if not return_exceptions:
        return asyncio.gather(*awaitables)
    # The same coroutine may be given twice, and can be awaited only once.
    outcomes = {id(awaitable): awaitable for awaitable in awaitables}
    outcomes = {key: outcome(awaitable) for key, awaitable in outcomes.items()}
    return asyncio.gather(*[outcomes[id(awaitable)] for awaitable in awaitables])


async def outcome(awaitable: Any) -> Any:
    try:
        return await awaitable
    except Exception as error:
        return error


def wait_for(awaitable: Any, timeout: Any = None) -> Any:
    """A timeout would not replay the same way. Tools have their own."""
    return awaitable


def wait(tasks: Any, timeout: Any = None, return_when: str = "ALL_COMPLETED") -> Any:
    """The sandbox's own timeout would run out at once, as its sleep does."""
    return asyncio.wait(tasks, return_when=return_when)


def ensure_future(awaitable: Any) -> Any:
    return awaitable if isinstance(awaitable, asyncio.Task) else asyncio.create_task(awaited(awaitable))


async def awaited(awaitable: Any) -> Any:
    return await awaitable


def as_completed(awaitables: Any, timeout: Any = None) -> Any:
    """A wave's results arrive together, so the order given is as good as any."""
    return iter([ensure_future(awaitable) for awaitable in awaitables])


class Semaphore:
    """The sandbox has no futures of its own, so the session lends one to each waiter."""

    def __init__(self, value: int = 1) -> None:
        if value < 0:
            raise ValueError("Semaphore initial value must be >= 0")
        self._value = value
        self._waiters: Any = deque()

    def locked(self) -> bool:
        return self._value == 0

    async def acquire(self) -> bool:
        if self._value > 0:
            self._value -= 1
        else:
            tickets[0] += 1
            self._waiters.append(str(tickets[0]))
            await _toolloop_wait(self._waiters[-1])  # type: ignore[name-defined]  # noqa: F821
        return True

    def release(self) -> None:
        if self._waiters:
            _toolloop_wake(self._waiters.popleft())  # type: ignore[name-defined]  # noqa: F821
        else:
            self._value += 1

    async def __aenter__(self) -> None:
        await self.acquire()

    async def __aexit__(self, *error: Any) -> None:
        self.release()


BoundedSemaphore = Lock = Semaphore


class Queue:
    def __init__(self, maxsize: int = 0) -> None:
        self._items: Any = deque()
        self._filled, self._idle = Semaphore(0), Semaphore(1)
        self._unfinished = 0

    def qsize(self) -> int:
        return self._filled._value

    def empty(self) -> bool:
        return self._filled.locked()

    def put_nowait(self, item: Any) -> None:
        self._items.append(item)
        self._unfinished += 1
        self._idle._value = 0
        self._filled.release()

    async def put(self, item: Any) -> None:
        """Never waits: the program's memory limit bounds the queue."""
        self.put_nowait(item)

    def get_nowait(self) -> Any:
        if self.empty():
            raise QueueEmpty("the queue is empty")
        self._filled._value -= 1
        return self._items.popleft()

    async def get(self) -> Any:
        await self._filled.acquire()
        return self._items.popleft()

    def task_done(self) -> None:
        self._unfinished -= 1
        if not self._unfinished:
            self._idle.release()

    async def join(self) -> None:
        while self._unfinished:
            await self._idle.acquire()
            if not self._unfinished:
                self._idle.release()


class TaskGroup:
    def __init__(self) -> None:
        self._tasks: Any = deque()

    def create_task(self, coroutine: Any, name: Any = None) -> Any:
        self._tasks.append(ensure_future(coroutine))
        return self._tasks[-1]

    async def __aenter__(self) -> Any:
        return self

    async def __aexit__(self, kind: Any, *error: Any) -> None:
        while self._tasks and kind is None:
            await self._tasks.popleft()


class timeout:
    def __init__(self, delay: Any) -> None:
        self.delay = delay

    async def __aenter__(self) -> Any:
        return self

    async def __aexit__(self, *error: Any) -> None:
        pass


class Loop:
    def __init__(self) -> None:
        self.run_until_complete, self.create_task, self.time = asyncio.run, ensure_future, time.monotonic


get_event_loop = get_running_loop = Loop
