"""The one way in for a question, whichever trigger brings it: check it, admit it, and start its orchestration."""

import secrets

import msgspec

from toolloop import jsontext
from toolloop.api import bodies, callbacks
from toolloop.api.documents import RunRequest
from toolloop.callers import Caller
from toolloop.journal.attempt import Attempt, digest
from toolloop.journal.entries import Request
from toolloop.runs import admission, orchestrations
from toolloop.runtime import Runtime


async def ask(runtime: Runtime, client: orchestrations.Client, asked: RunRequest, caller: Caller) -> Attempt:
    await _check(runtime, asked, caller)
    key_digest = digest(caller.owner, asked.idempotency_key) if asked.idempotency_key else ""
    request = Request(
        message=asked.message,
        # Repeats of a keyed request must agree on their new conversation.
        conversation_id=asked.conversation_id or key_digest[:32] or secrets.token_hex(16),
        seed=secrets.token_hex(16),
        key_digest=key_digest,
        instructions=asked.instructions,
        tools=asked.tools,
        programs=asked.programs or "",
        output_schema=asked.output_schema,
        has_callback=bool(asked.callback_url),
        return_on_approval=asked.return_on_approval,
    )
    fingerprint = _fingerprint(asked) if key_digest else ""
    attempt, created = await admission.admit(
        runtime.journal, request, caller, bool(asked.conversation_id), fingerprint, asked.callback_url
    )
    await (orchestrations.start if created else orchestrations.reconcile)(client, attempt)
    return attempt


async def _check(runtime: Runtime, asked: RunRequest, caller: Caller) -> None:
    """Refuse a bad request, or a bad setting, before anything is stored."""
    if asked.output_schema:
        bodies.check_output_schema(asked.output_schema)
    if asked.callback_url:
        callbacks.check(asked.callback_url, runtime.settings)
    if unknown := asked.tools and set(asked.tools).difference(runtime.toolbox.allowed(caller)):
        raise bodies.invalid(f"tools: {jsontext.clip(min(unknown), 80)!r} is not offered; GET /api/tools lists them.")
    runtime.check_settings()
    if runtime.deployment.target.api != "responses" and asked.programs == "hosted":
        raise bodies.invalid("programs cannot be hosted while TOOLLOOP_API is chat.")


def _fingerprint(asked: RunRequest) -> str:
    # Fields at their defaults are left out, so that a release which adds a field still knows a repeat.
    given = {
        field.name: getattr(asked, field.name)
        for field in msgspec.structs.fields(asked)
        if field.name not in ("wait", "detach") and getattr(asked, field.name) != field.default
    }
    return digest(msgspec.json.encode(given, order="sorted").decode())
