"""A rule-based stand-in for a model, so that a newcomer sees the loop work before they have a deployment.

It speaks both wire protocols, knows only stock questions, and takes every figure from the tool results it is sent.
"""

import json
import re
import unicodedata
from dataclasses import dataclass, field
from secrets import token_hex
from typing import Any

from aiohttp import web

from toolloop.journal.entries import Call
from toolloop.jsontext import Json
from toolloop.model.protocols import chat, responses

NAME = "toolloop-demo"
_LABEL = "[Demo model]"
_ONLY_A_DEMO = (
    f"{_LABEL} I am a rule-based demo, not a language model. I only compare stock with demand, as in "
    '"Compare inventory with demand for sku_123." or "Which of sku_001 to sku_200 are short?". For a real model, set '
    "AZURE_OPENAI_ENDPOINT and AZURE_OPENAI_DEPLOYMENT, or OPENAI_MODEL with OPENAI_BASE_URL and OPENAI_API_KEY."
)
_SKU = r"[A-Za-z]+[_-]\d{1,9}"
_MENTION = re.compile(rf"({_SKU})(?:\s*(?:to|through|-|\.\.|~|〜|から)\s*({_SKU}))?", re.ASCII)
_MOST_SKUS = 2000
_PROGRAM = """\
import asyncio

async def compare(sku):
    try:
        stock, demand = await asyncio.gather(get_inventory(sku=sku), get_demand(sku=sku))
        return [sku, stock["available_units"], demand["requested_units"]]
    except RuntimeError as error:
        return [sku, str(error)]

rows = await asyncio.gather(*[compare(sku) for sku in {skus}])
{result}"""


@dataclass
class Reply:
    text: str = ""
    refusal: str = ""
    calls: list[tuple[str, Json]] = field(default_factory=list)


async def handle(request: web.BaseRequest) -> web.Response:
    body = json.loads(await request.content.read())
    tools = [tool.get("function", tool) for tool in body.get("tools", [])]
    # Like most deployments, the demo has neither hosted programs nor hosted tool search.
    if hosted := [tool["type"] for tool in tools if "name" not in tool]:
        error = {"message": f"Tool '{hosted[0]}' is not supported with {NAME}."}
        return web.json_response({"error": error}, status=400)
    items = body.get("input") or body["messages"]
    asked_at = max(place for place, item in enumerate(items) if item.get("role") == "user")
    results = [item for item in items[asked_at:] if "tool_call_id" in item or "output" in item]
    if "response_format" in body or "format" in body.get("text", {}):
        reply = Reply(refusal=_ONLY_A_DEMO)
    else:
        outputs = [json.loads(item.get("output") or item["content"]) for item in results]
        reply = _decide(items[asked_at]["content"], outputs, tools)
    return web.json_response({"model": NAME} | (_as_response(reply) if "input" in body else as_completion(reply)))


def _decide(question: str, outputs: list[Json], tools: list[Json]) -> Reply:
    skus, expression = _skus(unicodedata.normalize("NFKC", question))
    names = {tool["name"] for tool in tools}
    if not 0 < len(skus) <= _MOST_SKUS or not names >= {"get_inventory", "get_demand"}:
        return Reply(_ONLY_A_DEMO)
    if not outputs and "run_program" in names:
        result = "rows" if len(skus) <= 5 else "[row for row in rows if len(row) == 2 or row[1] < row[2]]"
        return Reply(calls=[("run_program", {"code": _PROGRAM.format(skus=expression, result=result)})])
    if not outputs:
        return Reply(calls=[(name, {"sku": sku}) for sku in skus for name in ("get_inventory", "get_demand")])
    if "run_program" not in names:
        return _report(len(skus), [_row(*group) for group in zip(skus, outputs[::2], outputs[1::2], strict=True)])
    if "error" in outputs[0]:
        return Reply(f"{_LABEL} {outputs[0]['error']['message']}")
    return _report(len(skus), outputs[0]["result"])


def _skus(question: str) -> tuple[list[str], str]:
    """The SKUs that the question names, and Python that makes the same list."""
    skus: list[str] = []
    expressions = []
    for first, last in _MENTION.findall(question):
        prefix = first.rstrip("0123456789")
        if last.startswith(prefix):
            width, start, stop = len(first) - len(prefix), int(first[len(prefix) :]), int(last[len(prefix) :]) + 1
            skus += [f"{prefix}{number:0{width}}" for number in range(start, min(stop, start + _MOST_SKUS + 1))]
            expressions.append(f'[f"{prefix}{{n:0{width}}}" for n in range({start}, {stop})]')
        else:
            skus += filter(None, (first, last))
            expressions.append(json.dumps(list(filter(None, (first, last)))))
    return skus, " + ".join(expressions)


def _row(sku: str, stock: Json, demand: Json) -> list[Any]:
    if error := stock.get("error") or demand.get("error"):
        return [sku, error["message"]]
    return [sku, stock["available_units"], demand["requested_units"]]


def _report(count: int, rows: list[list[Any]]) -> Reply:
    lines, short = [], 0
    for sku, *figures in rows:
        if len(figures) == 1:
            lines.append(f"{sku} could not be looked up: {figures[0]}")
            continue
        spare = figures[0] - figures[1]
        short += spare < 0
        if count <= 5 or spare < 0:
            balance = f"{abs(spare):.15g} {'short' if spare < 0 else 'spare'}"
            lines.append(f"{sku}: {figures[0]} available, {figures[1]} requested, {balance}.")
    heading = [f"{short} of {count} SKUs are short."] if count > 5 else []
    return Reply(f"{_LABEL} " + "\n".join(heading + lines))


def _as_response(reply: Reply) -> Json:
    text, refusal = {"type": "output_text", "text": reply.text}, {"type": "refusal", "refusal": reply.refusal}
    message = {"type": "message", "role": "assistant", "content": [refusal if reply.refusal else text]}
    return {"object": "response", "status": "completed", "output": responses.items("", _calls(reply)) or [message]}


def as_completion(reply: Reply) -> Json:
    [message] = chat.items(reply.text, _calls(reply)) or [{"role": "assistant", "refusal": reply.refusal}]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if reply.calls else "stop"}
    return {"object": "chat.completion", "choices": [choice]}


def _calls(reply: Reply) -> list[Call]:
    return [Call(id=f"call_{token_hex(8)}", name=name, arguments=json.dumps(given)) for name, given in reply.calls]
