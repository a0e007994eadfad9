"""Runs untrusted code in pydantic-monty, up to the point where it waits for tools."""

import asyncio
import importlib.util
import json
import os
import shutil
import sysconfig
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cachetools import LRUCache

from toolloop import jsontext, limits
from toolloop.concurrency import Once
from toolloop.errors import SettingsError, ToolError
from toolloop.journal.entries import File, Result

if TYPE_CHECKING:
    from pydantic_monty import AsyncMonty, AsyncMontySession, AsyncSnapshot, ExternalSettledResult

# The description of run_program.
GUIDE = (
    "Run Python that calls tools, for many calls or large results. You see only prints and the last expression. "
    "Await each call, alone or in asyncio.gather(*calls). A failed call raises. No open(), network or packages."
)
_MOST_FILE_CALLS = 100
# More than there are cores, so that a few endless loops leave room for other runs' programs.
_WORKERS = 8
_MOST_FAILURES_TOLD = 20
_LIMIT_ERRORS = {
    "TimeoutError: feed time limit": ("cpu_limit", f"{limits.PROGRAM_CPU_SECONDS} seconds of CPU time"),
    "MemoryError: memory limit": ("memory_limit", f"{limits.PROGRAM_MEMORY_BYTES // limits.MB} MB"),
}
_TOO_MUCH_OUTPUT = f"The program's output is over its {limits.PROGRAM_OUTPUT_BYTES // limits.KB} KB. Return less."
_TOO_MANY_ARGUMENTS = f"The program's arguments came to more than {limits.TOOL_RESPONSE_BYTES // limits.MB} MB."


@dataclass(frozen=True)
class Program:
    code: str
    tools: Collection[str]
    # With the clock and the random seed fixed, the same results lead to the same calls.
    seed: str
    now: datetime
    # Functions that are run here and now, and give the same result each time. One that gives a File has made it.
    file_functions: Mapping[str, Callable[..., Awaitable[Any]]] = field(default_factory=dict)


@dataclass
class Progress:
    """Where a program stands: waiting for the calls in `wave`, or finished with `result`."""

    # The tool and the arguments, by the sandbox's number for the call.
    wave: dict[int, tuple[str, str]] = field(default_factory=dict)
    result: Result | None = None
    printed: str = ""
    call_count: int = 0
    argument_bytes: int = 0
    failures: tuple[dict[str, str], ...] = ()
    file_calls: int = 0
    files: tuple[File, ...] = ()
    snapshot: bytes = b""


