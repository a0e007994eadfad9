"""The runs that an agent's timer starts."""

from datetime import UTC, datetime, timedelta

from toolloop import clock
from toolloop.api import asking
from toolloop.api.documents import RunRequest
from toolloop.callers import Caller
from toolloop.errors import Refusal
from toolloop.journal.store import patiently
from toolloop.runs.orchestrations import Client
from toolloop.runtime import Runtime

# A timer can fire a little before its time by this worker's clock.
_EARLY = timedelta(seconds=1)


async def start_due_run(runtime: Runtime, client: Client, name: str, schedule: str) -> None:
    """One run for the last due time, however often the timer fires: that time is the run's idempotency key."""
    due = next(clock.due_times(schedule, datetime.now(UTC) + _EARLY, backwards=True))
    if (agent := (await runtime.roster()).find(name)) is None:
        return
    key = f"schedule/{agent.name}/{due:%Y-%m-%dT%H:%M:%SZ}"
    asked = RunRequest(
        message=agent.message,
        agent=agent.name,
        conversation_id=key,
        idempotency_key=key,
        callback_url=agent.callback_url,
        # Nobody is watching, so the callback must hear of an approval.
        return_on_approval=True,
    )

    async def start() -> None:
        try:
            await asking.ask(runtime, client, asked, Caller(roles=(agent.role,) if agent.role else ()))
        except Refusal as refusal:
            # A conflict means that this due time has its run, from before the file was changed.
            if refusal.code != "idempotency_conflict":
                raise

    await patiently(start)
