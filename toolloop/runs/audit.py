"""The audit record of an event in a run."""

from toolloop import telemetry
from toolloop.journal.attempt import Attempt


def record(event: str, attempt: Attempt, call: str, tool: str, called_from: str, /, **more: str | int) -> None:
    """A sub-agent's events stand under the run that the caller started, with calls such as `0-0.1-2`."""
    request, lineage = attempt.request, attempt.lineage
    run, calls = attempt.root_run_id, lineage.calls if lineage else []
    # The values in `context` may be secrets, so only their names are recorded.
    who = {"agent": request.agent, "user": request.user, "context": ",".join(request.context)}
    telemetry.audit(event, run, ".".join([*calls, call]), attempt.caller.id, tool, called_from, **more, **who)
