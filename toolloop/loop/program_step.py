"""A program step: each local program of a reply runs on to its next wave of calls, or to its end."""

from toolloop import clock, limits
from toolloop.errors import ToolError
from toolloop.files import in_programs
from toolloop.journal.attempt import Attempt
from toolloop.journal.entries import UNKNOWN_OUTCOME, Call, Result, Step
from toolloop.loop.records import Advanced, NextStep
from toolloop.sandbox import Program, Progress, Session

# Parsed, each value in a result takes about this much more than its text.
_VALUE_BYTES = 64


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
    program = Program(code, await step.runtime.tools(attempt), seed, now, in_programs.functions(attempt))
    async with sandbox.session(program) as session:
        paused = sandbox.paused.pop((attempt.run_id, step.number - 1, call.id), None)
        await (session.restore(paused) if paused else session.start())
        start = step.number - 1 if paused else parent + 1
        for number, wave in enumerate(await attempt.read_steps(start, step.number), start):
            if session.progress.result is None:
                await _feed(session, call, attempt, number, wave)
        progress = session.save()
    if progress.result is None and len(progress.snapshot) + limits.KB <= sandbox.paused.maxsize:
        sandbox.paused[attempt.run_id, step.number, call.id] = progress
    return progress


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
        session.fail("program_interrupted", "The program could not be resumed. The calls it had made did run.")
