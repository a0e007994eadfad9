"""A real service on the loopback address, and the pieces of OpenAPI files that describe it."""

import asyncio
import json
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from aiohttp import web as server

from toolloop import entra, web
from toolloop.callers import Caller
from toolloop.errors import ToolError
from toolloop.settings import Settings
from toolloop.tools import openapi
from toolloop.tools.base import ToolCall

KEY = "shop-secret-0123"
TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
LIST, OBJECT = {"type": "array", "items": TEXT}, {"type": "object"}
CALL = ToolCall(key="call-1", run_id="run-1", caller=Caller(), app=None)


class Service:
    """Records each request and gives the reply that the test set."""

    def __init__(self, runner):
        self._runner = runner
        self.reset()

    def reset(self):
        self.http = web.Http(entra.Entra(Settings()))
        self.requests = []
        self.asked_by()
        # Replies, or functions of the request that give one, to use before the standing reply.
        self.script = []
        self.answer({})

    def asked_by(self, **fields):
        """Set the ToolCall of the calls that follow."""
        self.tool_call = replace(CALL, files=[], **fields)

    def run(self, work):
        async def as_a_tool():
            with self.http.lent():
                return await work

        return self._runner.run(as_a_tool())

    def answer(self, body, content_type="application/json", status=200):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.reply = {"body": body, "status": status, "headers": {"Content-Type": content_type}}

    async def handle(self, request):
        seen = {"method": request.method, "target": request.raw_path, "headers": request.headers}
        data = await request.read()
        self.requests.append(SimpleNamespace(**seen, data=data, body=data.decode(errors="replace")))
        reply = self.script.pop(0) if self.script else server.Response(**self.reply)
        return await reply(request) if callable(reply) else reply

    def call(self, tool, /, **arguments):
        result = self.run(tool.invoke(tool.read_arguments(json.dumps(arguments)), self.tool_call))
        return json.loads(tool.write_result(result))

    def sent(self, tool, /, **arguments):
        self.call(tool, **arguments)
        return self.requests[-1]

    def failure(self, tool, /, **arguments):
        with pytest.raises(ToolError) as caught:
            self.call(tool, **arguments)
        return caught.value


@pytest.fixture(scope="module")
def running_service():
    with asyncio.Runner() as runner, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        service = Service(runner)
        app = server.Application()
        app.router.add_route("*", "/{path:.*}", service.handle)
        site = server.AppRunner(app, handler_cancellation=True)
        runner.run(site.setup())
        runner.run(server.TCPSite(site, "127.0.0.1", 0).start())
        service.host = f"127.0.0.1:{site.addresses[0][1]}"
        yield service
        runner.run(site.cleanup())


@pytest.fixture
def service(running_service):
    running_service.reset()
    yield running_service
    for client in running_service.http.client.built:
        running_service.run(client.aclose())


@pytest.fixture
def load(service, tmp_path, monkeypatch):
    monkeypatch.setenv("AzureWebJobsScriptRoot", str(tmp_path))
    monkeypatch.setenv("SHOP_ACCESS", KEY)

    def load(paths, root=None, *, version=3, **setting):
        head = {"openapi": "3.0.3", "servers": [{"url": f"http://{service.host}/v1"}]}
        if version == 2:
            head = {"swagger": "2.0", "host": service.host, "basePath": "/v1", "schemes": ["http"]}
        document = {**head, "info": {"title": "Shop"}, "paths": paths, **(root or {})}
        (tmp_path / "shop.json").write_text(paths if isinstance(paths, str) else json.dumps(document))
        monkeypatch.setenv("TOOLLOOP_OPENAPI", json.dumps({"file": "shop.json", "operations": ["*"], **setting}))
        return openapi.load(Settings())

    return load


@pytest.fixture
def tool_for(load):
    def tool_for(operation, root=None, *, route="get /items", **options):
        method, path = route.split()
        (tool,), problems = load({path: {method: operation}}, root, **options)
        assert problems == []
        return tool

    return tool_for


@pytest.fixture
def identity(monkeypatch):
    """Stands in for azure-identity's credential. A test may replace its `get_token`."""
    fake = SimpleNamespace(get_token=token_for)
    monkeypatch.setattr(entra, "credential", lambda *_: fake)
    return fake


def token_for(scope, seconds=3600):
    return SimpleNamespace(token=f"for-{scope}", expires_on=time.time() + seconds)


def json_reply(body, status=200, **headers):
    return server.json_response(
        body, status=status, headers={name.replace("_", "-"): headers[name] for name in headers}
    )


def parameter(name, location, schema=TEXT, **fields):
    return {"name": name, "in": location, "schema": schema, **fields}


def takes(schema, media_type="application/json"):
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}}


def gives(schema, media_type="application/json"):
    return {"responses": {"200": {"content": {media_type: {"schema": schema}}}}}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def components(**schemas):
    return {"components": {"schemas": schemas}}


def secured(scheme):
    return {"components": {"securitySchemes": {"main": scheme}}, "security": [{"main": []}]}


FIXTURES = running_service, service, load, tool_for, identity
