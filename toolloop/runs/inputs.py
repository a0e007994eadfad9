"""Calls of the tools that a request has defined. The caller makes them, and posts each result."""

import time

from toolloop import jsontext, redaction
from toolloop.errors import Refusal
from toolloop.journal.attempt import Attempt
from toolloop.journal.entries import Call, Inputs, Result
from toolloop.runs import audit

EXPIRED = Result.failure("input_expired", "No result came in time. The call may or may not have taken effect.")


async def pending(attempt: Attempt) -> dict[str, Call]:
    """The calls that await a result, by their id. They can only be of the run's last step."""
    asked = await attempt.inputs[await attempt.step_count() - 1].read() if attempt.request.client_tools else None
    return await unanswered(attempt, asked) if asked and time.time() < asked.deadline else {}


async def unanswered(attempt: Attempt, asked: Inputs) -> dict[str, Call]:
    results = await attempt.results.read_many(list(asked.calls), lambda _, result: result.with_output(""))
    return {name: call for (name, call), result in zip(asked.calls.items(), results, strict=True) if result is None}


async def answer(attempt: Attempt, name: str, asked: Inputs, value: object, error: str) -> None:
    """Record a call's result. The same result again is no error, because flows repeat POSTs."""
    if error:
        with redaction.hiding(attempt.request.context):
            result = Result.failure("caller_error", jsontext.clip(redaction.redact(error), 2000))
    else:
        text = jsontext.dumps(value if isinstance(value, dict) else {"result": value})
        result = Result(output=redaction.json_without_secrets(jsontext.encodable(text)))
    standing = await attempt.results[name].read()
    if standing is None and time.time() < asked.deadline and not await attempt.end.read():
        standing = await record(attempt, name, asked, result)
    if standing in (None, EXPIRED):
        raise Refusal("too_late", "This call's deadline has passed, or its run has ended; the result has no effect.")
    if standing != result:
        raise Refusal("already_answered", "This call already has another result; this one has no effect.")


async def record(attempt: Attempt, name: str, asked: Inputs, result: Result) -> Result:
    standing, call = await attempt.results[name].claim(result), asked.calls[name]
    if standing is result:
        waited = round((time.time() - asked.at) * 1000)
        subject = attempt, name, call.name, call.called_from
        audit.record("tool_executed", *subject, outcome=result.code or "ok", milliseconds=waited)
    return standing
