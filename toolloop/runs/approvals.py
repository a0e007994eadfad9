"""Approvals. Each is for one call of one step, and steps never change, so it covers those exact arguments once."""

import re
import time
from datetime import UTC, datetime

from toolloop import jsontext, telemetry
from toolloop.api.documents import ApprovalDocument, DecisionRequest, PendingApproval
from toolloop.callers import Caller
from toolloop.errors import Refusal, ToolError
from toolloop.journal import store
from toolloop.journal.entries import Approval, Call, Decision
from toolloop.journal.run import Run
from toolloop.jsontext import Json
from toolloop.settings import settings
from toolloop.tools.base import Tool

_ID = re.compile(r"[0-9]{1,9}-[0-9]{1,9}")


async def request(run: Run, approval_id: str, tool: Tool, call: Call, arguments: Json) -> Approval:
    asked = Approval(
        tool=tool.name,
        arguments=jsontext.dumps(arguments),
        role=tool.policy.approver_role,
        called_from=call.called_from,
        at=time.time(),
        deadline=time.time() + settings().approval_seconds,
    )
    approval = await store.claim(run.key("approvals", approval_id), asked)
    if approval is asked:
        _audit("approval_requested", run, approval_id, approval, "pending")
    return approval


def refusal(decision: Decision) -> ToolError | None:
    """What the model is told of a call that this decision keeps from running."""
    if decision.status == "expired":
        return ToolError("approval_expired", "Nobody approved this call in time, so it did not run.")
    if decision.status == "denied":
        return ToolError("approval_denied", f"The approver denied this call. {decision.comment}".strip())
    return None


async def find(run: Run, approval_id: str) -> Approval | None:
    return await store.read(run.key("approvals", approval_id), Approval) if _ID.fullmatch(approval_id) else None


async def pending(run: Run) -> list[PendingApproval]:
    asked = await store.listing(run.key("approvals"))
    undecided = sorted(asked.keys() - await store.listing(run.key("decisions"))) if asked else []
    approvals = await store.read_many([run.key("approvals", name) for name in undecided], Approval)
    return [
        PendingApproval(name, approval.tool, approval.arguments)
        for name, approval in zip(undecided, approvals, strict=True)
        if approval and approval.deadline > time.time()
    ]


async def decide(run: Run, approval_id: str, approval: Approval, verdict: DecisionRequest, approver: Caller) -> None:
    if not approver.holds(approval.role):
        raise Refusal(403, "role_required", f"Deciding this approval needs the app role {approval.role}.")
    status = (await describe(run, approval_id, approval)).status
    if status == "pending":
        decision = Decision(
            status="approved" if verdict.approved else "denied", at=time.time(), comment=verdict.comment, by=approver.id
        )
        standing = await _record(run, approval_id, approval, decision)
        if standing is decision:
            return
        status = standing.status
    code = "already_decided" if status in ("approved", "denied") else "too_late"
    raise Refusal(409, code, f"This approval is already {status}; this decision has no effect.")


async def describe(run: Run, approval_id: str, approval: Approval) -> ApprovalDocument:
    decision = await decision_on(run, approval_id, approval)
    return ApprovalDocument(
        approval_id=approval_id,
        tool=approval.tool,
        arguments=approval.arguments,
        run_id=run.id,
        status=decision.status if decision else "cancelled" if await run.end() else "pending",
        comment=decision.comment if decision else "",
        expires_at=datetime.fromtimestamp(approval.deadline, UTC).isoformat(timespec="seconds"),
    )


async def decision_on(run: Run, approval_id: str, approval: Approval) -> Decision | None:
    decision = await store.read(run.key("decisions", approval_id), Decision)
    if decision is None and time.time() >= approval.deadline:
        # Expiry competes for the same entry, so a decision that was accepted is never overruled.
        return await _record(run, approval_id, approval, Decision(status="expired", at=time.time()))
    return decision


async def _record(run: Run, approval_id: str, approval: Approval, decision: Decision) -> Decision:
    standing = await store.claim(run.key("decisions", approval_id), decision)
    if standing is decision:
        _audit("approval_decided", run, approval_id, approval, decision.status, approver=decision.by)
    return standing


def _audit(event: str, run: Run, approval_id: str, approval: Approval, outcome: str, **more: str) -> None:
    telemetry.audit(
        event,
        run=run.id,
        call=approval_id,
        caller=run.caller.id,
        tool=approval.tool,
        called_from=approval.called_from,
        outcome=outcome,
        milliseconds=0 if outcome == "pending" else round((time.time() - approval.at) * 1000),
        **more,
    )
