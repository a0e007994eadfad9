"""What is known of calls that may have changed something, so that the model neither repeats nor doubts them."""

import asyncio

from toolloop import jsontext
from toolloop.concurrency import in_parallel
from toolloop.contracts import DELEGATE
from toolloop.journal.attempt import Attempt, call_id
from toolloop.journal.entries import NOT_RUN, UNKNOWN_OUTCOME, Call, Result, Step
from toolloop.runs import approvals

_LINE_CHARS = 300


async def without_result(attempt: Attempt, number: int, index: int, step: Step) -> Result:
    """What to say of a call that will get no result of its own."""
    name = call_id(number, index)
    started, approval, decision = await asyncio.gather(
        attempt.started[name].read(), attempt.approvals[name].read(), attempt.decisions[name].read()
    )
    if started or await _was_handed_off(attempt, number, index, step):
        return UNKNOWN_OUTCOME
    if decision and (reason := approvals.refusal(decision)):
        return Result.failure(reason.code, reason.message)
    # A guarded call is marked before it starts, so a guarded call without a mark has not run.
    guarded = step.calls[index].name in (step.guarded or ())
    return NOT_RUN if guarded or (approval and not decision) else UNKNOWN_OUTCOME


async def of_step(attempt: Attempt, number: int, step: Step) -> list[tuple[Call, str]]:
    """Each guarded call of the step, with one line on how it went."""

    async def describe(index: int) -> tuple[Call, str]:
        call, stored = step.calls[index], await attempt.results[call_id(number, index)].read()
        result = stored or await without_result(attempt, number, index, step)
        arguments, output = (jsontext.clip(text, _LINE_CHARS) for text in (call.arguments, result.output))
        return call, f"{call.name}({arguments}) -> {output}"

    guarded = step.guarded or ()
    return await in_parallel(describe, [index for index, call in enumerate(step.calls) if call.name in guarded])


async def _was_handed_off(attempt: Attempt, number: int, index: int, step: Step) -> bool:
    name = call_id(number, index)
    if attempt.request.client_tools and (asked := await attempt.inputs[number].read()) and name in asked.calls:
        return True
    return step.calls[index].name.startswith(DELEGATE) and await attempt.child(name) is not None
