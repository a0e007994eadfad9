"""The activities for calls that are made elsewhere: by the run's caller, or by sub-agents.

Each starts what has not been started, collects what has finished, and says when to look again.
"""

import time

from msgspec import structs

from toolloop import backoff, jsontext, limits
from toolloop.concurrency import in_parallel
from toolloop.context.exchanges import effects_so_far
from toolloop.contracts import AWAIT_CALLER, DELIVER_CALLBACK, RUN_SUBAGENTS, Plan, Task
from toolloop.errors import ToolError
from toolloop.journal.attempt import Attempt, call_id, delegations
from toolloop.journal.entries import Call, End, Inputs, Lineage, Request, Result, Step
from toolloop.jsontext import Json
from toolloop.runs import admission, audit, effects, ending, inputs, orchestrations, stops
from toolloop.runs.orchestrations import Client
from toolloop.runtime import Runtime
from toolloop.tools.base import Tool
from toolloop.tools.handoff import Handoff


async def await_caller(runtime: Runtime, attempt: Attempt, task: Task) -> Plan:
    if await stops.is_stopped(attempt):
        return {}
    number = task["step"]
    asked = await attempt.inputs[number].read() or await _ask_caller(runtime, attempt, number, task["calls"])
    if not (waiting := list(await inputs.unanswered(attempt, asked))):
        return {}
    if time.time() >= asked.deadline:
        await in_parallel(lambda name: inputs.record(attempt, name, asked, inputs.EXPIRED), waiting)
        return {}
    due = min(asked.deadline, backoff.recheck(asked.at))
    left: list[Task] = [{"activity": AWAIT_CALLER, "step": number, "calls": [], "due": due, "wakes": True}]
    if attempt.request.has_callback and not task.get("wakes"):
        left.append({"activity": DELIVER_CALLBACK, "step": number})
    return {"calls": left}


async def _ask_caller(runtime: Runtime, attempt: Attempt, number: int, indexes: list[int]) -> Inputs:
    """All in one entry, so that the caller sees the step's calls together."""
    step, tools, calls = await attempt.step(number), await runtime.tools(attempt), dict[str, Call]()
    refused: list[tuple[int, ToolError]] = []
    for index in indexes:
        call = step.calls[index]
        try:
            if len(calls) >= (limit := limits.CALLER_CALLS_PER_STEP):
                raise ToolError("call_limit", f"The call did not run: the caller takes {limit} calls at a time.")
            arguments = jsontext.dumps((await _checked(tools, call))[1])
            calls[call_id(number, index)] = structs.replace(call, arguments=arguments)
        except ToolError as error:
            refused.append((index, error))
    await in_parallel(lambda found: _deny(attempt, number, step, *found), refused)
    deadline = time.time() + runtime.approval_seconds
    return await attempt.inputs[number].claim(Inputs(calls=calls, at=time.time(), deadline=deadline))


async def run_subagents(runtime: Runtime, client: Client, attempt: Attempt, task: Task) -> Plan:
    if await stops.is_stopped(attempt):
        return {}
    number, since = task["step"], task.get("since", time.time())
    step = await attempt.step(number)

    async def is_running(index: int) -> bool:
        name, call = call_id(number, index), step.calls[index]
        if await attempt.results[name].read():
            return False
        try:
            child = await _child(runtime, attempt, number, step, index)
        except ToolError as error:
            await _deny(attempt, number, step, index, error)
            return False
        if (end := await orchestrations.reconcile(client, child)) is None:
            return True
        # A sub-agent that was stopped with this run goes on if the run is resumed, so that is no result.
        if not end.outcome.answered and await stops.is_stopped(attempt):
            return False
        result = await _result_of(child, end)
        if await attempt.results[name].claim(result) is result:
            subject = attempt, name, call.name, call.called_from
            audit.record("tool_executed", *subject, outcome=result.code or "ok", milliseconds=result.milliseconds)
        return False

    found = zip(task["calls"], await in_parallel(is_running, task["calls"]), strict=True)
    again: Task = {"activity": RUN_SUBAGENTS, "step": number, "calls": [index for index, going in found if going]}
    return {"calls": [again | {"since": since, "due": backoff.recheck(since), "wakes": True}]} if again["calls"] else {}


