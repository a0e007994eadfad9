"""Running a tool's calls inside its activity: checked again, approved where need be, and recorded once."""

import asyncio
import secrets
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from cachetools import LRUCache

from toolloop import backoff, jsontext, limits, redaction, telemetry
from toolloop.contracts import DELIVER_CALLBACK, Plan, Task
from toolloop.errors import Accepted, Stopped, ToolError, ToolUnavailable
from toolloop.journal import store
from toolloop.journal.entries import UNKNOWN_OUTCOME, Approval, Call, Operation, Result, Started, Step
from toolloop.journal.run import Run, digest
from toolloop.jsontext import Json
from toolloop.runs import approvals, effects
from toolloop.runs.stops import StopCheck
from toolloop.settings import settings
from toolloop.tools import invocation, registry, seats
from toolloop.tools.base import Tool, ToolCall

# A decision wakes the run. If that event is lost, the run looks again after half its wait so far, within these.
_SOONEST_RECHECK, _LATEST_RECHECK = 5, 300
# Calls that have not started by then go back to the orchestrator: past functionTimeout the host restarts the worker.
HAND_BACK_SECONDS = 300
# Time for a worker that holds a result to write it, once storage takes writes.
_GRACE_SECONDS = 3 * store.RETRY_PAUSE_SECONDS
# Errors that can arise after a tool has done its work.
_AFTER_THE_FACT = ("tool_failed", "invalid_result", "too_large")

# What this worker has stored for programs, by run and step, so that an oversized wave is refused early.
_wave_bytes: LRUCache[tuple[str, int], int] = LRUCache(1000)


class Later(NamedTuple):
    due: float
    tries: int
    for_approval: bool = False


async def run_batch(run: Run, task: Task) -> Plan:
    number, indexes = task["step"], task["calls"]
    [step] = await run.steps(number, number + 1)
    await registry.ready()
    batch = _Batch(run, task, number, step, StopCheck(run))
    try:
        outcomes = await store.in_parallel(lambda index: _Execution(batch, index).advance(), indexes)
    except Stopped:
        return {}
    waiting: dict[tuple[int, bool], dict[int, float]] = defaultdict(dict)
    for index, later in zip(indexes, outcomes, strict=True):
        if later:
            waiting[later.tries, later.for_approval][index] = later.due
    left: list[Task] = []
    for (tries, wakes), due in waiting.items():
        again: Task = {"activity": task["activity"], "step": number, "calls": list(due), "due": max(due.values())}
        left.append(again | {"tries": tries, "wakes": wakes})
        if tries:
            left[-1]["since"] = batch.since
    newly_pending = not task.get("wakes") and any(again["wakes"] for again in left)
    if newly_pending and run.request.has_callback and run.request.return_on_approval:
        left.append({"activity": DELIVER_CALLBACK, "step": number})
    return {"calls": left}


@dataclass
class _Batch:
    run: Run
    task: Task
    number: int
    step: Step
    stop: StopCheck
    began: float = field(default_factory=time.time)

    @property
    def since(self) -> float:
        return self.task.get("since", self.began)


