"""One of a server's tools."""

import asyncio
from collections.abc import Callable
from functools import cached_property
from typing import Any

from toolloop import jsontext, schemas
from toolloop.errors import Failure
from toolloop.journal.entries import ServerTool
from toolloop.jsontext import Json
from toolloop.tools import fixed
from toolloop.tools.base import ToolCall
from toolloop.tools.handoff import AskingTool
from toolloop.tools.mcp import reply
from toolloop.tools.mcp.server import Server


class McpTool(AskingTool):
    def __init__(self, name: str, server: Server, revision: str, listed: ServerTool) -> None:
        super().__init__(name, listed.description, server.rules.policy(listed.name), server.name)
        self._server, self._revision, self._listed = server, revision, listed
        self._parameters = fixed.without(listed.parameters, server.rules.fixed)
        self._headers: dict[str, str] | Failure = {}

    @property
    def parameters(self) -> Json:
        return self._parameters

    @cached_property
    def returns(self) -> Json:
        return reply.schema(self._listed.returns)

    @cached_property
    def strict_parameters(self) -> Json | None:
        # Strict mode sends null for a field left out, which a server would then not give its default.
        return None if schemas.null_differs_from_absent(self.parameters) else super().strict_parameters

    def build(self) -> object:
        return self._check_arguments, self._check_structured

    def read_arguments(self, text: str) -> Json:
        fixed.refuse_overrides(arguments := super().read_arguments(text), self._server.rules.fixed)
        return arguments

    async def prepare(self) -> None:
        await super().prepare()
        try:
            self._headers = await self._server.headers()
            await self._server.exchange(self._headers)
        except Failure as failure:
            self._headers = failure

    async def invoke(self, arguments: Json, call: ToolCall) -> Json:
        return await self.resume(arguments, call, None, {})

    async def resume(self, arguments: Json, call: ToolCall, state: str | None, answers: Json) -> Json:
        # Waiting for a token here would let the request go out long after the call's last check.
        if isinstance(self._headers, Failure):
            raise self._headers.with_traceback(None)
        arguments = arguments | fixed.values(self._server.rules.fixed, self._listed.parameters, call)
        exchange = await self._server.exchange(self._headers)
        answer = await exchange.call(self._revision, self._listed, arguments, state, answers)
        return await asyncio.to_thread(reply.read, answer, self._check_structured, exchange.declined, call)

    def write_result(self, result: Json) -> str:
        # `reply.read` has checked the part that the server declares.
        return jsontext.encodable(jsontext.dumps(result))

    @cached_property
    def _check_structured(self) -> Callable[[Any], str] | None:
        return schemas.checker(self._listed.returns) if self._listed.returns else None
