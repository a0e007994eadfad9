"""Asking a case's question on the local host, as a caller would."""

import asyncio
import base64
import json
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp

from toolloop import jsontext
from toolloop.concurrency import set_up
from toolloop.dev import host
from toolloop.dev.ask import Api
from toolloop.dev.evals import checks, stand_ins
from toolloop.dev.evals.cases import Case
from toolloop.dev.evals.checks import MadeCall
from toolloop.errors import Failure, ToolError
from toolloop.journal.attempt import Attempt, Journal, without_output
from toolloop.jsontext import Json
from toolloop.settings import Settings
from toolloop.tools.base import Tool


@dataclass(frozen=True)
class Trial:
    """One asking of a case's question."""

    failures: list[str]
    seconds: float = 0
    input_tokens: int = 0
    output_tokens: int = 0
    model: str = ""


@asynccontextmanager
async def hosting(case: Case, tools: dict[str, Tool], data: Path, say: Callable[[str], None]) -> AsyncIterator[Api]:
    """The app with the case's tools, and no timers."""
    retry_seconds = min(Settings().number("TOOLLOOP_RETRY_SECONDS"), case.time_limit / 2)
    settings = {
        # The local host has no sign-in, so roles come in the header that App Service would add.
        "WEBSITE_AUTH_ENABLED": "true" if case.roles else "",
        "TOOLLOOP_SIGN_IN": "false",
        # A model that is down then fails the run with its cause, before the time is up.
        "TOOLLOOP_RETRY_SECONDS": f"{retry_seconds:f}",
    }
    harmless = await set_up(lambda: stand_ins.tools_for(case.recorded, tools))
    async with (
        host.running(data, say, settings=settings, tools=harmless) as url,
        aiohttp.ClientSession(headers={"x-ms-client-principal": _principal(case.roles)}) as session,
    ):
        yield Api(session, f"{url}/api")


async def ask_once(case: Case, api: Api, journal: Journal) -> Trial:
    began = time.perf_counter()
    try:
        run = await api.call("POST", "/detached-runs", case.request)
    except Failure as refusal:
        # Anything else, such as a wrong setting, would be the same for every case.
        if refusal.code not in ("invalid_request", "too_large"):
            raise
        return Trial([f"the request was refused: {refusal.message}"])
    try:
        async with asyncio.timeout(case.time_limit):
            run = await _finish(case, api, run)
        failures = checks.failures(case.expect, run, await _calls(await journal.run(run["run_id"])))
    except TimeoutError:
        run = await api.call("POST", f"/runs/{run['run_id']}/cancel", {})
        failures = [f"no answer within the time_limit of {case.time_limit:g} s"]
    usage = run["usage"]
    return Trial(failures, time.perf_counter() - began, usage["input_tokens"], usage["output_tokens"], run["model"])


async def _finish(case: Case, api: Api, run: Json) -> Json:
    path = f"/runs/{run['run_id']}"
    while not run["ended_at"]:
        for call in run["pending_calls"]:
            reply: Json
            try:
                reply = {"result": stand_ins.play_back(case.recorded, call["tool"], json.loads(call["arguments"]))}
            except ToolError as error:
                reply = {"error": error.message}
            await api.call("POST", f"{path}/calls/{call['call_id']}", reply | {"wait": 0})
        run = await api.call("POST", f"{path}/wait", {})
    return run


async def _calls(run: Attempt | None) -> list[MadeCall]:
    """From the journal, because no route shows a sub-agent's calls."""
    if run is None:
        return []
    made = []
    for number, step in enumerate(await run.read_steps(0, await run.step_count())):
        for call, result in zip(step.calls, await run.read_results(number, step, without_output), strict=True):
            made.append(MadeCall(call.name, _parsed(call.arguments), result.code if result else ""))
        for child in (await run.children(number, step)).values():
            made += await _calls(child)
    return made


def _parsed(arguments: str) -> Any:
    with suppress(ValueError):
        return jsontext.loads(arguments)
    return arguments


def _principal(roles: list[str]) -> str:
    """An application's, which may say who the `user` is."""
    claims = [("oid", "toolloop-eval"), ("idtyp", "app"), *(("roles", role) for role in roles)]
    principal = {"claims": [{"typ": kind, "val": value} for kind, value in claims]}
    return base64.b64encode(json.dumps(principal).encode()).decode()
