"""Ending an attempt. The first end to be written stands, be it an answer, a failure or a cancellation."""

import time

from toolloop import jsontext, limits, redaction
from toolloop.contracts import RUN_PROGRAM
from toolloop.journal import store
from toolloop.journal.entries import End, FailedCall, Outcome, Result, Step, Tally
from toolloop.journal.run import Run, without_output

CANCELLED = Outcome(status="cancelled", code="cancelled", message="The run was cancelled.")
DIED = Outcome(
    status="failed",
    code="orchestration_failed",
    message="The run's orchestration stopped before it had an answer. See the app's log; the run can be resumed.",
)


def failure(code: str, message: str) -> Outcome:
    return Outcome(status="failed", code=code, message=redaction.redact(message))


async def finish(run: Run, outcome: Outcome, steps: int | None = None) -> End:
    return store.cached(run.end_key, End) or await store.claim(run.end_key, await sum_up(run, outcome, steps))


async def sum_up(run: Run, outcome: Outcome, count: int | None = None, *, at_a_glance: bool = False) -> End:
    """The attempt's figures, were it to end now."""
    steps = await run.steps(0, await run.step_count() if count is None else count)
    if not steps:
        return End(outcome=outcome, at=time.time())
    last = steps[-1]
    results = await run.results(len(steps) - 1, last, without_output, at_a_glance=at_a_glance)
    tally, latest = count_results(last, results)
    failed = [call for step in steps for call in step.failed_calls] + latest
    listed = failed[: limits.FAILED_CALLS]
    if more := max(tally.failed_calls, len(failed)) - len(listed):
        listed.append(FailedCall(tool="", code="more_failures", message=f"{more} more calls failed."))
    return End(
        outcome=outcome,
        at=time.time(),
        steps=len(steps),
        tally=tally,
        window=last.window,
        model=last.model,
        failed_calls=listed,
    )


def count_results(step: Step, results: list[Result | None]) -> tuple[Tally, list[FailedCall]]:
    """The run's totals after the step's calls, and those of their failures that the run's list has room for."""
    named = [(call.name, result) for call, result in zip(step.calls, results, strict=True) if result]
    finished = [(RUN_PROGRAM, result) for result in step.finished.values()]
    failed = [(name, result) for name, result in named + finished if result.code]
    room = max(limits.FAILED_CALLS - step.tally.failed_calls, 0)
    return step.tally.plus(tool_calls=len(named), failed_calls=len(failed)), [
        FailedCall(tool=jsontext.clip(name, 80), code=result.code, message=result.message)
        for name, result in failed[:room]
    ]
