"""The app's registered functions, invoked the way the Functions host invokes them."""

import asyncio
import base64
import inspect
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import azure.functions as func
import durabletask.internal.orchestrator_service_pb2 as pb
from azure.durable_functions.internal.converters import ActivityTriggerConverter
from azure.functions.meta import Datum


@dataclass(frozen=True)
class Function:
    name: str
    trigger: dict[str, Any]
    call: Any
    client_names: list[str]


class Functions:
    def __init__(self, app: Any) -> None:
        self._by_name: dict[str, Function] = {}
        self._client_binding = ""
        # The app notes its functions' names each time it lists them, and would take a second listing for duplicates.
        app.functions_bindings = None
        for registered in app.get_functions():
            name, bindings = registered.get_function_name(), list(map(json.loads, registered.get_raw_bindings()))
            [trigger] = [binding for binding in bindings if binding["type"].endswith("Trigger")]
            clients = [binding["name"] for binding in bindings if binding["type"] == "durableClient"]
            self._by_name[name] = Function(name, trigger, registered.get_user_function(), clients)

    def connect(self, engine_port: int) -> None:
        self._client_binding = json.dumps({"taskHubName": "local", "rpcBaseUrl": f"http://127.0.0.1:{engine_port}"})

    def triggered_by(self, kind: str) -> Iterator[Function]:
        """In the order of their names, in which the host matches routes."""
        return (self._by_name[name] for name in sorted(self._by_name) if self._by_name[name].trigger["type"] == kind)

    async def invoke(self, function: Function, value: object) -> Any:
        given = {function.trigger["name"]: value} | dict.fromkeys(function.client_names, self._client_binding)
        if inspect.iscoroutinefunction(function.call):
            return await function.call(**given)
        return await asyncio.to_thread(function.call, **given)

    async def orchestrate(self, name: str, request: pb.OrchestratorRequest) -> pb.OrchestratorResponse:
        context = func.OrchestrationContext(base64.b64encode(request.SerializeToString()).decode())
        return pb.OrchestratorResponse.FromString(base64.b64decode(await self.invoke(self._by_name[name], context)))

    async def perform(self, name: str, given: str) -> str:
        value = ActivityTriggerConverter.decode(Datum(given, "json"), trigger_metadata=None)
        result = await self.invoke(self._by_name[name], value)
        return str(ActivityTriggerConverter.encode(result, expected_type=None).value)
