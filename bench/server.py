"""The fake model and the tools' backend, in one process. It prints its URL, and totals its work at /meter."""

import asyncio
import json
import socket
import time
from collections.abc import AsyncIterator, Iterator

from aiohttp import web

from bench import model, questions
from bench.limits import LIMITS
from bench.model import Json
from bench.questions import HOSTED_DEPLOYMENT

_meter = {"requests": 0, "tokens": 0, "model_seconds": 0.0, "refusals": 0}
_routes = web.RouteTableDef()


@_routes.post("/v1/responses")
async def respond(request: web.Request) -> web.Response:
    data = await request.read()
    started = time.perf_counter()
    body = json.loads(data)
    _meter["requests"] += 1
    if body["model"] != HOSTED_DEPLOYMENT and any(
        tool["type"] == model.HOSTED_PROGRAMS for tool in body.get("tools", ())
    ):
        message = f"Tool '{model.HOSTED_PROGRAMS}' is not supported with {body['model']}."
        error = {"message": message, "type": "invalid_request_error", "param": "tools", "code": None}
        return web.json_response({"error": error}, status=400)
    accepted, headers = limit.admit() if (limit := LIMITS.get(body["model"])) else (True, {})
    if not accepted:
        _meter["refusals"] += 1
        return web.json_response({"error": {"code": "429", "message": "Slow down."}}, status=429, headers=headers)
    if model.ENDLESS.encode() in data:
        return web.Response(body=_endless())
    reply = model.reply(body)
    usage = {
        "input_tokens": reply.input_tokens,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": reply.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": (tokens := reply.input_tokens + reply.output_tokens),
    }
    head = {"id": f"resp_{_meter['requests']}", "object": "response", "created_at": int(time.time())}
    document = head | {"model": body["model"], "status": "completed", "output": reply.output, "usage": usage}
    if body.get("stream"):
        events = ({"type": f"response.{kind}", **fields} for kind, fields in _events(document))
        text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
        response = web.Response(text=text, content_type="text/event-stream")
    else:
        response = web.json_response(document, headers=headers)
    _meter["tokens"] += tokens
    _meter["model_seconds"] += time.perf_counter() - started
    await asyncio.sleep(reply.delay_seconds)
    return response


async def _endless() -> AsyncIterator[bytes]:
    while True:
        yield b" " * 65536


def _events(document: Json) -> Iterator[tuple[str, Json]]:
    """Agent Framework always streams. One delta an item is the cheapest stream that it can read."""
    for index, item in enumerate(document["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            yield "output_text.delta", place | {"content_index": 0, "delta": item["content"][0]["text"]}
        else:
            yield "output_item.added", {"output_index": index, "item": item | {"arguments": ""}}
            yield "function_call_arguments.delta", place | {"delta": item["arguments"]}
    yield "completed", {"response": document}


@_routes.get("/inventory/sku_{number}")
async def inventory(request: web.Request) -> web.Response:
    sku = int(request.match_info["number"])
    return web.json_response({"sku": f"sku_{sku}", "available_units": questions.available_units(sku)})


@_routes.get("/demand/sku_{number}")
async def demand(request: web.Request) -> web.Response:
    sku = int(request.match_info["number"])
    return web.json_response({"sku": f"sku_{sku}", "requested_units": questions.requested_units(sku)})


@_routes.get("/links/{link}")
@_routes.get("/areas/{area}/links/{link}")
async def link(request: web.Request) -> web.Response:
    following = questions.next_link(int(request.match_info["link"]))
    return web.json_response({"next": following, "text": "x" * int(request.query["padding"])})


@_routes.get("/meter")
async def meter(_: web.Request) -> web.Response:
    return web.json_response(_meter)


if __name__ == "__main__":
    app = web.Application(client_max_size=2**27)
    app.add_routes(_routes)
    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    web.run_app(app, sock=listener, backlog=2048, access_log=None, print=None, shutdown_timeout=0.1)
