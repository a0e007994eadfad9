"""Giving a message, or a resumed run, its slot in a conversation: once, and in order."""

import secrets
import time
from contextlib import aclosing

import msgspec
from cachetools import LRUCache

from toolloop import limits
from toolloop.api.documents import RunRequest
from toolloop.callers import Caller
from toolloop.errors import Refusal
from toolloop.journal import store
from toolloop.journal.entries import Attempt, Callback, End, Erased, Fingerprint, Head, Request, SearchStart
from toolloop.journal.run import ERASED, KEYS, Run, conversation_key, digest, end_at, head_key

_ESSENTIAL_FIELDS = [one for one in msgspec.structs.fields(RunRequest) if one.name not in ("wait", "detach")]
# The last slot this worker saw filled, by generation: a place to start looking.
_last_slots: LRUCache[str, int] = LRUCache(10_000)
_UNLINK_SECONDS = 5


async def admit(asked: RunRequest, caller: Caller) -> tuple[Run, bool]:
    """The request's run, and whether this call created it."""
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
    key = head_key(caller, request.conversation_id)
    while True:
        if key_digest:
            await _bind_key(key_digest, asked)
        fresh = Head(generation=secrets.token_hex(12))
        head = (asked.conversation_id and await store.read(key, Head)) or await store.claim(key, fresh)
        run = await _take_slot(head.generation, request, caller, bool(asked.conversation_id), head is fresh)
        created = run is not None and run.request is request
        # Erasure removes the head and then lists the slots, so either it finds this slot or this finds no head.
        if run and (head is fresh or await store.read(key, Head) == head):
            break
        await unlink(key, head.generation)
        if run and created:
            await store.remove(conversation_key(head.generation, "slots", run.slot))
    if asked.callback_url and (created or not await run.end()):
        await store.claim(run.callback_key, Callback(url=asked.callback_url))
    return run if created else await run.latest(), created


async def readmit(run: Run, end: End, caller: Caller) -> Run:
    """A new attempt at a failed or cancelled run. It competes for the next slot with any new message."""
    # It starts by reading the last step again, which plans whatever that step left undone.
    attempt = Attempt(turn=run.turn, caller=caller, at=time.time(), first_step=max(end.steps - 1, 0), spent=end.tally)
    standing = await _claim_slot(run.generation, run.slot + 1, attempt)
    if standing.closes_conversation:
        raise Refusal(404, "not_found", "There is no such run: its conversation has expired.")
    if standing.turn != run.turn:
        raise Refusal(409, "superseded", "This run cannot be resumed: its conversation has a later turn.")
    return Run(run.generation, run.slot + 1, standing, run.request)


async def close(generation: str, slot: int) -> bool:
    """Take the conversation's next slot, so that no message can. False where one has come first."""
    closing = Attempt(turn=0, caller=Caller(), at=time.time())
    return (await store.claim(conversation_key(generation, "slots", slot), closing)).closes_conversation


async def unlink(key: str, generation: str) -> None:
    """Part a conversation's id from its entries, and leave a note that has them swept."""
    note = Erased(at=time.time(), head_key=key)
    standing = await store.claim(f"{ERASED}/{generation}", note)
    # The note's writer removes the head. A second remover could hit the head of the id's next conversation, so it
    # steps in only when the first has had its time.
    patience = 0 if standing is note else standing.at + _UNLINK_SECONDS - time.time()
    async with aclosing(store.changes([key], patience)) as changes:
        async for _ in changes:
            if await store.read(key, Head) != Head(generation=generation):
                return
    await store.remove(key)


async def blocker(run: Run) -> Run | None:
    """The nearest earlier attempt that has not ended. One that was cancelled in the queue hides those before it."""
    for slot in range(run.slot - 1, max(run.slot - limits.QUEUED_MESSAGES - 1, 0), -1):
        end = await end_at(run.generation, slot)
        if end is None:
            return await Run.at(run.generation, slot)
        if end.outcome.answered:
            break
    return None


async def successor(run: Run) -> Run | None:
    """The nearest later attempt that has not ended."""
    later = await Run.at(run.generation, run.slot + 1)
    while later and await later.end():
        later = await Run.at(run.generation, later.slot + 1)
    return later


async def last_slot(generation: str) -> int:
    return await store.last_number(conversation_key(generation, "slots"), Attempt, _last_slots.get(generation, 0))


async def _bind_key(key_digest: str, asked: RunRequest) -> None:
    # Without the fields left at their defaults, so that a release which adds one still knows a repeat.
    given = {one.name: getattr(asked, one.name) for one in _ESSENTIAL_FIELDS if getattr(asked, one.name) != one.default}
    fingerprint = Fingerprint(digest=digest(msgspec.json.encode(given, order="sorted").decode()))
    if await store.claim(f"{KEYS}/{key_digest}", fingerprint) != fingerprint:
        raise Refusal(409, "idempotency_conflict", "idempotency_key was already used for a different request.")


async def _take_slot(generation: str, request: Request, caller: Caller, named: bool, empty: bool) -> Run | None:
    """The request's new run, or that of its key. None where retention has closed the conversation."""
    slot = await last_slot(generation) + 1 if named and not empty else 1
    before = await store.read(conversation_key(generation, "slots", slot - 1), Attempt) if slot > 1 else None
    if before and before.closes_conversation:
        return None
    if named and request.key_digest:
        start_key = conversation_key(generation, KEYS, request.key_digest)
        slot = (await store.claim(start_key, SearchStart(slot=slot))).slot
    # Repeats all walk the same slots in the same order, so they stop at the same one.
    while True:
        attempt = Attempt(turn=slot, caller=caller, at=time.time(), request=request)
        standing = await _claim_slot(generation, slot, attempt)
        if standing.closes_conversation:
            return None
        if (found := standing.request) and (found is request or found.key_digest == request.key_digest != ""):
            return Run(generation, slot, standing, found)
        slot += 1


async def _claim_slot(generation: str, slot: int, attempt: Attempt) -> Attempt:
    key = conversation_key(generation, "slots", slot)
    oldest = slot - limits.QUEUED_MESSAGES
    if oldest > 0 and not await end_at(generation, oldest):
        if standing := await store.read(key, Attempt):
            return standing
        limit = limits.QUEUED_MESSAGES
        raise Refusal(429, "queue_full", f"conversation_id already has the limit of {limit} unanswered messages.")
    standing = await store.claim(key, attempt)
    _last_slots[generation] = max(slot, _last_slots.get(generation, 0))
    return standing
