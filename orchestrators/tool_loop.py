"""One attempt at one run: call the model, run the tools that it asks for, and repeat until it answers."""

from durabletask.task import OrchestrationContext

from toolloop.contracts import AWAIT_TURN, CALL_MODEL, CLOSE_RUN, DELIVER_CALLBACK, RUN_PROGRAM, Plan
from toolloop.scheduler import Scheduler, Waiting


def tool_loop(context: OrchestrationContext, plan: Plan) -> Waiting[None]:
    # Each activity says what comes next. After a cancellation that is CLOSE_RUN. A long run goes on in a fresh
    # history, which enters here with the plan that the last one left.
    run = Scheduler(context, plan)

    # A conversation's earlier messages are answered first.
    while run.next_is(AWAIT_TURN):
        yield from run.activity(AWAIT_TURN)

    while run.next_is(CALL_MODEL, RUN_PROGRAM):
        if run.has_tool_calls:
            # Side by side, each in its tool's activity. This also waits for retries, people and sub-agents.
            yield from run.tool_calls()
        elif run.next_is(RUN_PROGRAM):
            # Code that the model wrote runs until it needs tools, or ends.
            yield from run.activity(RUN_PROGRAM)
        else:
            # The model sees the results so far. It asks for more tool calls, or gives the answer.
            yield from run.activity(CALL_MODEL)

    # The conversation's next message is woken, and the caller's callback is told.
    for closing in (CLOSE_RUN, DELIVER_CALLBACK):
        while run.next_is(closing):
            yield from run.activity(closing)
