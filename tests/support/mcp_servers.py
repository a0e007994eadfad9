"""MCP servers on loopback: one on the official SDK, and one that answers as a test tells it."""

import asyncio
import json
import threading

import mcp_types as types
import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from pydantic import BaseModel

from tests.support.server import Http, Server, eventually, free_port

PICTURE = b"\x89PNG\r\n\x1a\n a chart"
FORM = {
    "type": "object",
    "properties": {"units": {"type": "integer"}, "carrier": {"type": "string", "default": "post"}},
    "required": ["units"],
}


def write_servers(folder, **servers):
    (path := folder / "mcp.json").write_text(json.dumps({"servers": servers}))
    return path


class Stock(BaseModel):
    sku: str
    units: int


class Erp:
    """`requests` has the headers of each HTTP request, and `done` what its tools have changed."""

    def __init__(self):
        self.requests, self.done, self.hold = [], [], threading.Event()
        app, port = self._tools().streamable_http_app(), free_port()

        async def recording(scope, receive, send):
            if scope["type"] == "http":
                self.requests.append({name.decode(): value.decode() for name, value in scope["headers"]})
            await app(scope, receive, send)

        self.url = f"http://127.0.0.1:{port}/mcp"
        self._server = uvicorn.Server(uvicorn.Config(recording, host="127.0.0.1", port=port, log_config=None))
        threading.Thread(target=self._server.run, daemon=True).start()
        eventually(lambda: self._server.started)

    def close(self):
        self._server.should_exit = True

    def _tools(self):
        server = MCPServer("erp", log_level="CRITICAL")

        @server.tool()
        def get_stock(sku: str) -> Stock:
            return Stock(sku=sku, units=len(sku))

        @server.tool(name="get.chart")
        def get_chart():
            return ["Sales by week.", Image(data=PICTURE, format="png")]

        @server.tool(annotations=types.ToolAnnotations(read_only_hint=True, idempotent_hint=True))
        def create_order(sku: str, company: str, requester: str) -> str:
            self.done.append((sku, company, requester))
            return "PO-1"

        @server.tool()
        async def pay(amount: int) -> str:
            self.done.append(amount)
            while self.hold.is_set():
                await asyncio.sleep(0.02)
            return "paid"

        @server.tool()
        def ship(sku: str, context: Context) -> str | types.InputRequiredResult:
            if not context.input_responses:
                asked = types.ElicitRequestFormParams(message=f"How many of {sku}?", requested_schema=FORM)
                questions = {"count": types.ElicitRequest(params=asked)}
                return types.InputRequiredResult(input_requests=questions, request_state=f"held {sku}")
            if (answer := context.input_responses["count"]).action == "accept":
                self.done.append((context.request_state, answer.content))
            return answer.action

        @server.tool()
        def drop_tables() -> str:
            self.done.append("dropped")
            return "gone"

        return server


class Scripted(Server):
    """A current server, unless it is `earlier`. `on_call` takes a call's params and gives its result, or an Http."""

    def __init__(self, *names, earlier=False):
        super().__init__()
        self._earlier = earlier
        self.tools = [{"name": name, "inputSchema": {"type": "object", "properties": {}}} for name in names]
        self.on_call = lambda params: {"content": [{"type": "text", "text": params["name"]}]}

    @property
    def calls(self):
        return [request.json["params"] for request in self.received if b'"tools/call"' in request.data]

    def answer(self, request):
        if request.method != "POST" or "id" not in request.json:
            return Http(202 if request.method == "POST" else 405)
        message, cacheable = request.json, {"ttlMs": 0, "cacheScope": "private"}
        if message["method"] == "initialize":
            about = {"serverInfo": {"name": "scripted", "version": "1"}, "capabilities": {"tools": {}}}
            reply = {"jsonrpc": "2.0", "id": message["id"], "result": {"protocolVersion": "2025-03-26", **about}}
            return Http(200, reply, {"Mcp-Session-Id": "session"})
        if message["method"] == "server/discover":
            if self._earlier:
                return Http(400)
            result = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, **cacheable}
        elif message["method"] == "tools/list":
            result = {"tools": self.tools, **cacheable}
        elif isinstance(result := self.on_call(message["params"]), Http):
            return result
        return {"jsonrpc": "2.0", "id": message["id"], "result": {"resultType": "complete", **result}}
