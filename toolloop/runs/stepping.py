"""Taking a step exactly once, and planning what follows from it."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable

from toolloop import backoff, redaction
from toolloop.contracts import CALL_MODEL, CLOSE_RUN, RUN_PROGRAM, Plan, Task
from toolloop.errors import ModelUnavailable, RunFailed, Stopped
from toolloop.journal import store
from toolloop.journal.entries import Outcome, Result, Step, Tally, Window
from toolloop.journal.run import Run, end_at, without_output
from toolloop.runs import admission, effects, ending
from toolloop.runs.stops import StopCheck
from toolloop.settings import settings
from toolloop.tools import registry

# A tool's calls get an activity each up to this many, and share activities in batches beyond it.
ACTIVITIES_PER_TOOL = 8
LARGEST_BATCH = 100

# Fills in a draft, which carries the totals and the window of the step before.
type Producer = Callable[[Run, int, Step, StopCheck], Awaitable[Step]]


async def take_step(run: Run, task: Task, produce: Producer) -> Plan:
    began = time.time()
    try:
        return await _step(run, task, produce)
    except Stopped:
        return await _after_the_end(run)
    except store.StorageError:
        raise
    except ModelUnavailable as fault:
        tries, since, faults = task.get("tries", 0), task.get("since", began), dict(task.get("faults", {}))
        faults[fault.code] = faults.get(fault.code, 0) + 1
        advice = ""
        if fault.max_tries is None or faults[fault.code] < fault.max_tries:
            if due := backoff.due(tries, fault.retry_after, since, settings().retry_seconds):
                return {"then": task | {"tries": tries + 1, "since": since, "faults": faults, "due": due}}
            advice = f": waiting {fault.retry_after or 0:.0f} s more would pass TOOLLOOP_RETRY_SECONDS"
        outcome = ending.failure(fault.code, f"{fault.message} Gave up after {tries + 1} tries{advice}.")
    except RunFailed as fault:
        outcome = ending.failure(fault.code, fault.message)
    except Exception as error:
        redaction.log_exception(f"Step {task.get('step', 0)} of run {run.id} failed.", error)
        outcome = ending.failure("internal_error", "The app hit an unexpected error; its log has the details.")
    return await _end(run, outcome)


async def _step(run: Run, task: Task, produce: Producer) -> Plan:
    number, stop = task.get("step", 0), StopCheck(run)
    step, _ = await asyncio.gather(run.step(number), stop.read())
    stop.check_here()
    if step is not None:
        return await _plan(run, number, step)
    await registry.ready()
    if number == 0:
        window = await _inherited_window(run)
        draft = Step(
            kind="model", slot=run.slot, at=int(time.time()), tally=Tally(), window=window, model="", programs="off"
        )
    else:
        [before] = await run.steps(number - 1, number)
        results = await run.results(number - 1, before, without_output)
        lost = [index for index, call in enumerate(before.calls) if not (results[index] or before.starts_program(call))]
        # A call is lost when its activity keeps crashing, as it does if a new release has no such activity.
        if lost and not task.get("replanned"):
            return {"calls": _call_tasks(number - 1, before, lost), "then": task | {"replanned": True}}
        for index in lost:
            known = await effects.without_result(run, number - 1, index, before)
            await stop.check()
            results[index] = await store.claim(run.result_key(number - 1, index), known)
        draft = _draft(run, before, results)
    started = time.perf_counter()
    new = await produce(run, number, draft, stop)
    new.milliseconds = round((time.perf_counter() - started) * 1000)
    if new.calls:
        new.guarded = sorted({call.name for call in new.calls if effects.is_guarded(new, call)})
    return await _plan(run, number, await store.patiently(lambda: store.claim(run.key("steps", number), new)))


def _draft(run: Run, before: Step, results: list[Result | None]) -> Step:
    tally, failed_calls = ending.count_results(before, results)
    return Step(
        kind="model",
        slot=run.slot,
        at=int(time.time()),
        tally=tally,
        window=before.window,
        model=before.model,
        programs=before.programs,
        open_programs=before.open_programs,
        stumbles=before.stumbles,
        avoided=before.avoided,
        failed_calls=failed_calls,
        sources=[source for result in results if result for source in result.sources],
    )


async def _inherited_window(run: Run) -> Window:
    for slot in range(run.turn - 1, 0, -1):
        end = await end_at(run.generation, slot)
        if end and end.window:
            return end.window
    return Window()


async def _plan(run: Run, number: int, step: Step) -> Plan:
    # A failure from an earlier attempt is what this one was started to get past.
    if step.outcome and (step.outcome.answered or step.slot == run.slot):
        return await _end(run, step.outcome, number + 1)
    wanted = [index for index, call in enumerate(step.calls) if not step.starts_program(call)]
    if step.tally.tool_calls + len(wanted) - run.attempt.spent.tool_calls > (limit := settings().max_tool_calls):
        raise RunFailed("max_tool_calls", f"The run reached its limit of {limit} tool calls (TOOLLOOP_MAX_TOOL_CALLS).")
    programs_go_on = bool(step.calls) if step.kind == "program" else len(wanted) < len(step.calls)
    return {
        "calls": _call_tasks(number, step, wanted),
        "then": {"activity": RUN_PROGRAM if programs_go_on else CALL_MODEL, "step": number + 1},
    }


def _call_tasks(number: int, step: Step, wanted: list[int]) -> list[Task]:
    by_tool: dict[str, list[int]] = defaultdict(list)
    for index in wanted:
        name = step.calls[index].name
        by_tool[name if name in registry.tools else ""].append(index)
    return [
        {"activity": registry.activity(name), "step": number, "calls": batch}
        for name, indexes in by_tool.items()
        for batch in _batches(indexes)
    ]


def _batches(indexes: list[int]) -> list[list[int]]:
    size = min(math.ceil(len(indexes) / ACTIVITIES_PER_TOOL), LARGEST_BATCH)
    return [indexes[start : start + size] for start in range(0, len(indexes), size)]


async def _end(run: Run, outcome: Outcome, steps: int | None = None) -> Plan:
    """Ending here gets the waiting caller its answer a hop sooner, and most runs need no further hop."""
    await ending.finish(run, outcome, steps)
    return await _after_the_end(run)


async def _after_the_end(run: Run) -> Plan:
    return {"then": {"activity": CLOSE_RUN}} if run.request.has_callback or await admission.successor(run) else {}
