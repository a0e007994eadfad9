"""For an app's own tests: call a tool as the loop would, or ask the app a question with a scripted model.

Both are plain functions, also in an async test. Tools really run, so point their settings at test systems.
"""

import asyncio
import json
import tempfile
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import aiohttp
from aiohttp import web

from toolloop import jsontext
from toolloop.callers import Caller
from toolloop.dev import demo_model, host, routes
from toolloop.dev.ask import Api
from toolloop.errors import ToolError
from toolloop.files import shelf
from toolloop.jsontext import Json
from toolloop.model import target
from toolloop.runtime import Runtime
from toolloop.settings import Settings
from toolloop.tools import function, invocation
from toolloop.tools.base import FileData, ToolCall
from toolloop.tools.toolbox import Toolbox

type Call = tuple[str, Json]
# An answer, a call, several calls at once, or a function from the results so far to one of those.
type Reply = str | Call | list[Call] | Callable[[list[Json]], str | Call | list[Call]]


def call(
    tool: Callable[..., Any],
    arguments: Json | None = None,
    *,
    caller: Caller | None = None,
    user: str = "",
    context: Json | None = None,
    files: dict[str, bytes] | None = None,
) -> Any:
    """The result as the model would get it. Bad arguments, a bad result and the tool's own faults raise ToolError.

    `files` is the attachments, by name. The files that the tool makes are added to it.
    """
    declared = [declaration for declaration in function.declared if declaration.function is tool]
    if not declared:
        raise TypeError(f"{tool!r} is not marked with @tool.")
    built = declared[-1].make()

    async def attachment(name: str) -> FileData:
        if files is None or name not in files:
            raise ToolError("not_found", f"There is no attachment {name!r}.")
        return FileData(name, files[name], shelf.entry(name, b"").content_type)

    async def once() -> Any:
        runtime = Runtime(settings := Settings(), Toolbox(settings, {}, []))
        given, who = built.read_arguments(jsontext.dumps(arguments or {})), caller or Caller()
        made = ToolCall(key="test", run_id="test", caller=who, app=runtime, user=who.user(user), context=context or {})
        made = replace(made, attachment=attachment)
        try:
            with runtime.http.lent():
                result = await invocation.invoke(built, made, lambda: built.invoke(given, made))
            if files is not None:
                files.update({file.name: file.data for file in made.files})
            return json.loads(result.output)
        finally:
            await runtime.close()

    return _wait_for(once())


@dataclass(frozen=True)
class Run:
    # The run document, as POST /api/runs gives it.
    document: Json
    # Each call that the model or its programs made: the tool, its arguments, and its result if it has one.
    calls: list[tuple[str, Any, Any]]
    # What the model was sent.
    requests: list[Json]

    @property
    def status(self) -> str:
        return str(self.document["status"])

    @property
    def answer(self) -> str:
        return str(self.document["answer"])


def ask(
    message: str,
    model: Sequence[Reply],
    *,
    approve: bool | None = None,
    settings: Mapping[str, str] | None = None,
    **fields: Any,
) -> Run:
    """Ask the app in the current folder, on the local host. The model gives the replies in `model`, one a request.

    `approve` decides every approval; without it the run is returned at the first. `fields` go into POST /api/runs.
    """
    script, requests = list(model), []

    async def respond(request: web.BaseRequest) -> web.Response:
        requests.append(body := json.loads(await request.content.read()))
        if len(requests) > len(script):
            return web.json_response({"error": {"message": "The script has no reply left."}}, status=404)
        results = [json.loads(item["content"]) for item in body["messages"] if item["role"] == "tool"]
        reply = script[len(requests) - 1]
        reply = reply(results) if callable(reply) else reply
        calls = [] if isinstance(reply, str) else [reply] if isinstance(reply, tuple) else reply
        return web.json_response(
            demo_model.as_completion(demo_model.Reply(reply if isinstance(reply, str) else "", calls=calls))
        )

    async def run(folder: Path) -> Run:
        server, model_url = await routes.listen(respond, 0)
        scripted = {
            "OPENAI_BASE_URL": model_url,
            "OPENAI_MODEL": "scripted",
            "OPENAI_API_KEY": "",
            "TOOLLOOP_API": "chat",
        }
        # A scripted reply that raises must fail the test now, and not be retried for half an hour.
        overrides = {"TOOLLOOP_RETRY_SECONDS": "5", **(settings or {}), **scripted, "AZURE_OPENAI_ENDPOINT": ""}
        # Each model that an agent can name is the scripted one too.
        listed = json.loads(Settings(settings).text(target.LIST) or "[]")
        names = {name for entry in listed for name in (entry.get("model"), entry.get("deployment")) if name}
        names |= {Settings(settings).text(name) for name in ("AZURE_OPENAI_DEPLOYMENT", "OPENAI_MODEL")}
        entries = [{"model": name, "deployment": "scripted"} for name in sorted(names - {"", target.DEFAULT})]
        overrides[target.LIST] = json.dumps(entries)
        try:
            async with host.running(folder, lambda _: None, settings=overrides) as url, aiohttp.ClientSession() as http:
                api = Api(http, f"{url}/api")
                document = await _finish(api, {"message": message, **fields}, approve)
                return Run(document, await _calls(api, document), requests)
        finally:
            await server.cleanup()

    with tempfile.TemporaryDirectory() as folder:
        found = _wait_for(run(Path(folder)))
    if len(requests) > len(script):
        raise AssertionError(
            f"The app asked the model {len(requests)} times, and the script has {len(script)} replies."
        )
    return found


async def _finish(api: Api, body: Json, approve: bool | None) -> Any:
    """Ask, and wait for the end. Approvals are decided as `approve` says; with None, the first ends the wait."""
    run = await api.call("POST", "/runs", body | {"return_on_approval": True})
    while run["status"] in ("queued", "running") or (run["approvals"] and approve is not None):
        for approval in run["approvals"]:
            await api.call("POST", f"/runs/{run['run_id']}/approvals/{approval['approval_id']}", {"approved": approve})
        run = await api.call("POST", f"/runs/{run['run_id']}/wait", {})
    return run


async def _calls(api: Api, run: Json) -> list[tuple[str, Any, Any]]:
    """Each call of the run: the tool, its arguments and its result."""
    turns = (await api.call("GET", f"/conversations?conversation_id={quote(run['conversation_id'])}"))["turns"]
    return [(call["tool"], _parsed(call["arguments"]), _parsed(call["result"])) for call in turns[-1]["calls"]]


def _parsed(text: str) -> Any:
    try:
        return json.loads(text or "null")
    except ValueError:
        return text


def _wait_for[T](work: Coroutine[Any, Any, T]) -> T:
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()