class Session:
    def __init__(self, program: Program, monty: "AsyncMontySession") -> None:
        self._program = program
        self._monty = monty
        self._paused: Any = None
        # The outcomes of calls to file functions, until the program awaits something.
        self._settled: dict[int, ExternalSettledResult] = {}
        self.progress = Progress()

    async def start(self) -> None:
        await self._run(self._monty.feed_start(self._program.code, print_callback=self._print))

    async def restore(self, progress: Progress) -> None:
        self.progress = replace(progress)
        self._paused = await self._monty.load_snapshot(progress.snapshot, print_callback=self._print)

    async def resume(self, results: list[Result]) -> None:
        """Go on, with a result for each call in the wave."""
        settled: dict[int, ExternalSettledResult] = {}
        failures = []
        for (number, (name, arguments)), result in zip(self.progress.wave.items(), results, strict=True):
            if result.code:
                settled[number] = {"exception": RuntimeError(f"{name} failed ({result.code}): {result.message}")}
                failures.append({"tool": name, "arguments": jsontext.clip(arguments, 120), "code": result.code})
            else:
                settled[number] = {"return_value": json.loads(result.output)}
        self.progress.failures += tuple(failures)
        await self._run(self._paused.resume(settled))

    def save(self) -> Progress:
        self.progress.snapshot = b"" if self.progress.result else self._paused.dump()
        return self.progress

    def fail(self, code: str, message: str) -> None:
        self.progress.wave = {}
        printed = jsontext.clip(self.progress.printed, 4000)
        self.progress.result = Result.failure(code, jsontext.clip(message, 4000), printed=printed, **self._failed())

    async def _run(self, going: Any) -> None:
        import pydantic_monty as monty

        self.progress.wave = {}
        try:
            async with asyncio.timeout(None) as self._cut_off:
                state = await going
                while not isinstance(state, monty.MontyComplete):
                    if not isinstance(state, monty.AsyncFutureSnapshot):
                        state = await self._answer(state)
                    elif self._settled:
                        settled, self._settled = self._settled, {}
                        state = await state.resume(settled)
                    else:
                        break
            if isinstance(state, monty.MontyComplete):
                self._finish(state.output)
            else:
                self._paused = state
        except ToolError as error:
            self.fail(error.code, error.message)
        except TimeoutError:
            self.fail("output_limit", _TOO_MUCH_OUTPUT)
        except monty.MontyCrashedError:
            self.fail("program_crashed", "The program ran out of time or memory and was stopped.")
        except monty.MontyError as error:
            trace = error.display() if isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError) else error
            code, what = "program_error", "failed"
            for text, (limit, amount) in _LIMIT_ERRORS.items():
                if str(error).startswith(text):
                    code, what = limit, f"used more than its {amount}"
            self.fail(code, f"The program {what}.\n{str(trace)[-3500:]}")

    async def _answer(self, state: Any) -> "AsyncSnapshot":
        """Reply to the sandbox's question about a name, the operating system, or a call."""
        from pydantic_monty import AsyncNameLookupSnapshot

        answer: AsyncSnapshot
        if isinstance(state, AsyncNameLookupSnapshot):
            name = state.variable_name
            is_known = name in self._program.tools or name in self._program.file_functions
            answer = await (state.resume(value=_stand_in(name)) if is_known else state.resume())
        elif state.is_os_function:
            answer = await state.resume_not_handled()
        elif state.function_name in self._program.file_functions and state.function_name not in self._program.tools:
            self._settled[state.call_id] = await self._use_files(state)
            answer = await state.resume({"future": ...})
        else:
            try:
                self.progress.wave[state.call_id] = self._read_call(state)
            except (NameError, TypeError) as mistake:
                answer = await state.resume({"exception": mistake})
            else:
                answer = await state.resume({"future": ...})
        return answer

    async def _use_files(self, state: Any) -> "ExternalSettledResult":
        name, progress = state.function_name, self.progress
        if (calls := progress.file_calls + 1) > _MOST_FILE_CALLS or len(progress.files) > limits.FILES:
            limit = f"{_MOST_FILE_CALLS} reads and writes, or {limits.FILES} files"
            raise ToolError("call_limit", f"The program went over its {limit}.")
        progress.file_calls = calls
        try:
            if _is_larger([state.args, state.kwargs], limits.FILE_BYTES):
                raise ToolError("too_large", f"A file can hold {limits.FILE_BYTES // limits.MB} MB.")
            value = await self._program.file_functions[name](*state.args, **state.kwargs)
        except (ToolError, TypeError) as error:
            code, message = (
                (error.code, error.message) if isinstance(error, ToolError) else ("invalid_arguments", error)
            )
            progress.failures += ({"tool": name, "arguments": "", "code": code},)
            return {"exception": RuntimeError(f"{name} failed ({code}): {message}")}
        if not isinstance(value, File):
            return {"return_value": value}
        progress.files += (value,)
        return {"return_value": {"name": value.name, "size": value.size}}

    def _read_call(self, state: Any) -> tuple[str, str]:
        name = state.function_name
        if name not in self._program.tools:
            raise NameError(f"name {name!r} is not defined")
        if state.args:
            raise TypeError(f"{name}() takes keyword arguments only")
        if _is_larger(state.kwargs, limits.TOOL_RESPONSE_BYTES):
            raise ToolError("call_limit", _TOO_MANY_ARGUMENTS)
        try:
            arguments = jsontext.encodable(jsontext.dumps(state.kwargs))
        except (TypeError, ValueError, RecursionError) as error:
            raise TypeError(f"the arguments of {name}() must be JSON values: {error}") from None
        self.progress.call_count += 1
        self.progress.argument_bytes += len(arguments)
        if self.progress.call_count > limits.PROGRAM_CALLS:
            raise ToolError("call_limit", f"The program made more than its {limits.PROGRAM_CALLS} tool calls.")
        if self.progress.argument_bytes > limits.TOOL_RESPONSE_BYTES:
            raise ToolError("call_limit", _TOO_MANY_ARGUMENTS)
        return name, arguments

    def _finish(self, value: Any) -> None:
        left, self.progress.wave = self.progress.wave, {}
        # A failure inside a gather rightly leaves the other branches' calls behind.
        if left and not self.progress.failures:
            names = ", ".join(sorted({name for name, _ in left.values()}))
            raise ToolError("program_error", f"The program ended without awaiting {names}, so that call did not run.")
        if _is_larger(value, limits.PROGRAM_OUTPUT_BYTES):
            raise ToolError("output_limit", _TOO_MUCH_OUTPUT)
        try:
            text = json.dumps(value, default=lambda odd: list(odd) if isinstance(odd, set | frozenset) else str(odd))
            shown = jsontext.loads(text)
        except (TypeError, ValueError, RecursionError):
            try:
                shown = repr(value)
            except (ValueError, RecursionError) as error:
                raise ToolError("program_error", f"The program's result cannot be shown: {error}") from None
        output = {"printed": self.progress.printed, "result": shown}
        if len(jsontext.dumps(output).encode()) > limits.PROGRAM_OUTPUT_BYTES:
            raise ToolError("output_limit", _TOO_MUCH_OUTPUT)
        files = list(self.progress.files)
        written = {"files_for_the_user": [file.name for file in files]} if files else {}
        self.progress.result = Result(output=jsontext.dumps(output | written | self._failed()), files=files)

    def _failed(self) -> dict[str, Any]:
        """A program can swallow a failure; the model hears of it all the same."""
        failures = self.progress.failures
        return {"failed_call_count": len(failures), "failed_calls": failures[:_MOST_FAILURES_TOLD]} if failures else {}

    def _print(self, _stream: str, text: str) -> None:
        if len(self.progress.printed) <= limits.PROGRAM_OUTPUT_BYTES:
            self.progress.printed += text[: limits.PROGRAM_OUTPUT_BYTES + 1]
        elif not self._cut_off.expired():
            self._cut_off.reschedule(0)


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
                "max_suspensions": 4 * limits.PROGRAM_CALLS,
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


def _is_larger(value: Any, room: int) -> bool:
    """Whether the value's text would surely pass this size. Lists that share their parts can be vast as text."""
    pending = [value]
    while pending and room >= 0:
        part = pending.pop()
        part = getattr(part, "attributes", part)
        if isinstance(part, dict | list | tuple | set | frozenset):
            room -= len(part) + 1
            pending += [*part, *part.values()] if isinstance(part, dict) else part
        elif isinstance(part, int):
            room -= part.bit_length() // 4 + 1
        else:
            room -= len(part) if isinstance(part, str | bytes) else 1
    return room < 0


def _stand_in(name: str) -> Any:
    """For a tool that is passed around before it is called. The sandbox keeps only the function's name."""

    def tool() -> None: ...

    tool.__name__ = name
    return tool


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
