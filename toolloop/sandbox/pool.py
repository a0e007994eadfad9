"""The sandbox's worker processes, and the programs that are paused."""

import asyncio
import importlib.util
import os
import shutil
import sysconfig
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from cachetools import LRUCache

from toolloop import limits
from toolloop.concurrency import Once
from toolloop.errors import SettingsError
from toolloop.sandbox.program import Program, Progress
from toolloop.sandbox.session import Session

if TYPE_CHECKING:
    from pydantic_monty import AsyncMonty

# More than there are cores, so that a few endless loops leave room for other runs' programs.
_WORKERS = 8
# A call stops the sandbox up to three times, and its wait at a semaphore three more.
_STOPS_PER_CALL = 7


class Sandbox:
    def __init__(self) -> None:
        self._new_pool = Once(_new_pool)
        self._opened: asyncio.Future[AsyncMonty] | None = None
        # Paused programs, by run, step and program. A snapshot may not outlive its monty version, so none is stored:
        # a worker without one runs the program again over the results in the journal.
        self.paused: LRUCache[tuple[str, int, str], Progress] = LRUCache(
            limits.PROGRAM_MEMORY_BYTES, getsizeof=lambda progress: len(progress.snapshot) + limits.KB
        )

    @asynccontextmanager
    async def session(self, program: Program) -> AsyncIterator[Session]:
        pool = await self._new_pool()
        self._opened = self._opened or asyncio.ensure_future(pool.__aenter__())
        async with (await asyncio.shield(self._opened)).checkout(
            limits={
                "max_feed_duration_secs": limits.PROGRAM_CPU_SECONDS,
                "max_memory": limits.PROGRAM_MEMORY_BYTES,
                "max_suspensions": _STOPS_PER_CALL * limits.PROGRAM_CALLS,
            },
            os_policy={
                "datetime": program.now,
                "random_start": {"seed": program.seed},
                "sleep": "zero",
            },
        ) as monty:
            yield Session(program, monty)

    async def close(self) -> None:
        if self._opened:
            await (await self._opened).__aexit__(None, None, None)


def _new_pool() -> "AsyncMonty":
    from pydantic_monty import AsyncMonty

    return AsyncMonty(binary_path=_worker_binary(), max_processes=_WORKERS, execution_clock="cpu", request_timeout=120)


def _worker_binary() -> Path:
    """A Functions deployment has it in its package folder, where monty does not look and a zip may lose its mode."""
    name = "monty.exe" if os.name == "nt" else "monty"
    package = importlib.util.find_spec("pydantic_monty")
    places = [Path(package.origin).parents[1] / "bin" / name] if package and package.origin else []
    places += [Path(sysconfig.get_path("scripts"), name), Path(shutil.which(name) or "")]
    binary = next((place for place in places if place.is_file()), None)
    if binary is None:
        raise SettingsError("The sandbox's program, bin/monty, is not among the app's packages. Publish again.")
    if not os.access(binary, os.X_OK):
        binary = Path(shutil.copy(binary, tempfile.mkdtemp(prefix="toolloop-")))
        binary.chmod(0o700)
    return binary
