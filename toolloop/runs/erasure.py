"""Deleting a conversation everywhere: on request, or when its retention period is over."""

import asyncio
import time

from durabletask.client import OrchestrationQuery, OrchestrationState

from toolloop.journal import store
from toolloop.journal.entries import End, Erased, Head
from toolloop.journal.run import ERASED, HEADS, KEYS, Run, conversation_key
from toolloop.model import transcript
from toolloop.runs import admission, ending, orchestrations
from toolloop.runs.orchestrations import Client

# Longer than a worker's cache and the host's functionTimeout together: no activity outlasts it.
_LAST_WRITE_SECONDS = 3600
_TERMINATION_SECONDS = 10


async def erase(client: Client, head_key: str, generation: str) -> None:
    await admission.unlink(head_key, generation)
    await _sweep(client, generation)


async def sweep_erased(client: Client) -> None:
    """Remove what was written after a deletion, and finish deletions that were interrupted."""
    for generation in await store.listing(ERASED):
        if note := await store.read(f"{ERASED}/{generation}", Erased):
            await erase(client, note.head_key, generation)
            if time.time() - note.at > _LAST_WRITE_SECONDS:
                await store.remove_all(conversation_key(generation))
                await store.remove(f"{ERASED}/{generation}")


async def expire(client: Client, seconds: float) -> None:
    """Erase the conversations whose last run ended more than this long ago."""
    cutoff = time.time() - seconds

    async def erase_if_idle(key: str) -> None:
        if (head := await store.read(key, Head)) is None:
            return
        slot = await admission.last_slot(head.generation)
        if last := await Run.at(head.generation, slot):
            end = await orchestrations.settle(client, last)
            if end is None or end.at > cutoff or await admission.blocker(last):
                return
        if await admission.close(head.generation, slot + 1):
            await erase(client, key, head.generation)

    heads = await store.listing(HEADS)
    await store.in_parallel(erase_if_idle, [f"{HEADS}/{name}" for name, created in heads.items() if created < cutoff])


async def _sweep(client: Client, generation: str) -> None:
    """Remove all but the ends of recent attempts, which stay without their text to stop activities on any worker."""
    slots = await store.listing(conversation_key(generation, "slots"))

    async def retire(slot: str) -> None:
        if run := await Run.at(generation, int(slot)):
            end = await run.end()
            if end and time.time() - end.at > _LAST_WRITE_SECONDS:
                await store.remove(run.end_key)
            else:
                await store.replace(run.end_key, End(outcome=ending.CANCELLED, at=time.time()))
            if run.request.key_digest:
                await store.remove(f"{KEYS}/{run.request.key_digest}")
            if run.request.has_callback:
                await store.remove(run.callback_key)

    await store.in_parallel(retire, list(slots))
    query = OrchestrationQuery(instance_id_prefix=generation, max_instance_count=1000)
    await store.in_parallel(lambda state: _purge(client, state), await client.get_all_orchestration_states(query))
    await store.remove_all(conversation_key(generation), except_under=conversation_key(generation, "ends"))
    transcript.forget(generation)


async def _purge(client: Client, state: OrchestrationState) -> None:
    """One that is slow to terminate is left for the next sweep."""
    current: OrchestrationState | None = state
    started = time.monotonic()
    if not orchestrations.is_over(state):
        with orchestrations.unless_over():
            await client.terminate_orchestration(state.instance_id)
    while current and not orchestrations.is_over(current):
        if (waited := time.monotonic() - started) > _TERMINATION_SECONDS:
            return
        await asyncio.sleep(0.05 + waited / 2)
        current = await client.get_orchestration_state(state.instance_id, fetch_payloads=False)
    with orchestrations.unless_over():
        await client.purge_orchestration(state.instance_id)
