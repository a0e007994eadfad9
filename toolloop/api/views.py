"""What callers see of a run and of an approval."""

from contextlib import aclosing

from toolloop import clock
from toolloop.api import documents as d
from toolloop.journal.attempt import Attempt
from toolloop.journal.entries import Approval, Call, End, Outcome
from toolloop.journal.store import changes
from toolloop.runs import admission, approvals, ending, inputs, stops

_NO_OUTCOME = Outcome(status="completed")


async def run_document(attempt: Attempt) -> d.RunDocument:
    pending: dict[str, Approval] = {}
    calls: dict[str, Call] = {}
    status: d.Status
    if end := await attempt.end.read():
        status, ended_at = end.outcome.status, clock.iso(end.at)
    else:
        end, ended_at = await _so_far(attempt), ""
        pending, calls = await approvals.pending(attempt), await inputs.pending(attempt)
        if calls or pending:
            status = "awaiting_input" if calls else "awaiting_approval"
        else:
            status = "queued" if await admission.blocker(attempt) else "running"
    downloads = f"{attempt.request.origin}/api/runs/{attempt.run_id}/file"
    return d.RunDocument(
        run_id=attempt.run_id,
        conversation_id=attempt.request.conversation_id,
        status=status,
        answer=end.outcome.answer,
        output=end.outcome.output,
        citations=[d.Citation(source.title, source.url) for source in end.outcome.citations],
        approvals=[d.PendingApproval(name, approval.tool, approval.arguments) for name, approval in pending.items()],
        failed_calls=[d.FailedCall(call.tool, call.code, call.message) for call in end.failed_calls],
        error=d.Error(end.outcome.code, end.outcome.message),
        model=end.model,
        usage=d.Usage(*(getattr(end.usage, name) for name in d.Usage.__struct_fields__)),
        pending_calls=[d.PendingCall(name, call.name, call.arguments) for name, call in calls.items()],
        agent=attempt.request.agent,
        user=attempt.request.user,
        labels=attempt.request.labels,
        created_at=clock.iso(attempt.asked_at),
        ended_at=ended_at,
        files=[
            d.FileDocument(file.name, file.content_type, file.size, f"{downloads}?token={attempt.token_for(file)}")
            for file in end.files
        ],
    )


async def figures(attempt: Attempt) -> End:
    return await attempt.end.read() or await _so_far(attempt)


async def _so_far(attempt: Attempt) -> End:
    return await ending.sum_up(attempt, _NO_OUTCOME, at_a_glance=True)


async def wait(attempt: Attempt, seconds: float, for_approval: bool) -> None:
    """Until the run has ended, needs its caller or, if asked, has an approval pending; or the time is up."""
    async with aclosing(changes([attempt.end, attempt.inputs, *[attempt.approvals] * for_approval], seconds)) as looks:
        async for _ in looks:
            if await attempt.end.read() or await inputs.pending(attempt):
                return
            if for_approval and await approvals.pending(attempt):
                return


async def approval_document(attempt: Attempt, approval_id: str, approval: Approval) -> d.ApprovalDocument:
    decision = await approvals.decision_on(attempt, approval_id, approval)
    lineage = attempt.lineage
    return d.ApprovalDocument(
        approval_id=".".join([*lineage.calls, approval_id]) if lineage else approval_id,
        tool=approval.tool,
        arguments=approval.arguments,
        run_id=attempt.root_run_id,
        status=decision.status if decision else "cancelled" if await stops.is_stopped(attempt) else "pending",
        comment=decision.comment if decision else "",
        expires_at=clock.iso(approval.deadline),
    )
