"""`toolloop doctor`: tries each setting against the real service."""

import asyncio
import os
import secrets
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial

from devhost.ask import printable
from toolloop import redaction, settings
from toolloop.callers import Caller
from toolloop.errors import Failure, SettingsError, ToolError
from toolloop.journal import location
from toolloop.journal.entries import Attempt, Request, Step, Tally, Window
from toolloop.journal.run import Run
from toolloop.model import quirks, turn
from toolloop.programs import sandbox
from toolloop.runs.stops import StopCheck
from toolloop.sources import search
from toolloop.sources.lookup import DEMAND, INVENTORY, SAMPLE, Source
from toolloop.tools import registry

_SECONDS = 150


class _Unset(Exception):
    """Nothing is wrong, and nothing is there to check."""


async def examine() -> int:
    checks: dict[str, Callable[[], Awaitable[str]]] = {
        "settings": _settings,
        "tools": _tools,
        "model": _model,
        "sandbox": _sandbox,
        "inventory": partial(_source, INVENTORY),
        "demand": partial(_source, DEMAND),
        "search": _search,
        "storage": _storage,
    }
    failures = 0
    for name, check in checks.items():
        try:
            async with asyncio.timeout(_SECONDS):
                mark, note = "ok", await check()
        except _Unset as unset:
            mark, note = "--", str(unset)
        except Exception as error:
            mark, note = "FAIL", error.message if isinstance(error, Failure) else f"{type(error).__name__}: {error}"
            failures += 1
        print(printable(f"{mark:<5}{name:<10}{redaction.redact(note)}"), flush=True)
    return 1 if failures else 0


async def _settings() -> str:
    chosen = settings.settings()
    return f"API {chosen.api}, programs {chosen.programs}, at most {chosen.max_rounds} rounds."


async def _tools() -> str:
    import function_app  # noqa: F401

    await registry.ready()
    if registry.problems:
        raise SettingsError("\n               ".join(registry.problems))
    offered = registry.allowed(Caller())
    return f"Offered: {', '.join(offered) if len(offered) <= registry.MANY else len(offered)}." if offered else "None."


async def _model() -> str:
    """A real first turn with the real tools, on a journal of its own, so that what it learns is fresh."""
    if not settings.model_is_set():
        raise _Unset(
            "None is set, so the local host uses its demo. Set AZURE_OPENAI_ENDPOINT and AZURE_OPENAI_DEPLOYMENT."
        )
    request = Request(message="Reply with the word OK.", conversation_id="doctor", seed="")
    attempt = Attempt(turn=1, caller=Caller(), at=time.time(), request=request)
    draft = Step(kind="model", slot=1, at=0, tally=Tally(), window=Window(), model="", programs="off")
    with tempfile.TemporaryDirectory() as folder:
        os.environ[location.FOLDER_SETTING] = folder
        run = Run(secrets.token_hex(12), 1, attempt, request)
        step = await turn.take_turn(run, 0, draft, StopCheck(run))
        rejected = await quirks.known()
    if step.outcome and not step.outcome.answered:
        raise Failure(step.outcome.code, step.outcome.message)
    without = f" It rejects, and is not sent: {', '.join(sorted(rejected))}." if rejected else ""
    return f"{step.model} answers. Programs: {step.programs}.{without}"


async def _sandbox() -> str:
    async with sandbox.session(sandbox.Program("6 * 7", (), seed="", now=0)) as session:
        await session.start()
    result = session.progress.result
    if result is None or "42" not in result.output:
        raise SettingsError("The sandbox did not run a program; reinstall pydantic-monty.")
    return "Local programs run."


async def _source(source: Source) -> str:
    value = settings.text(source.setting)
    if not value:
        raise _Unset(f"{source.setting} is not set: sample data on the local host, no tool when deployed.")
    try:
        if "{sku}" not in value:
            return f"{len(await source.table())} SKUs{' of sample data' * (value.lower() == SAMPLE)}."
        return f"The endpoint gives {await source.units('sku_123')} for sku_123."
    except ToolError as error:
        if error.code != "unknown_sku":
            raise SettingsError(f"{error.message} Check {source.setting} and its credentials.") from None
        return "The endpoint answers 404 for sku_123; ask about one of your own SKUs to confirm the path."


async def _search() -> str:
    if not settings.text("SEARCH_PROVIDER"):
        raise _Unset("SEARCH_PROVIDER is not set, so searchWeb is not offered.")
    try:
        return f"{len(await search.search('Azure Functions'))} results for a trial search."
    except ToolError as error:
        raise SettingsError(f"{error.message} Check SEARCH_ENDPOINT and SEARCH_API_KEY.") from None


async def _storage() -> str:
    if not any(name.lower().startswith("azurewebjobsstorage") and value for name, value in os.environ.items()):
        raise _Unset("AzureWebJobsStorage is not set; only `func start` and a deployed app need it.")
    key = f"doctor/{secrets.token_hex(8)}"
    try:
        container = await asyncio.to_thread(location.open_container)
        await container.put_async(key, b"", mode="create")
        await container.delete_async(key)
    except Exception as error:
        mend = "Start Azurite, or check AzureWebJobsStorage and the Storage Blob Data Owner role."
        raise SettingsError(f"{str(error).splitlines()[0]} {mend}") from None
    return f"The container {location.CONTAINER} can be written."
