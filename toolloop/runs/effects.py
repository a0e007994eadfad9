"""What is known of calls that may have changed something, so that the model neither repeats nor doubts them."""

import asyncio

from toolloop import jsontext
from toolloop.journal import store
from toolloop.journal.entries import NOT_RUN, UNKNOWN_OUTCOME, Call, Decision, Result, Started, Step
from toolloop.journal.run import Run
from toolloop.runs import approvals
from toolloop.tools import registry

_LINE_CHARS = 300


def is_guarded(step: Step, call: Call) -> bool:
    """Whether the call's tool has side effects or can ask for approval, now or when the step was recorded."""
    tool = registry.tools.get(call.name)
    return call.name in (step.guarded or ()) or bool(tool and tool.policy.guarded)


async def without_result(run: Run, number: int, index: int, step: Step) -> Result:
    """What to say of a call that will get no result of its own."""
    call_id = f"{number}-{index}"
    if step.guarded is not None and not is_guarded(step, step.calls[index]):
        return UNKNOWN_OUTCOME
    started, approval, decision = await asyncio.gather(
        store.read(run.key("started", call_id), Started),
        approvals.find(run, call_id),
        store.read(run.key("decisions", call_id), Decision),
    )
    if started:
        return UNKNOWN_OUTCOME
    if decision and (reason := approvals.refusal(decision)):
        return Result.failure(reason.code, reason.message)
    # A guarded call is marked before it starts. Release 0.1.0 did not mark them all.
    marks_its_start = step.calls[index].name in (step.guarded or ())
    return NOT_RUN if marks_its_start or (approval and not decision) else UNKNOWN_OUTCOME


async def of_step(run: Run, number: int, step: Step) -> list[tuple[Call, str]]:
    """Each guarded call of the step, with one line on how it went."""

    async def describe(index: int) -> tuple[Call, str]:
        call = step.calls[index]
        result = await store.read(run.result_key(number, index), Result) or await without_result(
            run, number, index, step
        )
        arguments, output = (jsontext.clip(text, _LINE_CHARS) for text in (call.arguments, result.output))
        return call, f"{call.name}({arguments}) -> {output}"

    return await store.in_parallel(describe, [index for index, call in enumerate(step.calls) if is_guarded(step, call)])
