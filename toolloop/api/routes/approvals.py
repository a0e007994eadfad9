"""Reading and deciding approvals."""

import re

import azure.functions as func

from toolloop.api import views
from toolloop.api.documents import DecisionRequest
from toolloop.api.http import Request, not_found, respond
from toolloop.journal.attempt import Attempt
from toolloop.journal.entries import Approval
from toolloop.runs import approvals, orchestrations


async def get_approval(request: Request) -> func.HttpResponse:
    return respond(await views.approval_document(*await _find(request)))


async def decide_approval(request: Request) -> func.HttpResponse:
    attempt, approval_id, approval = await _find(request)
    decision = request.body(DecisionRequest)
    # A run whose orchestration has died could not act on the decision, so it is ended first.
    await orchestrations.reconcile(request.client, attempt)
    try:
        await approvals.decide(attempt, approval_id, approval, request.caller, decision.approved, decision.comment)
    finally:
        # A repeated request wakes the run too: the first may have crashed between recording the decision and this.
        await orchestrations.wake(request.client, attempt.id)
    return respond(await views.approval_document(attempt, approval_id, approval))


async def _find(request: Request) -> tuple[Attempt, str, Approval]:
    """An approval exists for the run's owner, and for whoever holds its approver role."""
    attempt, path = await request.runtime.journal.run(request.path("run_id")), request.path("approval_id")
    if not re.fullmatch(r"([0-9-]{3,19}\.){0,9}[0-9-]{3,19}", path):
        raise not_found("approval")
    *calls, approval_id = path.split(".")
    for call in calls:
        attempt = attempt and await attempt.child(call)
    approval = attempt and await attempt.approvals[approval_id].read()
    if not attempt or not approval:
        raise not_found("approval")
    if not request.caller.may_manage(attempt.caller) and not (approval.role and request.caller.holds(approval.role)):
        raise not_found("approval")
    return attempt, approval_id, approval
