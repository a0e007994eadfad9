"""Operations in OpenAPI files as tools. docs/openapi-tools.md describes the setting and the rules."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from toolloop import jsontext, redaction
from toolloop.settings import Settings
from toolloop.tools.base import Tool
from toolloop.tools.openapi import names
from toolloop.tools.openapi.access import Api
from toolloop.tools.openapi.dialect import Dialect
from toolloop.tools.openapi.document import Document, Operation, Unsupported
from toolloop.tools.openapi.oauth import Tokens
from toolloop.tools.openapi.tool import OperationTool

_SETTING = "TOOLLOOP_OPENAPI"


def load(settings: Settings) -> tuple[list[Tool], list[str]]:
    """The tools that the setting names, and one sentence for each problem. A problem stops nothing else."""
    try:
        entries = jsontext.loads(settings.text(_SETTING) or "[]")
    except ValueError as error:
        return [], [f"{_SETTING} is not JSON: {error}."]
    tools: dict[str, Tool] = {}
    problems: list[str] = []
    tokens, file_tools = Tokens(settings), []
    for number, entry in enumerate(entries if isinstance(entries, list) else [entries], 1):
        with _reporting(f"Entry {number} of {_SETTING}", problems):
            api = msgspec.convert(entry, Api)
            with _reporting(api.file, problems):
                for tool in _load_api(api, settings, tokens, problems):
                    if tool.moves_files:
                        file_tools.append(tool)
                    else:
                        _add(tool, tools)
    # Earlier versions left these out, so in a clash they must not take the name of a tool that is in use.
    for tool in file_tools:
        _add(tool, tools)
    return list(tools.values()), problems


def _add(tool: Tool, tools: dict[str, Tool]) -> None:
    tool.name = names.unique(tool.name, tools)
    tools[tool.name] = tool


def _load_api(api: Api, settings: Settings, tokens: Tokens, problems: list[str]) -> list[OperationTool]:
    redaction.remember(secret := settings.text(api.key_setting))
    if api.oauth:
        redaction.remember(settings.text(api.oauth.client_secret_setting))
    document = Document(settings.path(api.file))
    operations: list[Operation] = []
    for path in document.root.get("paths") or ():
        if not path.startswith("x-"):
            with _reporting(f"The path {path} in {api.file}", problems):
                operations += document.operations(path)
    allowed = [operation for operation in operations if operation.matches(*api.operations)]
    posts = [operation for operation in allowed if operation.method == "POST"]
    for field, patterns, among, kind in (
        ("operations", api.operations, operations, "operation"),
        ("no_approval", api.no_approval, allowed, "allowed operation"),
        ("read_only", api.read_only, posts, "allowed POST operation"),
    ):
        unmatched = [pattern for pattern in patterns if not any(operation.matches(pattern) for operation in among)]
        problems += [f'"{pattern}" in `{field}` matches no {kind} in {api.file}.' for pattern in unmatched]
    dialects = Dialect(document, for_replies=False), Dialect(document, for_replies=True)
    tools: list[OperationTool] = []
    for operation in allowed:
        with _reporting(f"{operation.id or operation.route} in {api.file}", problems):
            name = names.tool_name(api.prefix, operation.id, operation.route)
            tools.append(OperationTool(name, api, secret, operation, dialects, tokens))
    used = {name for tool in tools for name in tool.fixed_names}
    # With a misspelt name, the model would choose the argument that was meant, such as whose data to read.
    if unused := [name for name in api.fixed if names.folded(name) not in used]:
        problems.append(f'{api.file} is left out: "{unused[0]}" in `fixed` is an argument of no offered operation.')
        return []
    return tools


@contextmanager
def _reporting(subject: str, problems: list[str]) -> Iterator[None]:
    try:
        yield
    except (Unsupported, msgspec.ValidationError) as reason:
        problems.append(f"{subject} is left out: {reason}.")
    # Files are not checked against the OpenAPI schema, which many working ones break, so any field may have any type.
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        problems.append(f"{subject} is left out: its definition is malformed ({type(error).__name__}: {error}).")
