"""One program step: each of a model turn's programs runs on to its next wave of calls, or to its end."""

from cachetools import LRUCache

from toolloop import jsontext, limits
from toolloop.errors import ToolError
from toolloop.journal.entries import UNKNOWN_OUTCOME, Call, Result, Step
from toolloop.journal.run import Run
from toolloop.programs import sandbox
from toolloop.programs.sandbox import Program, Progress, Session
from toolloop.runs.stops import StopCheck
from toolloop.tools import registry

# Parsed, each value in a result takes about this much more than its text.
_VALUE_BYTES = 64
# Paused programs, by run, step and program. Only a shortcut: a snapshot may not outlive its monty version, so none is
# stored, and a worker without one runs the program again over the results in the journal.
_paused: LRUCache[tuple[str, int, str], Progress] = LRUCache(
    limits.PROGRAM_MEMORY_BYTES, getsizeof=lambda progress: len(progress.snapshot) + limits.KB
)


async def run_stretch(run: Run, number: int, step: Step, stop: StopCheck) -> Step:
    [before] = await run.steps(number - 1, number)
    step.kind, step.parent = "program", before.parent if before.kind == "program" else number - 1
    [parent] = await run.steps(step.parent, step.parent + 1)
    waiting = {call.program for call in before.calls}
    for place, call in enumerate(filter(parent.starts_program, parent.calls)):
        if before.kind == "model" and place >= limits.PROGRAMS_PER_REPLY:
            message = f"The program did not run: a reply may start {limits.PROGRAMS_PER_REPLY} programs."
            step.finished[call.id] = Result.failure("call_limit", message)
        elif before.kind == "model" or call.id in waiting:
            progress = await stop.during(_advance(run, number, step.parent, parent.at, call))
            if progress.result:
                step.finished[call.id] = progress.result
            step.calls += [
                Call(id=str(call_id), name=name, arguments=arguments, program=call.id)
                for call_id, (name, arguments) in progress.wave.items()
            ]
    return step


async def _advance(run: Run, number: int, parent: int, written_at: int, call: Call) -> Progress:
    if (code := code_of(call)) is None:
        return Progress(result=Result.failure("invalid_arguments", 'run_program takes {"code": "Python source"}.'))
    allowed = registry.allowed(run.caller, run.request.tools)
    async with sandbox.session(Program(code, allowed, seed=f"{run.id}/{parent}/{call.id}", now=written_at)) as session:
        if paused := _paused.pop((run.id, number - 1, call.id), None):
            await session.restore(paused)
        else:
            await session.start()
        start = number - 1 if paused else parent + 1
        for place, step in enumerate(await run.steps(start, number), start):
            if session.progress.result is None:
                await _feed(session, call, run, place, step)
        progress = session.save()
    if progress.result is None and len(progress.snapshot) + limits.KB <= _paused.maxsize:
        _paused[run.id, number, call.id] = progress
    return progress


async def _feed(session: Session, program: Call, run: Run, number: int, step: Step) -> None:
    room = limits.WAVE_BYTES

    def within_limit(call: Call, result: Result) -> Result:
        nonlocal room
        if call.program != program.id:
            return result.with_output("")
        if (room := room - len(result.output) - _VALUE_BYTES * result.output.count(",")) < 0:
            limit = limits.WAVE_BYTES // limits.MB
            raise ToolError("memory_limit", f"The results that the program awaited at once need over {limit} MB.")
        return result

    try:
        results = await run.results(number, step, within_limit)
    except ToolError as error:
        return session.fail(error.code, f"{error.message} Some of its calls did run. Ask for less at a time.")
    own = [(call, result) for call, result in zip(step.calls, results, strict=True) if call.program == program.id]
    if [(call.name, call.arguments) for call, _ in own] == list(session.progress.wave.values()):
        await session.resume([result or UNKNOWN_OUTCOME for _, result in own])
    else:
        session.fail("program_interrupted", "The program could not be resumed. The calls it had made did run.")


def code_of(call: Call) -> str | None:
    try:
        code = jsontext.loads(call.arguments)["code"]
    except (ValueError, KeyError, TypeError):
        return None
    return code if isinstance(code, str) else None
