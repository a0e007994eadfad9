"""Approvals. Each is for one call of one step, and steps never change, so it covers those exact arguments once."""

import asyncio
import time

from toolloop.callers import Caller
from toolloop.concurrency import in_parallel
from toolloop.errors import Refusal, ToolError
from toolloop.journal.attempt import Attempt
from toolloop.journal.entries import Approval, Decision
from toolloop.runs import audit, ending, stops


async def request(attempt: Attempt, approval_id: str, asked: Approval) -> Approval:
    approval = await attempt.approvals[approval_id].claim(asked)
    if approval is asked:
        _audit("approval_requested", attempt, approval_id, approval, "pending")
    return approval


async def pending(attempt: Attempt) -> dict[str, Approval]:
    """The run's own, and its sub-agents', whose ids begin with the call that started each: `0-0.1-2`."""
    asked, children = await asyncio.gather(attempt.approvals.listing(), ending.running_children(attempt))
    undecided = sorted(asked.keys() - await attempt.decisions.listing()) if asked else []
    approvals = zip(undecided, await attempt.approvals.read_many(undecided), strict=True)
    found = {name: approval for name, approval in approvals if approval and approval.deadline > time.time()}
    for call, theirs in zip(children, await in_parallel(pending, list(children.values())), strict=True):
        found |= {f"{call}.{name}": approval for name, approval in theirs.items()}
    return found


async def decide(attempt: Attempt, approval_id: str, approval: Approval, by: Caller, yes: bool, comment: str) -> None:
    if not by.holds(approval.role):
        raise Refusal("role_required", f"Deciding this approval needs the app role {approval.role}.")
    standing = await decision_on(attempt, approval_id, approval)
    if standing is None and not await stops.is_stopped(attempt):
        decision = Decision(status="approved" if yes else "denied", at=time.time(), comment=comment, by=by.id)
        if (standing := await _record(attempt, approval_id, approval, decision)) is decision:
            return
    status = standing.status if standing else "cancelled"
    code = "already_decided" if status in ("approved", "denied") else "too_late"
    raise Refusal(code, f"This approval is already {status}; this decision has no effect.")


async def decision_on(attempt: Attempt, approval_id: str, approval: Approval) -> Decision | None:
    decision = await attempt.decisions[approval_id].read()
    if decision is None and time.time() >= approval.deadline:
        # Expiry competes for the same entry as a person's decision, so a decision that was accepted stands.
        return await _record(attempt, approval_id, approval, Decision(status="expired", at=time.time()))
    return decision


def refusal(decision: Decision) -> ToolError | None:
    """What the model is told of a call that this decision keeps from running."""
    if decision.status == "expired":
        return ToolError("approval_expired", "Nobody approved this call in time, so it did not run.")
    if decision.status == "denied":
        return ToolError("approval_denied", f"The approver denied this call. {decision.comment}".strip())
    return None


async def _record(attempt: Attempt, approval_id: str, approval: Approval, decision: Decision) -> Decision:
    standing = await attempt.decisions[approval_id].claim(decision)
    if standing is decision:
        _audit("approval_decided", attempt, approval_id, approval, decision.status, approver=decision.by)
    return standing


def _audit(event: str, attempt: Attempt, approval_id: str, approval: Approval, outcome: str, **more: str) -> None:
    subject = attempt, approval_id, approval.tool, approval.called_from
    waited = 0 if outcome == "pending" else round((time.time() - approval.at) * 1000)
    audit.record(event, *subject, outcome=outcome, milliseconds=waited, **more)
