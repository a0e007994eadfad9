"""A deployment: one model on one server, with the protocol that it speaks and the features that it lacks."""

import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from toolloop import telemetry
from toolloop.errors import RunFailed
from toolloop.journal.attempt import Journal, digest
from toolloop.journal.entries import Unsupported
from toolloop.journal.store import StorageError
from toolloop.jsontext import Json
from toolloop.model import faults
from toolloop.model.connection import Connection
from toolloop.model.protocols import chat, responses
from toolloop.model.protocols.shapes import Prompt, Protocol, Reply
from toolloop.model.target import Target

_NEED_TOOLS = ("tool_choice", "parallel_tool_calls", "max_tool_calls")
# A missing feature is tried again after this long, because deployments get upgraded.
_MEMORY_SECONDS = 24 * 3600


class Deployment:
    def __init__(self, target: Target, connection: Connection, journal: Journal) -> None:
        self.target, self.connection = target, connection
        self.protocol: Protocol = responses if target.api == "responses" else chat
        self._stored = journal.unsupported[digest(target.base_url, target.model, target.api)]
        self._known: Unsupported | None = None

    async def ask(self, prompt: Prompt, conversation: str, leave_out: Collection[str]) -> Reply:
        target = self.target
        request = self.protocol.request(prompt) | {"model": target.model, "prompt_cache_key": conversation}
        for name, value in target.options.items():
            if prompt.tools or name not in _NEED_TOOLS:
                request[name] = _merged(request.get(name), value)
        attributes = {
            "gen_ai.provider.name": "azure.ai.openai" if target.azure else "openai",
            "gen_ai.request.model": target.model,
            "gen_ai.conversation.id": conversation,
        }
        with telemetry.span("chat", target.model, attributes) as span:
            try:
                sent = {name: value for name, value in request.items() if name not in leave_out}
                reply = self._read(await self.connection.post(self.protocol.PATH, sent))
            except RunFailed as fault:
                telemetry.mark_failed(span, fault.code)
                raise
            span.set_attribute("gen_ai.response.model", reply.model)
            span.set_attribute("gen_ai.usage.input_tokens", reply.input_tokens)
            span.set_attribute("gen_ai.usage.output_tokens", reply.output_tokens)
        return reply

    async def unsupported(self) -> frozenset[str]:
        self._known = self._known or await self._stored.read() or Unsupported(features=[], at=0)
        return frozenset(self._known.features if time.time() - self._known.at < _MEMORY_SECONDS else ())

    async def remember_unsupported(self, features: frozenset[str]) -> None:
        """Call it after a success, so that only a remedy which worked is kept."""
        if features - (before := await self.unsupported()):
            self._known = Unsupported(features=sorted(features | before), at=time.time())
            # The note only spares other workers a request, and must not cost this one the reply that it holds.
            with suppress(StorageError):
                await self._stored.replace(self._known)

    def _read(self, body: Json) -> Reply:
        try:
            reply = self.protocol.read(body)
        except (AttributeError, KeyError, TypeError):
            raise faults.unreadable() from None
        reply.model = reply.model or self.target.model
        if reply.cut_short == "content_filter":
            reply.refusal = faults.filtered(body, "the model's reply").message
        return reply


def _merged(ours: Any, theirs: Any) -> Any:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return theirs | ours
    return ours + [entry for entry in theirs if entry not in ours] if isinstance(ours, list) else theirs
