"""What callers see of runs and conversations."""

from contextlib import aclosing

from toolloop import limits
from toolloop.api import documents as d
from toolloop.errors import Refusal
from toolloop.journal import store
from toolloop.journal.entries import Call, End, Outcome, Result
from toolloop.journal.run import Run, program_results
from toolloop.runs import admission, approvals, ending

_NO_OUTCOME = Outcome(status="completed")


async def run_document(run: Run) -> d.RunDocument:
    pending: list[d.PendingApproval] = []
    status: d.Status
    if end := await run.end():
        status = end.outcome.status
    else:
        end, pending = await ending.sum_up(run, _NO_OUTCOME, at_a_glance=True), await approvals.pending(run)
        status = "awaiting_approval" if pending else "queued" if await admission.blocker(run) else "running"
    return _document(run, end, status, pending)


async def wait(run: Run, seconds: float, for_approval: bool) -> None:
    """Until the run has ended or, if asked, has an approval pending; or the time is up."""
    places = [run.end_key, run.key("approvals")] if for_approval else [run.end_key]
    async with aclosing(store.changes(places, seconds)) as changes:
        async for _ in changes:
            if await run.end() or (for_approval and await approvals.pending(run)):
                return


async def conversation_document(conversation_id: str, generation: str) -> d.ConversationDocument:
    room = limits.TRANSCRIPT_BYTES

    def spend(*texts: str) -> None:
        nonlocal room
        if (room := room - sum(len(text.encode()) for text in texts)) < 0:
            raise Refusal(
                413,
                "too_large",
                f"These turns come to more than the limit of {limits.TRANSCRIPT_BYTES // limits.MB} MB. Ask for fewer "
                "with limit and cursor, or read a run's steps, in which long results are cut.",
            )

    def whole(call: Call, result: Result) -> Result:
        spend(call.arguments, result.output)
        return result

    async def turn(slot: int) -> d.TurnDocument | None:
        first = await Run.at(generation, slot)
        if first is None or first.turn != slot:
            return None
        run = await first.latest()
        document = await run_document(run)
        spend(run.request.message, document.answer)
        steps = dict(enumerate(await run.steps(0, await run.steps_taken(await run.end()))))
        stored = await store.in_parallel(lambda number: run.results(number, steps[number], whole), list(steps))
        finished = program_results(steps)
        calls = [
            d.CallDocument(call.name, call.arguments, result.output if result else "")
            for number, step in steps.items()
            for call, own in zip(step.calls, stored[number], strict=True)
            for result in [own or finished.get((number, call.id))]
        ]
        return d.TurnDocument(run.id, document.status, run.request.message, document.answer, calls)

    turns = await store.in_parallel(turn, range(1, await admission.last_slot(generation) + 1))
    return d.ConversationDocument(conversation_id, [turn for turn in turns if turn])


def _document(run: Run, end: End, status: d.Status, pending: list[d.PendingApproval]) -> d.RunDocument:
    outcome, tally = end.outcome, end.tally
    return d.RunDocument(
        run_id=run.id,
        conversation_id=run.request.conversation_id,
        status=status,
        answer=outcome.answer,
        output=outcome.output,
        citations=[d.Citation(source.title, source.url) for source in outcome.citations],
        approvals=pending,
        failed_calls=[d.FailedCall(call.tool, call.code, call.message) for call in end.failed_calls],
        error=d.Error(outcome.code, outcome.message),
        model=end.model,
        usage=d.Usage(*(getattr(tally, name) for name in d.Usage.__struct_fields__)),
    )