async def _child(runtime: Runtime, parent: Attempt, number: int, step: Step, index: int) -> Attempt:
    """The attempt that works on this call for this attempt of its parent."""
    name = call_id(number, index)
    if child := await parent.child(name):
        if child.lineage and child.lineage.attempts[-1] != parent.id:
            end = await child.end.read() or await ending.finish(child, ending.CANCELLED)
            if not end.outcome.answered:
                return await admission.readmit(child, end, parent.caller, await _lineage(runtime, parent, step, name))
        return child
    if index not in delegations(step)[: (limit := limits.SUBAGENTS_PER_STEP)]:
        raise ToolError("call_limit", f"The call did not run: at most {limit} sub-agents work at a time.")
    tool, arguments = await _checked(await runtime.tools(parent), step.calls[index])
    asked = parent.request
    request = Request(
        message=arguments["task"],
        conversation_id=asked.conversation_id,
        seed="",
        # For a sub-agent, this means that its approvals go to the callback of the run that the caller started.
        return_on_approval=asked.return_on_approval and bool(asked.has_callback or parent.lineage),
        agent=tool.agent,
        programs="off" if asked.programs == "off" else "",
        user=asked.user,
        context=asked.context,
        time_zone=asked.time_zone,
        reads_files=asked.reads_files,
        delegates=bool((await runtime.roster()).agents[tool.agent].subagents),
    )
    return await admission.admit_child(parent, name, request, await _lineage(runtime, parent, step, name))


async def _lineage(runtime: Runtime, parent: Attempt, step: Step, call: str) -> Lineage:
    """What is left of each budget is shared evenly between the step's sub-agents and their parent."""
    agent = await runtime.agent(parent)
    left = agent.left(parent, step.usage.plus(tool_calls=len(step.tool_calls)))
    shares = min(len(delegations(step)), limits.SUBAGENTS_PER_STEP) + 1
    above = parent.lineage or Lineage(
        attempts=[], agents=[], calls=[], root_run=parent.run_id, root_began=parent.asked_at, budgets={}
    )
    return structs.replace(
        above,
        attempts=[*above.attempts, parent.id],
        agents=[*above.agents, parent.request.agent],
        calls=[*above.calls, call],
        budgets={name: max(amount, 0) // shares for name, amount in left.items()},
        deadline=agent.deadline(parent),
    )


async def _result_of(child: Attempt, end: End) -> Result:
    outcome = end.outcome
    if outcome.status == "completed":
        result = Result(output=jsontext.dumps(outcome.output or {"answer": outcome.answer}))
    else:
        steps = enumerate(await child.read_steps(0, end.steps))
        done = [line for number, step in steps for _, line in await effects.of_step(child, number, step)]
        result = Result.failure(outcome.code or "refused", outcome.message or outcome.answer, **effects_so_far(done))
    if failed := [structs.asdict(call) for call in end.failed_calls[:20]]:
        result = result.with_output(jsontext.dumps({"failed_calls": failed} | jsontext.loads(result.output)))
    result = structs.replace(result, files=end.files)
    milliseconds = round((end.at - child.asked_at) * 1000)
    return structs.replace(
        result, milliseconds=milliseconds, sources=outcome.citations, usage=end.usage, failed_calls=end.failed_calls
    )


async def _checked(tools: dict[str, Tool], call: Call) -> tuple[Handoff, Json]:
    if not isinstance(tool := tools.get(call.name), Handoff):
        raise ToolError("unknown_tool", f"{call.name} is no longer offered, and did not run.")
    await tool.prepare()
    return tool, tool.read_arguments(call.arguments)


async def _deny(attempt: Attempt, number: int, step: Step, index: int, reason: ToolError) -> None:
    name, call, result = call_id(number, index), step.calls[index], Result.failure(reason.code, reason.message)
    if await attempt.results[name].claim(result) is result:
        audit.record("tool_denied", attempt, name, call.name, call.called_from, outcome=reason.code, milliseconds=0)
