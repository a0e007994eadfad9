"""One program in one worker: its questions are answered until it waits for a wave, or ends."""

import asyncio
import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from toolloop import jsontext, limits
from toolloop.errors import ToolError
from toolloop.journal.entries import File, Result
from toolloop.sandbox.failures import explain
from toolloop.sandbox.program import Program, Progress
from toolloop.sandbox.translation import Translation, translate
from toolloop.sandbox.values import as_json, is_larger

if TYPE_CHECKING:
    from pydantic_monty import AsyncMontySession, AsyncSnapshot, ExternalSettledResult

_MOST_FILE_CALLS = 100
_CELL_BYTES = 200
_MOST_FAILURES_TOLD = 20
_TOO_MUCH_OUTPUT = f"The program's output is over its {limits.PROGRAM_OUTPUT_BYTES // limits.KB} KB. Return less."
_TOO_MANY_ARGUMENTS = f"The program's arguments came to more than {limits.TOOL_RESPONSE_BYTES // limits.MB} MB."


class Session:
    def __init__(self, program: Program, monty: "AsyncMontySession") -> None:
        self._program = program
        self._monty = monty
        self._paused: Any = None
        # The outcomes of calls to file functions and of waits at semaphores, until the program awaits something.
        self._settled: dict[int, ExternalSettledResult] = {}
        self.progress = Progress()

    async def start(self) -> None:
        await self._run(self._begin())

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

    async def _translation(self) -> Translation:
        code = self._program.code
        return Translation(code) if self._program.as_written else await asyncio.to_thread(translate, code)

    async def _begin(self) -> "AsyncSnapshot":
        translation = await self._translation()
        if translation.prelude:
            await self._monty.feed_run(translation.prelude)
        return await self._monty.feed_start(translation.code, print_callback=self._print)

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
            elif self.progress.wave:
                self._paused = state
            else:
                self.fail("program_error", "The program waits for a semaphore or lock that nothing will release.")
        except ToolError as error:
            self.fail(error.code, error.message)
        except TimeoutError:
            self.fail("output_limit", _TOO_MUCH_OUTPUT)
        except monty.MontyCrashedError:
            self.fail("program_crashed", "The program ran out of time or memory and was stopped.")
        except monty.MontyError as error:
            self.fail(*await asyncio.to_thread(explain, error, await self._translation()))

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
        elif state.function_name == "_toolloop_wait":
            self.progress.waiters[_ticket(state)] = state.call_id
            answer = await state.resume({"future": ...})
        elif state.function_name == "_toolloop_wake":
            if (number := self.progress.waiters.pop(_ticket(state), None)) is not None:
                self._settled[number] = {"return_value": None}
            answer = await state.resume({"return_value": None})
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
        progress.file_calls += 1
        if progress.file_calls > _MOST_FILE_CALLS:
            raise ToolError("call_limit", f"The program went over its {_MOST_FILE_CALLS} reads and writes.")
        try:
            if await asyncio.to_thread(is_larger, [state.args, state.kwargs], limits.FILE_BYTES):
                raise ToolError("too_large", f"A file can hold {limits.FILE_BYTES // limits.MB} MB.")
            value = await self._program.file_functions[name](*state.args, **state.kwargs)
        except (ToolError, TypeError) as error:
            code, message = (
                (error.code, error.message) if isinstance(error, ToolError) else ("invalid_arguments", error)
            )
            progress.failures += ({"tool": name, "arguments": "", "code": code},)
            return {"exception": RuntimeError(f"{name} failed ({code}): {message}")}
        if not isinstance(value, File):
            # Until the program awaits them, these lie in the worker's memory and not in the sandbox's.
            waiting = [value, *(outcome.get("return_value") for outcome in self._settled.values())]
            if sum(map(_weight, waiting)) > limits.WAVE_BYTES:
                raise ToolError("memory_limit", "The program read too much at once. Await one file at a time.")
            return {"return_value": value}
        if len(progress.files) == limits.FILES:
            raise ToolError("call_limit", f"The program went over its {limits.FILES} files.")
        progress.files += (value,)
        return {"return_value": {"name": value.name, "size": value.size}}

    def _read_call(self, state: Any) -> tuple[str, str]:
        name = state.function_name
        if name not in self._program.tools:
            raise NameError(f"name {name!r} is not defined")
        keywords = self._by_keyword(name, state.args, state.kwargs) if state.args else state.kwargs
        if is_larger(keywords, limits.TOOL_RESPONSE_BYTES):
            raise ToolError("call_limit", _TOO_MANY_ARGUMENTS)
        try:
            arguments = jsontext.encodable(jsontext.dumps(keywords))
        except (TypeError, ValueError, RecursionError) as error:
            raise TypeError(f"the arguments of {name}() must be JSON values: {error}") from None
        self.progress.call_count += 1
        self.progress.argument_bytes += len(arguments)
        if self.progress.call_count > limits.PROGRAM_CALLS:
            raise ToolError("call_limit", f"The program made more than its {limits.PROGRAM_CALLS} tool calls.")
        if self.progress.argument_bytes > limits.TOOL_RESPONSE_BYTES:
            raise ToolError("call_limit", _TOO_MANY_ARGUMENTS)
        return name, arguments

    def _by_keyword(self, name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        """One positional argument can only mean the first parameter, if that is all that the call lacks."""
        schema = self._program.parameters(name)
        names = list(schema.get("properties", ()))
        lacking = [needed for needed in schema.get("required") or names if needed not in keywords]
        if len(args) > 1 or not lacking or lacking != names[:1] or self._program.as_written:
            raise TypeError(f"{name}() takes keyword arguments only: {', '.join(names) or 'it has none'}")
        return {names[0]: args[0]} | keywords

    def _finish(self, value: Any) -> None:
        left, self.progress.wave = self.progress.wave, {}
        # A failure inside a gather rightly leaves the other branches' calls behind.
        names = ", ".join(sorted({name for name, _ in left.values()}))
        if left and not self.progress.failures:
            raise ToolError("program_error", f"The program ended without awaiting {names}, so that call did not run.")
        if is_larger(value, limits.PROGRAM_OUTPUT_BYTES):
            raise ToolError("output_limit", _TOO_MUCH_OUTPUT)
        try:
            shown = as_json(value)
        except (ValueError, RecursionError) as error:
            raise ToolError("program_error", f"The program's result cannot be shown: {error}") from None
        output = {"printed": self.progress.printed, "result": shown}
        if len(jsontext.dumps(output).encode()) > limits.PROGRAM_OUTPUT_BYTES:
            raise ToolError("output_limit", _TOO_MUCH_OUTPUT)
        if left:
            output["calls_that_did_not_run"] = f"{len(left)}, of {names}"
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


def _ticket(state: Any) -> str:
    """A program can make the library's calls itself, with any arguments."""
    return state.args[0][:20] if state.args and isinstance(state.args[0], str) else ""


def _stand_in(name: str) -> Any:
    """For a tool that is passed around before it is called. The sandbox keeps only the function's name."""

    def tool() -> None: ...

    tool.__name__ = name
    return tool


def _weight(read: object) -> int:
    """About the bytes that a text, or a table's rows, take in memory."""
    if isinstance(read, list):
        return _CELL_BYTES * sum(map(len, read))
    return len(read) if isinstance(read, str) else 0
