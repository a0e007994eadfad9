"""The activities before and after a run, which keep a conversation's messages in order."""

import time

from toolloop import backoff
from toolloop.contracts import CALL_MODEL, CLOSE_RUN, DELIVER_CALLBACK, Plan, Task
from toolloop.journal.attempt import Attempt
from toolloop.runs import admission, ending, orchestrations, stops

# The run ahead wakes this one when it ends. These pauses matter only if that event is lost.
_FIRST_PAUSE, _LONGEST_PAUSE = 2, 300


async def await_turn(client: orchestrations.Client, attempt: Attempt, task: Task) -> Plan:
    if await attempt.end.read():
        return {"then": {"activity": CLOSE_RUN}}
    while ahead := await admission.blocker(attempt):
        if not await orchestrations.reconcile(client, ahead):
            due = time.time() + _FIRST_PAUSE + backoff.pause(tries := task.get("tries", 0), longest=_LONGEST_PAUSE)
            return {"then": task | {"tries": tries + 1, "due": due, "wakes": True}}
    return {"then": {"activity": CALL_MODEL, "step": attempt.admission.first_step}}


async def close_run(client: orchestrations.Client, attempt: Attempt, _: Task) -> Plan:
    # The run has no end yet if the orchestrator gave up on a step that kept crashing.
    if not await attempt.end.read():
        # A sub-agent also has none if it was stopped by the end of the run that it works for.
        await ending.finish(attempt, ending.CANCELLED if await stops.is_stopped(attempt) else ending.DIED)
    if attempt.lineage:
        await orchestrations.wake(client, attempt.lineage.attempts[-1])
    elif following := await admission.successor(attempt):
        await orchestrations.wake(client, following.id)
    return {"then": {"activity": DELIVER_CALLBACK}} if attempt.request.has_callback else {}
