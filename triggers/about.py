"""What the app says about itself."""

import azure.functions as func

from toolloop.api.documents import HealthDocument, ToolDocument, ToolsDocument
from toolloop.lazy import once, set_up
from toolloop.tools import registry
from toolloop.tools.base import Tool
from triggers import console
from triggers.http import Request, respond


async def list_tools(request: Request) -> func.HttpResponse:
    await registry.ready()
    tools = [registry.tools[name] for name in registry.allowed(request.caller)]
    described = await set_up(lambda: [_describe(tool) for tool in tools])
    return respond(ToolsDocument(described, registry.problems, request.caller.id))


async def get_openapi(_: Request) -> func.HttpResponse:
    return respond(await _openapi())


async def get_health(_: Request) -> func.HttpResponse:
    return respond(HealthDocument("ok"))


async def get_console(_: Request) -> func.HttpResponse:
    page, headers = await console.page()
    return func.HttpResponse(page, headers=headers, mimetype="text/html")


@once
def _openapi() -> object:
    from toolloop.api.description import openapi

    return openapi()


def _describe(tool: Tool) -> ToolDocument:
    policy = tool.policy
    return ToolDocument(
        name=tool.name,
        description=tool.description,
        parameters=tool.parameters,
        returns=tool.returns,
        callers=policy.callers,
        side_effects=policy.side_effects,
        approval="by_rule" if callable(policy.approval) else "always" if policy.needs_approval({}) else "never",
    )
