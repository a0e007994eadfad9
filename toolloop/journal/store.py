"""Typed entries in blob storage. Create-if-absent is the only lock there is."""

import asyncio
import itertools
import logging
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import msgspec
from cachetools import TTLCache
from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError

from toolloop import limits, redaction
from toolloop.errors import SettingsError
from toolloop.journal.entries import Entry, Started
from toolloop.journal.location import Store, open_store
from toolloop.lazy import once

FORMAT = 1
_ENVELOPE = msgspec.json.Decoder(tuple[int, msgspec.Raw])
# Entries under here do not change and their keys are never reused, so a worker may keep what it has seen.
CONVERSATIONS = "c/"
# Entries leave the cache after this long, so that no worker goes on acting on an erased conversation.
CACHE_SECONDS = 20 * 60
# How long a worker waits for storage to come back: a third of the host's functionTimeout.
PATIENCE_SECONDS = 10 * 60
RETRY_PAUSE_SECONDS = 1
_PARALLEL_READS = 32
_LARGE_ENTRY_BYTES = 128 * limits.KB
# Decoded, an entry takes about this much more than its text.
_ENTRY_OVERHEAD = 1024
_SHORTEST_POLL, _LONGEST_POLL = 0.25, 2.0

_seen: TTLCache[str, tuple[Any, int]] = TTLCache(
    64 * limits.MB, CACHE_SECONDS, getsizeof=lambda kept: kept[1] + _ENTRY_OVERHEAD
)
_watchers: dict[str, set[asyncio.Event]] = {}
_large_reads = asyncio.Semaphore(4)


class StorageError(Exception):
    """Storage is out of reach."""


class Unreadable(StorageError):
    """An entry is missing, damaged or of a later format. Waiting does not help."""


@once
def _store() -> Store:
    try:
        return open_store()
    except SettingsError:
        raise
    except Exception as error:
        raise StorageError(f"The journal could not be opened: {error}") from error


