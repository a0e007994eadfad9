"""What callers see of a run and of an approval."""

from contextlib import aclosing
from datetime import UTC, datetime

from toolloop.api import documents as d
from toolloop.journal.attempt import Attempt
from toolloop.journal.entries import Approval, Outcome
from toolloop.journal.store import changes
from toolloop.runs import admission, approvals, ending

_NO_OUTCOME = Outcome(status="completed")


async def run_document(attempt: Attempt) -> d.RunDocument:
    pending: dict[str, Approval] = {}
    status: d.Status
    if end := await attempt.end.read():
        status = end.outcome.status
    else:
        end, pending = await ending.sum_up(attempt, _NO_OUTCOME, at_a_glance=True), await approvals.pending(attempt)
        status = "awaiting_approval" if pending else "queued" if await admission.blocker(attempt) else "running"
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
    )


async def wait(attempt: Attempt, seconds: float, for_approval: bool) -> None:
    """Until the run has ended or, if asked, has an approval pending; or the time is up."""
    async with aclosing(changes([attempt.end, attempt.approvals] if for_approval else [attempt.end], seconds)) as looks:
        async for _ in looks:
            if await attempt.end.read() or (for_approval and await approvals.pending(attempt)):
                return


async def approval_document(attempt: Attempt, approval_id: str, approval: Approval) -> d.ApprovalDocument:
    decision = await approvals.decision_on(attempt, approval_id, approval)
    return d.ApprovalDocument(
        approval_id=approval_id,
        tool=approval.tool,
        arguments=approval.arguments,
        run_id=attempt.run_id,
        status=decision.status if decision else "cancelled" if await attempt.end.read() else "pending",
        comment=decision.comment if decision else "",
        expires_at=datetime.fromtimestamp(approval.deadline, UTC).isoformat(timespec="seconds"),
    )
