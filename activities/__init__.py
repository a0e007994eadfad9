"""One file an activity. A file here that declares a tool is picked up by itself; see docs/tools.md."""

import sys
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

import azure.durable_functions as df

from activities.await_turn import await_turn
from activities.call_model import call_model
from activities.close_run import close_run
from activities.deliver_callback import deliver_callback
from activities.run_program import run_program
from toolloop import contracts, redaction, settings
from toolloop.contracts import Plan, Task
from toolloop.errors import SettingsError
from toolloop.journal import store
from toolloop.journal.run import Run
from toolloop.tools import execution, files, registry

type Activity = Callable[..., Awaitable[Plan]]

_LOOP: dict[str, Activity] = {
    contracts.CALL_MODEL: call_model,
    contracts.RUN_PROGRAM: run_program,
    contracts.DELIVER_CALLBACK: deliver_callback,
    contracts.CALL_TOOL: execution.run_batch,
}
_WITH_CLIENT: dict[str, Activity] = {contracts.AWAIT_TURN: await_turn, contracts.CLOSE_RUN: close_run}


def register(app: df.DFApp, taken: Iterable[str]) -> None:
    """Register the loop's activities, and one for each tool. `taken` is the names of the app's other functions."""
    _load_tools({*taken, *_LOOP, *_WITH_CLIENT, contracts.ORCHESTRATOR, "host"})
    for_tools = dict.fromkeys(sorted(registry.with_own_activity), execution.run_batch)
    for name, activity in (_LOOP | for_tools).items():
        _register(app, name, activity)
    for name, activity in _WITH_CLIENT.items():
        _register_with_client(app, name, activity)


def _load_tools(taken: set[str]) -> None:
    if folder := settings.text("TOOLLOOP_TOOLS"):
        if not settings.path(folder).is_dir():
            raise SettingsError(f"TOOLLOOP_TOOLS names {folder}, which is not a folder.")
        # As part of this package, a file there can be called email.py, or replace a built-in tool's file.
        __path__.insert(0, str(settings.path(folder).resolve()))
    files.load(sys.modules[__name__], taken)
    if settings.text("TOOLLOOP_OPENAPI"):
        from toolloop import openapi

        operations, problems = openapi.load()
        for tool in operations:
            try:
                registry.add(tool, taken)
            except ValueError as clash:
                problems.append(f"{clash} Give its API a prefix in TOOLLOOP_OPENAPI.")
        for problem in problems:
            registry.report(problem)


# The worker's indexer takes a bare `dict` as a binding's annotation, and nothing more precise.
def _register(app: df.DFApp, name: str, activity: Activity) -> None:
    async def bound(task: dict) -> dict:  # type: ignore[type-arg]
        return await _perform(activity, task)

    bound.__name__ = name
    app.activity_trigger(input_name="task")(bound)


def _register_with_client(app: df.DFApp, name: str, activity: Activity) -> None:
    async def bound(task: dict, client: df.DurableFunctionsClient) -> dict:  # type: ignore[type-arg]
        return await _perform(partial(activity, client=client), task)

    bound.__name__ = name
    app.activity_trigger(input_name="task")(app.durable_client_input(client_name="client")(bound))


async def _perform(activity: Activity, given: Any) -> dict[str, Any]:
    task: Task = given
    attempt_id = task.pop("attempt")
    task.pop("crashes", None)

    async def perform() -> Plan:
        run = await Run.of_attempt(attempt_id)
        # There is no run once its conversation has been deleted.
        return await activity(run, task) if run else {}

    try:
        return dict(await store.patiently(perform))
    except Exception as error:
        redaction.log_exception(f"The activity {task['activity']} crashed.", error)
    # What an activity raises goes into the history, so it says nothing that could be secret.
    raise RuntimeError("The activity crashed; the app's log has the details.")