class _Execution:
    def __init__(self, batch: _Batch, index: int) -> None:
        self._batch, self._run, self._step = batch, batch.run, batch.step
        self._call: Call = batch.step.calls[index]
        self._id = f"{batch.number}-{index}"
        self._result_key = batch.run.result_key(batch.number, index)
        self._mark_key = batch.run.key("started", self._id)
        self._tries = batch.task.get("tries", 0)
        self._allowed = registry.allowed(batch.run.caller, batch.run.request.tools)
        # What earlier deliveries and tries have left in the journal.
        self._started: Started | None = None
        self._approval: Approval | None = None
        self._operation: Operation | None = None

    async def advance(self) -> Later | None:
        """Bring the call to its result, or say when to come back to it."""
        if self._may_have_a_past and await self._look_back():
            return None
        outcome = await self._outcome()
        if isinstance(outcome, Result):
            await store.patiently(lambda: store.claim(self._result_key, outcome))
        return outcome if isinstance(outcome, Later) else None

    @property
    def _may_have_a_past(self) -> bool:
        """A plain read on its first way through is spared the look."""
        step = self._step
        comes_back = "due" in self._batch.task or step.slot != self._run.slot
        return comes_back or step.guarded is None or effects.is_guarded(step, self._call)

    async def _look_back(self) -> bool:
        """Whether the call has its result already."""
        result, self._started, self._approval, self._operation, _ = await asyncio.gather(
            store.read(self._result_key, Result),
            store.read(self._mark_key, Started),
            approvals.find(self._run, self._id),
            store.read(self._run.key("operations", self._id), Operation),
            self._batch.stop.check(),
        )
        return result is not None

    async def _outcome(self) -> Result | Later | None:
        try:
            tool, arguments = await self._permit()
            if not self._operation:
                if self._started and not tool.policy.repeatable:
                    return await self._await_other_delivery(self._started)
                if later := await self._await_approval(tool, arguments):
                    return later
        except ToolError as reason:
            # A call that began under an earlier declaration cannot be said not to have run.
            return await (self._await_other_delivery(self._started) if self._started else self._deny(reason))
        try:
            async with seats.seat(tool.name, self._run.id, self._batch.began + HAND_BACK_SECONDS - time.time()):
                return await self._start(tool, arguments)
        except seats.NoSeat:
            return Later(time.time(), self._tries)

    async def _permit(self) -> tuple[Tool, Json]:
        name, tool = self._call.name, registry.tools.get(self._call.name)
        # A tool that is hidden from this run gets the same answer as one that does not exist.
        if not tool or not (
            name in self._allowed or (name == registry.SEARCH_TOOLS and registry.is_many(self._allowed))
        ):
            raise ToolError(
                "unknown_tool", f"There is no tool called {jsontext.clip(name, 80)!r}. Use one that is offered."
            )
        if self._call.program and tool.policy.callers == "direct":
            raise ToolError("not_allowed", f"{name} cannot be called from a program; call it directly.")
        if not self._call.program and tool.policy.callers == "programs" and self._step.programs != "off":
            raise ToolError("not_allowed", f"{name} can be called only from a program.")
        try:
            await tool.prepare()
        except Exception as error:
            raise invocation.unexpected(tool, self._run.id, error) from None
        # The tool gets exactly what the approver saw.
        return tool, tool.read_arguments(self._approval.arguments if self._approval else self._call.arguments)

    async def _await_approval(self, tool: Tool, arguments: Json) -> Later | None:
        """An approval that was asked for stands, whatever the tool's declaration says by now."""
        if self._approval is None:
            try:
                if not tool.policy.needs_approval(arguments):
                    return None
            except BaseException as error:
                raise invocation.unexpected(tool, self._run.id, error) from None
            self._approval = await approvals.request(self._run, self._id, tool, self._call, arguments)
        decision = await approvals.decision_on(self._run, self._id, self._approval)
        if decision is None:
            pause = min(max((time.time() - self._approval.at) / 2, _SOONEST_RECHECK), _LATEST_RECHECK)
            return Later(min(self._approval.deadline, time.time() + pause), self._tries, for_approval=True)
        if reason := approvals.refusal(decision):
            raise reason
        return None

    async def _deny(self, reason: ToolError) -> None:
        result = Result.failure(reason.code, redaction.redact(reason.message))
        if not await store.read(self._result_key, Result) and await store.claim(self._result_key, result) is result:
            self._audit("tool_denied", reason.code, 0)

    async def _await_other_delivery(self, started: Started) -> Result | Later | None:
        """Another delivery has begun the call. It is running, holds a result that storage refused, or has died."""
        if (now := time.time()) < started.until:
            return Later(min(started.until, now + max(now - started.at, 0.5)), self._tries)
        # Once this write is through, so could the other's be.
        await store.replace(self._run.key("overdue", self._id), started)
        await asyncio.sleep(_GRACE_SECONDS)
        if await store.read(self._result_key, Result):
            return None
        self._audit("tool_executed", UNKNOWN_OUTCOME.code, round((now - started.at) * 1000))
        return UNKNOWN_OUTCOME

    async def _start(self, tool: Tool, arguments: Json) -> Result | Later | None:
        wave = (self._run.id, self._batch.number)
        if self._call.program and not self._started and _wave_bytes.get(wave, 0) > limits.WAVE_BYTES:
            await self._deny(ToolError("too_large", "The call did not run: its program has asked for too much data."))
            return None
        now, mark = time.time(), None
        if tool.policy.guarded and not self._started:
            mark = Started(at=now, until=now + tool.policy.timeout, nonce=secrets.token_hex(8))
            standing = await store.patiently(lambda: store.claim(self._mark_key, mark))
            if standing is not mark:
                return Later(now, self._tries)
        try:
            if await store.patiently(lambda: self._last_check(tool)):
                return None
            self._batch.stop.check_here()
        except Stopped:
            if mark:
                await store.patiently(lambda: store.remove(self._mark_key))
            raise
        outcome = await self._try(tool, arguments)
        if isinstance(outcome, Result) and self._call.program:
            _wave_bytes[wave] = _wave_bytes.get(wave, 0) + len(outcome.output)
        return outcome

    async def _last_check(self, tool: Tool) -> bool:
        """Whether the call has its result by now.

        A guarded call reads the end after it has written its mark. So a run that was stopped before a call's mark
        can say for sure that the call never ran.
        """
        stop = self._batch.stop
        stop.check_here()
        result, _ = await asyncio.gather(
            store.read(self._result_key, Result), stop.read() if tool.policy.guarded else stop.check()
        )
        return result is not None

    async def _try(self, tool: Tool, arguments: Json) -> Result | Later:
        run, operation = self._run, self._operation
        call = ToolCall(key=digest(run.id, self._id)[:32], run_id=run.id, caller=run.caller, allowed=self._allowed)
        attributes = {"gen_ai.tool.name": tool.name, "gen_ai.tool.call.id": self._call.id, "toolloop.run": run.id}
        began = time.perf_counter()
        outcome: Result | ToolError | Accepted
        with telemetry.span("execute_tool", tool.name, attributes) as span:
            try:
                outcome = await invocation.invoke(
                    tool, call, lambda: tool.poll(operation.handle, call) if operation else tool.invoke(arguments, call)
                )
            except (ToolError, Accepted) as error:
                outcome = error
            result = outcome if isinstance(outcome, Result) else self._failure(tool, outcome)
            if isinstance(outcome, ToolError):
                telemetry.mark_failed(span, result.code)
        result.milliseconds = round((time.perf_counter() - began) * 1000)
        self._audit(
            "tool_executed", "accepted" if isinstance(outcome, Accepted) else result.code or "ok", result.milliseconds
        )
        if isinstance(outcome, Accepted | ToolUnavailable):
            return await self._next_try(tool, outcome) or result
        return result

    async def _next_try(self, tool: Tool, fault: Accepted | ToolUnavailable) -> Later | None:
        if isinstance(fault, Accepted) and not self._operation:
            accepted = Operation(handle=fault.handle, at=time.time())
            self._operation = await store.patiently(
                lambda: store.claim(self._run.key("operations", self._id), accepted)
            )
        used_up = self._tries >= tool.policy.retries or (self._in_doubt(fault) and not tool.policy.repeatable)
        if used_up and not self._operation:
            return None
        due = backoff.due(self._tries, fault.retry_after, self._batch.since, settings().retry_seconds)
        if due and tool.policy.guarded and not self._in_doubt(fault):
            await store.patiently(lambda: store.remove(self._mark_key))
        return Later(due, self._tries + 1) if due else None

    def _in_doubt(self, fault: ToolError | Accepted) -> bool:
        """Whether this try, or an earlier one, may have done the work."""
        if isinstance(fault, Accepted) or self._operation:
            return isinstance(fault, Accepted) or fault.code != "operation_failed"
        if isinstance(fault, ToolUnavailable):
            return fault.may_have_run or self._started is not None
        return fault.code in _AFTER_THE_FACT

    def _failure(self, tool: Tool, fault: ToolError | Accepted) -> Result:
        error = fault if isinstance(fault, ToolError) else _STILL_WORKING
        message = jsontext.clip(redaction.redact(error.message), 2000)
        if tool.policy.side_effects and self._in_doubt(fault):
            return Result.failure(UNKNOWN_OUTCOME.code, f"{message} It may or may not have taken effect.")
        return Result.failure(jsontext.encodable(jsontext.clip(error.code, 80)) or "tool_failed", message)

    def _audit(self, event: str, outcome: str, milliseconds: int) -> None:
        telemetry.audit(
            event,
            run=self._run.id,
            call=self._id,
            caller=self._run.caller.id,
            # A name that the model made up could hold anything.
            tool=self._call.name if self._call.name in registry.tools else "(unknown)",
            called_from=self._call.called_from,
            outcome=outcome,
            milliseconds=milliseconds,
        )


_STILL_WORKING = ToolError("unavailable", "The service accepted the call, and did not finish it in the time allowed.")