async def patiently[T](work: Callable[[], Awaitable[T]]) -> T:
    """Repeat `work` until storage is back, so that an outage loses nothing that this worker holds."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    reported = False
    while True:
        try:
            return await work()
        except StorageError as error:
            if isinstance(error, Unreadable) or time.monotonic() > deadline:
                raise
            if not reported:
                reported = True
                logging.getLogger("toolloop").warning("Waiting for storage: %s", redaction.redact(str(error)))
        await asyncio.sleep(RETRY_PAUSE_SECONDS)


def cached[E: Entry](key: str, kind: type[E]) -> E | None:
    """The entry, if this worker has read or written it."""
    entry: E | None = _seen.get(key, (None,))[0]
    return entry


async def read[E: Entry](key: str, kind: type[E]) -> E | None:
    if entry := cached(key, kind):
        return entry
    with _storage_errors():
        try:
            blob = await (await _store()).get_async(key)
        except FileNotFoundError:
            return None
        async with _large_reads if blob.meta["size"] > _LARGE_ENTRY_BYTES else nullcontext():
            data = await blob.bytes_async()
    try:
        version, content = _ENVELOPE.decode(data)
        if version != FORMAT:
            raise Unreadable(f"{key} has format {version}, which only a later release of toolloop can read.")
        entry = msgspec.json.decode(content, type=kind)
    except msgspec.DecodeError as error:
        raise Unreadable(f"{key} is damaged: {error}") from None
    _keep(key, entry, len(data))
    return entry


async def read_many[E: Entry](
    keys: Sequence[str], kind: type[E], reduce: Callable[[str, E], E] = lambda _, entry: entry
) -> list[E | None]:
    """`reduce` gets each key and entry as it arrives, and returns what to hold of it: together they may be huge."""
    found = {key: reduce(key, entry) for key in keys if (entry := cached(key, kind))}

    async def fetch(key: str) -> None:
        if entry := await read(key, kind):
            found[key] = reduce(key, entry)

    await in_parallel(fetch, [key for key in keys if key not in found])
    return [found.get(key) for key in keys]


async def read_leading[E: Entry](keys: Sequence[str], kind: type[E], reduce: Callable[[str, E], E]) -> list[E | None]:
    """Like `read_many`, but gives up soon after the first gap: a poll must not look for a whole pending wave."""
    found: list[E | None] = []
    for some in itertools.batched(keys, _PARALLEL_READS, strict=False):
        found += (latest := await read_many(some, kind, reduce))
        if not all(latest):
            break
    return found + [None] * (len(keys) - len(found))


async def claim[E: Entry](key: str, entry: E) -> E:
    """Create the entry unless one is there, and return the one that stands: `entry` itself for the winner."""
    data = msgspec.json.encode((FORMAT, entry))
    while True:
        with _storage_errors(), suppress(AlreadyExistsError, PreconditionError):
            await (await _store()).put_async(key, data, mode="create", use_multipart=False)
            _keep(key, entry, len(data))
            _announce(key)
            return entry
        if standing := await read(key, type(entry)):
            # A write whose reply was lost is sent again, and meets itself.
            return entry if standing == entry else standing


async def replace(key: str, entry: Entry) -> None:
    with _storage_errors():
        await (await _store()).put_async(key, msgspec.json.encode((FORMAT, entry)))
    _seen.pop(key, None)
    _keep(key, entry, 0)
    _announce(key)


async def remove(key: str) -> None:
    _seen.pop(key, None)
    with _storage_errors(), suppress(FileNotFoundError):
        await (await _store()).delete_async(key)


async def listing(folder: str) -> dict[str, float]:
    """When each entry under the folder was written, by the rest of its key."""
    with _storage_errors():
        found = await (await _store()).list(folder, chunk_size=1000).collect_async()
    return {one["path"].removeprefix(f"{folder}/"): one["last_modified"].timestamp() for one in found}


async def remove_all(folder: str, except_under: str | None = None) -> None:
    keys = (f"{folder}/{name}" for name in await listing(folder))
    await in_parallel(remove, [key for key in keys if key.rpartition("/")[0] != except_under])


async def last_number[E: Entry](folder: str, kind: type[E], known: int) -> int:
    """The last of a folder's entries, which are numbered without gaps, given a number known not to be past it."""
    stride = 1
    while await read(f"{folder}/{known + stride}", kind):
        known += stride
        stride *= 2
    while (stride := stride // 2) > 0:
        if await read(f"{folder}/{known + stride}", kind):
            known += stride
    return known


async def changes(places: Sequence[str], seconds: float) -> AsyncGenerator[None]:
    """Yield now, and then whenever one of these keys or folders may have changed, until the time is up.

    A write by this worker wakes it at once. For other workers' it looks again after a fifth of the time so far.
    """
    started = time.monotonic()
    changed = asyncio.Event()
    for place in places:
        _watchers.setdefault(place, set()).add(changed)
    try:
        yield
        while (waited := time.monotonic() - started) < seconds:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(max(waited / 5, _SHORTEST_POLL), _LONGEST_POLL, seconds - waited)):
                    await changed.wait()
            changed.clear()
            yield
    finally:
        for place in places:
            _watchers[place].discard(changed)
            if not _watchers[place]:
                del _watchers[place]


async def in_parallel[A, R](work: Callable[[A], Awaitable[R]], items: Sequence[A]) -> list[R]:
    """`work` on each item, a few at a time. After a failure no more begin, and those under way are awaited."""
    if len(items) <= 1:
        return [await work(item) for item in items]
    results: dict[int, R] = {}
    failures: list[Exception] = []
    queue = iter(enumerate(items))

    async def drain() -> None:
        try:
            while not failures and (entry := next(queue, None)):
                results[entry[0]] = await work(entry[1])
        except Exception as error:
            # The first is enough, and each holds on to all that its work had read.
            failures[:] = failures or [error]

    await asyncio.gather(*(drain() for _ in items[:_PARALLEL_READS]))
    if failures:
        raise failures.pop()
    return [results[index] for index in range(len(items))]


def _keep(key: str, entry: Entry, size: int) -> None:
    # A start mark is the one entry of a conversation that can be taken back.
    if key.startswith(CONVERSATIONS) and not isinstance(entry, Started) and size < _seen.maxsize / 4:
        _seen[key] = (entry, size)


def _announce(key: str) -> None:
    for place in (key, key.rpartition("/")[0]):
        for watcher in _watchers.get(place, ()):
            watcher.set()


@contextmanager
def _storage_errors() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        raise StorageError(str(error)) from error
