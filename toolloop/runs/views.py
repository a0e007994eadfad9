"""What callers see of a run."""

from contextlib import aclosing

from toolloop.api import documents as d
from toolloop.journal import store
from toolloop.journal.entries import End, Outcome
from toolloop.journal.run import Run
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
