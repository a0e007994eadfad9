"""The `@tool` decorator: a typed function becomes a tool."""

import asyncio
import contextvars
import inspect
import json
import sys
import threading
import typing
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypedDict, Unpack, get_args, get_origin, overload

from toolloop import jsontext, schemas
from toolloop.errors import ToolError, ToolUnavailable
from toolloop.jsontext import Json
from toolloop.tools.base import Callers, Policy, Tool, ToolCall

if TYPE_CHECKING:
    from pydantic import BaseModel, TypeAdapter

# For one sync tool: enough for the 32 calls that may run at once, and for 64 that hang.
_THREADS = 96


class Declaration(NamedTuple):
    name: str
    function: Callable[..., Any]
    # The globals of the module that declared it.
    namespace: dict[str, Any]
    options: "Options"

    def make(self) -> Tool:
        """Raises what is wrong with the declaration, so that only this tool is lost."""
        return FunctionTool(self.function, self.name, Policy(**self.options))


# `@tool` may be used anywhere while the app is imported, before there is an app to hand its tools to.
declared: list[Declaration] = []


class Options(TypedDict, total=False):
    callers: Callers
    timeout: float
    retries: int
    side_effects: bool
    idempotent: bool
    approval: bool | Callable[[Json], bool]
    role: str
    approver_role: str
    needs: str
    check: Callable[[ToolCall], Awaitable[str]]


@overload
def tool[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def tool[F: Callable[..., Any]](*, name: str = "", **options: Unpack[Options]) -> Callable[[F], F]: ...
def tool(function: Callable[..., Any] | None = None, /, *, name: str = "", **options: Unpack[Options]) -> Any:
    """Declare a tool. The docstring describes it and the annotations give its schemas; see docs/tools.md."""
    namespace = sys._getframe(1).f_globals

    def declare(function: Callable[..., Any]) -> Callable[..., Any]:
        declared.append(Declaration(name or function.__name__, function, namespace, options))
        return function

    return declare(function) if function else declare


class FunctionTool(Tool):
    """Schemas are built on first use: pydantic is slow to import."""

    def __init__(self, function: Callable[..., Any], name: str, policy: Policy) -> None:
        super().__init__(name, inspect.getdoc(function) or "", policy)
        self._function = function
        self._signature = inspect.signature(function).parameters
        self._hints = typing.get_type_hints(function, include_extras=True)
        if missing := [name for name in (*self._signature, "return") if name not in self._hints]:
            raise TypeError(f"The tool {name} needs a type annotation for: {', '.join(missing)}.")
        if not self.description:
            raise TypeError(f"The tool {name} needs a docstring: it is what tells the model when to call it.")
        if policy.callers not in get_args(Callers):
            raise TypeError(f"The tool {name} has callers={policy.callers!r}; use one of {get_args(Callers)}.")
        self._context_names = [name for name in self._signature if self._hints[name] is ToolCall]
        # Threads of its own, so that a tool which hangs starves no other.
        self._threads = ThreadPoolExecutor(_THREADS, name)
        self._free_threads = threading.Semaphore(_THREADS)

    @cached_property
    def parameters(self) -> Json:
        return _tidy(self._arguments.model_json_schema())

    @cached_property
    def returns(self) -> Json:
        if self._returns_object:
            return self._result_schema
        value = dict(self._result_schema)
        definitions = {"$defs": value.pop("$defs")} if "$defs" in value else {}
        return {"type": "object", "properties": {"result": value}, "required": ["result"], **definitions}

    @cached_property
    def strict_parameters(self) -> Json | None:
        # Strict mode sends null for an argument left out, which `lane: str | None = "slow"` would take for None.
        return None if schemas.null_differs_from_absent(self.parameters) else super().strict_parameters

    async def invoke(self, arguments: Json, call: ToolCall) -> Json:
        from pydantic import ValidationError
        from pydantic_core import to_jsonable_python

        try:
            typed = self._arguments.model_validate_json(jsontext.dumps(arguments))
        except ValidationError as error:
            problems = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:5])
            raise ToolError("invalid_arguments", f"Wrong arguments for {self.name}: {problems}.") from None
        keywords = {name.removeprefix("argument_"): value for name, value in typed}
        bound = partial(self._function, **keywords, **dict.fromkeys(self._context_names, call))
        value = await (bound() if inspect.iscoroutinefunction(self._function) else self._in_thread(bound))
        try:
            # The dumps below would make null of NaN, and an empty list of a generator.
            json.dumps(self._result.dump_python(value, warnings=False), allow_nan=False, skipkeys=True, default=_inside)
        except ValueError as error:
            raise ToolError("invalid_result", f"The result of {self.name} is not JSON: {error}.") from None
        # The typed dump keeps to the declared fields, but would also make a number of True: check the value first.
        as_given = self._wrapped(to_jsonable_python(value, by_alias=True))
        if self._check_result(as_given):
            return as_given
        return self._wrapped(self._result.dump_python(value, mode="json", by_alias=True, warnings=False))

    async def _in_thread(self, work: Callable[[], Any]) -> Any:
        """A call never queues for a thread: it could then start after its run was cancelled."""
        if not self._free_threads.acquire(blocking=False):
            raise ToolUnavailable(f"{self.name} is not taking calls: its earlier ones still hang.", may_have_run=False)
        running = self._threads.submit(contextvars.copy_context().run, work)
        running.add_done_callback(lambda _: self._free_threads.release())
        return await asyncio.wrap_future(running)

    def _wrapped(self, value: Any) -> Json:
        result: Json = value if self._returns_object else {"result": value}
        return result

    @cached_property
    def _arguments(self) -> type["BaseModel"]:
        from pydantic import ConfigDict, Field, create_model

        fields: Json = {}
        for name, parameter in self._signature.items():
            hint = self._hints[name]
            if get_origin(hint) is Annotated:
                first, *notes = get_args(hint)
                hint = Annotated[first, *(Field(description=note) if isinstance(note, str) else note for note in notes)]
            if name not in self._context_names:
                # The prefix lets a parameter be called `schema` or `copy`, which BaseModel uses itself.
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[f"argument_{name}"] = (Annotated[hint, Field(alias=name)], default)
        return create_model(self.name, __config__=ConfigDict(extra="forbid"), **fields)

    @cached_property
    def _result(self) -> "TypeAdapter[Any]":
        from pydantic import TypeAdapter

        return TypeAdapter(self._hints["return"])

    @cached_property
    def _result_schema(self) -> Json:
        schema = self._result.json_schema(mode="serialization")
        # A recursive type is a bare reference at the top.
        return _tidy(schema | schemas.resolve(schema.pop("$ref"), schema) if "$ref" in schema else schema)

    @property
    def _returns_object(self) -> bool:
        return self._result_schema.get("type") == "object"


def _inside(value: Any) -> Any:
    if isinstance(value, Iterator):
        raise ValueError("it holds a generator, where a list is needed")
    return list(value) if isinstance(value, set | frozenset) else None


def _tidy(schema: Json) -> Json:
    """Without the titles that pydantic makes up, which only cost tokens."""
    tidy = {key: value for key, value in schema.items() if key != "title"}
    for keyword in ("properties", "$defs"):
        if keyword in tidy:
            tidy[keyword] = {name: _tidy(entry) for name, entry in tidy[keyword].items()}
    return tidy
