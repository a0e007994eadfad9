"""One operation as a tool."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial

from toolloop import jsontext, redaction, web
from toolloop.errors import Failure, ToolError, ToolUnavailable
from toolloop.jsontext import Json
from toolloop.tools import fixed
from toolloop.tools.base import Policy, Tool, ToolCall
from toolloop.tools.openapi import access, paging
from toolloop.tools.openapi.access import Api
from toolloop.tools.openapi.channel import Channel
from toolloop.tools.openapi.dialect import Dialect
from toolloop.tools.openapi.document import Operation, Unsupported
from toolloop.tools.openapi.headers import ReplyHeaders
from toolloop.tools.openapi.hiding import Hidden
from toolloop.tools.openapi.oauth import Tokens
from toolloop.tools.openapi.polling import Poller, is_accepted
from toolloop.tools.openapi.reply import Result
from toolloop.tools.openapi.request import Outgoing, Request

# The longest description that Chat Completions on Azure accepts.
_DESCRIPTION_CHARS = 1024


class OperationTool(Tool):
    def __init__(
        self, name: str, api: Api, secret: str, operation: Operation, dialects: tuple[Dialect, ...], tokens: Tokens
    ) -> None:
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
        self._method = operation.method
        self._max_pages = api.max_pages
        base_url, key = access.base_url(api, operation), access.key(api, secret, operation)
        grant = access.grant(api, operation)
        self._channel = Channel(document.title, base_url, key, api.scope, grant, tokens, api.timeout)
        self._request = Request(requests, operation, key, api.fixed)
        self._result = Result(replies, operation, side_effects=self.policy.side_effects)
        self._headers = ReplyHeaders(operation, withheld=[*api.fixed, *([key.name] if key else [])])
        listed = self._result.schema.get("properties", {}).keys() & {"value", "d", *paging.LINK_FIELDS}
        has_pages = not self.policy.side_effects and (listed or "link" in self._headers.declared)
        self._result.describe(self._headers.properties | (paging.PROPERTIES if has_pages else {}))
        self.fixed_names = set(self._request.fixed)
        self.moves_files = self._request.sends_files or self._result.downloads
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
                await self._channel.prepare()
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
        # A write whose status has arrived, or a list that has some pages, must report it before the call times out.
        deadline = asyncio.get_running_loop().time() + max(self.policy.timeout - 1, self.policy.timeout * 0.8)
        request = await self._build(arguments, call)
        url = self._channel.base_url + request.path
        with self._hiding(call) as hidden:
            reply = await self._channel.send(
                self._method,
                url,
                request.headers,
                max_bytes=self._result.max_bytes,
                body_deadline=deadline if self.policy.side_effects else None,
                **request.content,
            )
            if self.policy.side_effects and reply.status in (302, 303):
                # A redirect is how a server says "done, see there", and also how it asks for a sign-in.
                message = f"{self._service} answered with a redirect. The call may or may not have taken effect."
                raise ToolError("outcome_unknown", message)
            if is_accepted(reply):
                return await _without_links(await self._poller(call, hidden).begin(url, reply), hidden)
            # Parsing megabytes would hold up every other call.
            if self._method != "GET":
                return await asyncio.to_thread(self._read_alone, call, hidden, reply)
            read = partial(self._read, call, hidden)
            pager = paging.Pager(self._channel, request, read, hidden, self._max_pages, deadline)
            return await pager.gather(await asyncio.to_thread(read, reply))

    async def poll(self, handle: str, call: ToolCall) -> Json:
        with self._hiding(call) as hidden:
            return await _without_links(await self._poller(call, hidden).poll(handle), hidden)

    def write_result(self, result: Json) -> str:
        # APIs stray from their files, so `returns` describes a result and does not judge it.
        return jsontext.encodable(jsontext.dumps(result))

    async def _build(self, arguments: Json, call: ToolCall) -> Outgoing:
        try:
            # Attachments come from storage. The call's own timeout would leave it in doubt whether it ran.
            async with asyncio.timeout(self.policy.timeout / 3):
                request = await self._request.build(arguments, call)
        except TimeoutError:
            raise ToolUnavailable("The attachment could not be read in time.", may_have_run=False) from None
        request.headers.setdefault("accept", self._result.accept)
        if self.policy.side_effects:
            request.headers["idempotency-key"] = call.key
        return request

    @contextmanager
    def _hiding(self, call: ToolCall) -> Iterator[Hidden]:
        hidden = Hidden(fixed.taken_from_run(self._request.fixed, call))
        try:
            # This masks a long value before a message is cut short in the middle of it.
            with redaction.hiding([hidden.texts, dict(call.context)]):
                yield hidden
        except ToolError as error:
            error.message = hidden.in_text(error.message)
            error.args = (error.message,)
            raise

    def _poller(self, call: ToolCall, hidden: Hidden) -> Poller:
        read = partial(self._read_alone, call, hidden)
        return Poller(self._channel, self._result, read, self._request.fixed_headers(call), hidden.texts)

    def _read(self, call: ToolCall, hidden: Hidden, reply: web.Reply) -> paging.Page:
        # The headers come first, because the model sees only the beginning of a long result.
        return paging.Page(self._headers.read(reply) | self._result.read(reply, call), reply, hidden)

    def _read_alone(self, call: ToolCall, hidden: Hidden, reply: web.Reply) -> Json:
        return self._read(call, hidden, reply).alone("only the direct reply to a GET is followed")


async def _without_links(result: Json, hidden: Hidden) -> Json:
    """For the notice of a call that cannot be followed, which holds the reply's body."""
    masked: Json = await asyncio.to_thread(hidden.in_links, result)
    return masked


def _policy(api: Api, operation: Operation) -> Policy:
    is_query = operation.method in ("GET", "HEAD") or (operation.method == "POST" and operation.matches(*api.read_only))
    return Policy(
        timeout=api.timeout,
        side_effects=not is_query,
        approval=not is_query and not operation.matches(*api.no_approval),
        role=api.role,
        approver_role=api.approver_role,
        needs=api.oauth.client_secret_setting if api.oauth else api.key_setting,
    )
