"""A program step: each local program of a reply runs on to its next wave of calls, or to its end."""

from dataclasses import replace

from toolloop import clock, limits
from toolloop.errors import ToolError
from toolloop.files import in_programs
from toolloop.journal.attempt import Attempt
from toolloop.journal.entries import UNKNOWN_OUTCOME, Call, Result, Step
from toolloop.loop.records import Advanced, NextStep
from toolloop.sandbox import Program, Progress, Session

# Parsed, each value in a result takes about this much more than its text.
_VALUE_BYTES = 64
_INTERRUPTED = "program_interrupted"
_CANNOT_RESUME = "The program could not be resumed. The calls it had made did run."


async def run_program(step: NextStep) -> Advanced:
    before = await step.attempt.step(step.number - 1)
    advanced = Advanced(before.parent if before.kind == "program" else step.number - 1, [], {})
    parent, waiting = await step.attempt.step(advanced.parent), {call.program for call in before.calls}
    for place, call in enumerate(filter(parent.starts_program, parent.calls)):
        if before.kind == "model" and place >= limits.PROGRAMS_PER_REPLY:
            message = f"The program did not run: a reply may start {limits.PROGRAMS_PER_REPLY} programs."
            advanced.finished[call.id] = Result.failure("call_limit", message)
        elif before.kind == "model" or call.id in waiting:
            progress = await step.stop.during(_advance(step, advanced.parent, parent.at, call))
            if progress.result:
                advanced.finished[call.id] = progress.result
            for number, (name, arguments) in progress.wave.items():
                advanced.calls.append(Call(id=str(number), name=name, arguments=arguments, program=call.id))
    return advanced


async def _advance(step: NextStep, parent: int, written_at: int, call: Call) -> Progress:
    if (code := call.code) is None:
        return Progress(result=Result.failure("invalid_arguments", 'run_program takes {"code": "Python source"}.'))
    attempt, sandbox = step.attempt, step.runtime.sandbox
    # The time that the model was told. A run that was told none keeps the clock with which its programs began.
    now = clock.local(attempt.asked_at if (zone := attempt.request.time_zone) else written_at, zone)
    seed = f"{attempt.run_id}/{parent}/{call.id}"
    tools = await step.runtime.tools(attempt)
    program = Program(code, tools, seed, now, in_programs.functions(attempt), lambda name: tools[name].parameters)
    paused = sandbox.paused.pop((attempt.run_id, step.number - 1, call.id), None)
    progress = await _catch_up(step, parent, call, program, paused)
    if progress.result and progress.result.code == _INTERRUPTED:
        # Under an earlier release it may have caught the error of a form that now works, and gone another way.
        return await _catch_up(step, parent, call, replace(program, as_written=True), None)
    if progress.result is None and len(progress.snapshot) + limits.KB <= sandbox.paused.maxsize:
        sandbox.paused[attempt.run_id, step.number, call.id] = progress
    return progress


async def _catch_up(step: NextStep, parent: int, call: Call, program: Program, paused: Progress | None) -> Progress:
    async with step.runtime.sandbox.session(program) as session:
        await (session.restore(paused) if paused else session.start())
        start = step.number - 1 if paused else parent + 1
        for number, wave in enumerate(await step.attempt.read_steps(start, step.number), start):
            if session.progress.result is None:
                await _feed(session, call, step.attempt, number, wave)
            elif session.progress.result.code in ("", "program_error"):
                # It has ended sooner than it did before.
                session.fail(_INTERRUPTED, _CANNOT_RESUME)
        return session.save()


async def _feed(session: Session, program: Call, attempt: Attempt, number: int, step: Step) -> None:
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
        results = await attempt.read_results(number, step, within_limit)
    except ToolError as error:
        return session.fail(error.code, f"{error.message} Some of its calls did run. Ask for less at a time.")
    own = [(call, result) for call, result in zip(step.calls, results, strict=True) if call.program == program.id]
    if [(call.name, call.arguments) for call, _ in own] == list(session.progress.wave.values()):
        await session.resume([result or UNKNOWN_OUTCOME for _, result in own])
    else:
        session.fail(_INTERRUPTED, _CANNOT_RESUME)
