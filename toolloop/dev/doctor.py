"""`toolloop doctor`: tries each setting against the real service."""

import asyncio
import os
import secrets
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial

from toolloop import redaction
from toolloop.callers import Caller
from toolloop.dev import environment
from toolloop.dev.ask import printable, say
from toolloop.errors import Failure, SettingsError, ToolError
from toolloop.journal import location
from toolloop.journal.entries import Request
from toolloop.loop import model_step, steps
from toolloop.model import target
from toolloop.runs import admission
from toolloop.runtime import Runtime
from toolloop.sandbox import Program
from toolloop.settings import Settings
from toolloop.tools.base import Policy, ToolCall
from toolloop.tools.toolbox import MANY

_SECONDS = 150


class _Unset(Exception):
    """Nothing is wrong, and nothing is there to check."""


async def examine() -> int:
    _, loop = environment.load_app(say)
    checks: dict[str, Callable[[Runtime], Awaitable[str]]] = {"settings": _settings, "tools": _tools, "model": _model}
    tools = loop.runtime.toolbox.tools
    checks |= {name: partial(_service, tool.policy) for name, tool in tools.items() if tool.policy.check}
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        # A journal of its own, so that nothing is remembered of what the model rejected; and no waiting to retry.
        loop.configure({location.FOLDER_SETTING: folder, "TOOLLOOP_RETRY_SECONDS": "0.001"})
        for name, check in (checks | {"sandbox": _sandbox, "storage": _storage}).items():
            try:
                async with asyncio.timeout(_SECONDS):
                    mark, note = "ok", await check(loop.runtime)
            except _Unset as unset:
                mark, note = "--", str(unset)
            except Exception as error:
                reason = error.message if isinstance(error, Failure) else f"{type(error).__name__}: {error}"
                mark, note, failures = "FAIL", reason, failures + 1
            print(printable(f"{mark:<5}{name:<14} {redaction.redact(note)}"), flush=True)
        await loop.runtime.close()
    return 1 if failures else 0


async def _settings(runtime: Runtime) -> str:
    runtime.check_settings()
    return f"Programs {runtime.default_agent.programs}, at most {runtime.default_agent.max_rounds} rounds."


async def _tools(runtime: Runtime) -> str:
    await runtime.toolbox.ready()
    if runtime.toolbox.problems:
        raise SettingsError(f"\n{'':20}".join(runtime.toolbox.problems))
    offered = runtime.toolbox.allowed(Caller())
    return f"Offered: {', '.join(offered) if len(offered) <= MANY else len(offered)}." if offered else "None."


async def _model(runtime: Runtime) -> str:
    """A real first step, with the real tools on offer. No call that the model asks for is made."""
    if not target.is_set(runtime.settings):
        raise _Unset(
            "None is set, so the local host uses its demo. Set AZURE_OPENAI_ENDPOINT and AZURE_OPENAI_DEPLOYMENT."
        )
    request = Request(message="Reply with the word OK.", conversation_id="doctor", seed="")
    attempt, _ = await admission.admit(runtime.journal, request, Caller(), False, "", "")
    await steps.take_step(model_step.call_model, runtime, attempt, {"activity": ""})
    if (end := await attempt.end.read()) and not end.outcome.answered:
        raise Failure(end.outcome.code, end.outcome.message)
    step = await attempt.step(0)
    rejected = sorted({*step.avoided, *await runtime.deployment.unsupported()})
    without = f" It rejects, and is not sent: {', '.join(rejected)}." if rejected else ""
    return f"{step.model} answers on {runtime.deployment.target.api}. Programs: {step.programs}.{without}"


async def _service(policy: Policy, runtime: Runtime) -> str:
    if not policy.check or (policy.needs and not runtime.settings.text(policy.needs)):
        raise _Unset(f"{policy.needs} is not set, so a deployed app does not offer this tool.")
    try:
        with runtime.http.lent():
            return await policy.check(ToolCall(key="doctor", run_id="", caller=Caller(), app=runtime))
    except ToolError as error:
        raise SettingsError(f"{error.message} Check {policy.needs or 'its settings'} and its credentials.") from None


async def _sandbox(runtime: Runtime) -> str:
    async with runtime.sandbox.session(Program("6 * 7", (), seed="", now=time.time())) as session:
        await session.start()
    if not session.progress.result or "42" not in session.progress.result.output:
        raise SettingsError("The sandbox did not run a program; reinstall pydantic-monty.")
    return "Local programs run."


async def _storage(runtime: Runtime) -> str:
    if not any(name.lower().startswith("azurewebjobsstorage") and value for name, value in os.environ.items()):
        raise _Unset("AzureWebJobsStorage is not set; only `func start` and a deployed app need it.")
    key = f"doctor/{secrets.token_hex(8)}"
    try:
        container = await asyncio.to_thread(location.open_blobs, Settings(), runtime.http.entra)
        await container.put_async(key, b"", mode="create")
        await container.delete_async(key)
    except Exception as error:
        mend = "Start Azurite, or check AzureWebJobsStorage and the Storage Blob Data Owner role."
        raise SettingsError(f"{str(error).splitlines()[0]} {mend}") from None
    return f"The container {location.CONTAINER} can be written."
