"""One operation as a tool."""

import asyncio
from functools import cached_property, partial

from toolloop import jsontext, web
from toolloop.errors import Failure, ToolError, ToolUnavailable
from toolloop.jsontext import Json
from toolloop.tools.base import Policy, Tool, ToolCall
from toolloop.tools.openapi import access
from toolloop.tools.openapi.access import Api
from toolloop.tools.openapi.dialect import Dialect
from toolloop.tools.openapi.document import Operation, Unsupported
from toolloop.tools.openapi.polling import Poller, is_accepted
from toolloop.tools.openapi.reply import Result
from toolloop.tools.openapi.request import Request

# The longest description that Chat Completions on Azure accepts.
_DESCRIPTION_CHARS = 1024


class OperationTool(Tool):
    def __init__(self, name: str, api: Api, secret: str, operation: Operation, dialects: tuple[Dialect, ...]) -> None:
        fields, document = operation.fields, operation.document
        requests, replies = dialects
        if "x-ms-trigger" in fields:
            raise Unsupported("it is a trigger, which waits for events")
        if "{connectionId}" in operation.path.split("/")[:2]:
            raise Unsupported("its {connectionId} path works only inside Power Platform")
        if not operation.path.startswith("/"):
            raise Unsupported("its path does not start with /")
        texts = dict.fromkeys(str(fields.get(key) or "").strip() for key in ("summary", "description"))
        description = jsontext.clip("\n".join(texts).strip() or operation.route, _DESCRIPTION_CHARS)
        super().__init__(name, description, _policy(api, operation), str((fields.get("tags") or [document.title])[0]))
        self._service = document.title
        self._send = partial(web.send, document.title, operation.method, scope=api.scope)
        self._scope = api.scope
        self._base_url = access.base_url(api, operation)
        key = access.key(api, secret, operation)
        self._request = Request(requests, operation, key)
        self._result = Result(replies, operation, side_effects=self.policy.side_effects)
        self._poller = Poller(self._service, self._base_url, key, api.scope, self._result)
        self._preparation_failure: Failure | None = None

    @property
    def parameters(self) -> Json:
        return self._request.schema

    @property
    def returns(self) -> Json:
        return self._result.schema

    @cached_property
    def strict_parameters(self) -> Json | None:
        # Strict mode sends null for a field left out, and an API that takes the null would clear the field.
        can_clear = self.policy.side_effects and '"null"' in jsontext.dumps(self.parameters)
        return None if can_clear else super().strict_parameters

    async def prepare(self) -> None:
        try:
            async with asyncio.timeout(self.policy.timeout):
                await super().prepare()
                await web.prepare(self._scope)
        except Failure as failure:
            self._preparation_failure = failure
        except Exception as error:
            message = f"The request to {self._service} could not be prepared ({type(error).__name__})."
            self._preparation_failure = ToolUnavailable(message, may_have_run=False)
        else:
            self._preparation_failure = None

    async def invoke(self, arguments: Json, call: ToolCall) -> Json:
        # Waiting for a token again would let the request go out long after the call's last check.
        if self._preparation_failure:
            raise self._preparation_failure.with_traceback(None)
        path, headers, content = self._request.build(arguments)
        headers.setdefault("accept", self._result.accept)
        if self.policy.side_effects:
            headers["idempotency-key"] = call.key
        if self._scope:
            headers.pop("authorization", None)
        url = self._base_url + path
        # A write whose status has arrived must report it before the call times out.
        seconds = max(self.policy.timeout - 1, self.policy.timeout * 0.8)
        deadline = asyncio.get_running_loop().time() + seconds if self.policy.side_effects else None
        reply = await self._send(url, headers=headers, content=content, body_deadline=deadline)
        if self.policy.side_effects and reply.status in (302, 303):
            # A redirect is how a server says "done, see there", and also how it asks for a sign-in.
            message = f"{self._service} answered with a redirect. The call may or may not have taken effect."
            raise ToolError("outcome_unknown", message)
        if is_accepted(reply):
            return await self._poller.begin(url, reply)
        # Parsing megabytes would hold up every other call.
        return await asyncio.to_thread(self._result.read, reply)

    async def poll(self, handle: str, call: ToolCall) -> Json:
        return await self._poller.poll(handle)

    def write_result(self, result: Json) -> str:
        # APIs stray from their files, so `returns` describes a result and does not judge it.
        return jsontext.encodable(jsontext.dumps(result))


def _policy(api: Api, operation: Operation) -> Policy:
    is_query = operation.method in ("GET", "HEAD") or (operation.method == "POST" and operation.matches(*api.read_only))
    return Policy(
        timeout=api.timeout,
        side_effects=not is_query,
        approval=not is_query and not operation.matches(*api.no_approval),
        role=api.role,
        approver_role=api.approver_role,
        needs=api.key_setting,
    )
