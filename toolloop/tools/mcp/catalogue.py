"""From what a server lists to what is stored of it: the allowed tools whose definitions can be used."""

import re

from toolloop import jsontext, limits, redaction, schemas
from toolloop.journal.entries import Catalogue, ServerTool
from toolloop.jsontext import Json
from toolloop.tools import fixed
from toolloop.tools.mcp import config
from toolloop.tools.mcp.config import Rules

MOST_TOOLS = 1000
# The longest that Chat Completions on Azure accepts.
_DESCRIPTION_CHARS, _NAME_CHARS = 1024, 64


def build(server: str, rules: Rules, revision: str, listed: list[Json]) -> tuple[Catalogue, list[str]]:
    """Blocks. Also gives one sentence for each problem."""
    allowed = {tool["name"]: tool for tool in listed if config.matches(tool["name"], rules.tools)}
    problems = [
        f'"{pattern}" in `{field}` matches no {"" if field == "tools" else "allowed "}tool of the server {server}.'
        for field in ("tools", "read_only", "no_approval")
        for pattern in getattr(rules, field)
        if not any(config.matches(name, (pattern,)) for name in allowed)
    ]
    if len(allowed) > MOST_TOOLS:
        problems.append(f"Only the first {MOST_TOOLS} tools of the server {server} are offered; narrow its `tools`.")
    tools: dict[str, ServerTool] = {}
    for name in sorted(allowed)[:MOST_TOOLS]:
        try:
            tool = _usable(jsontext.loads(redaction.json_without_secrets(jsontext.dumps(allowed[name]))))
            tools[_alias(server, name, tools)] = tool
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
            problems.append(f"The tool {jsontext.clip(name, 80)} of the server {server} is left out: {error}.")
    problems += [
        f'"{name}" in `fixed` is no argument of an allowed tool of the server {server}.'
        for name in rules.fixed
        if all(fixed.without(tool.parameters, {name: None}) == tool.parameters for tool in tools.values())
    ]
    return Catalogue(revision=revision, tools=tools), problems


def _usable(listed: Json) -> ServerTool:
    schemas.portable(parameters := schemas.check_given(listed["inputSchema"]))
    if returns := listed.get("outputSchema"):
        if len(jsontext.dumps(returns)) > limits.SCHEMA_BYTES:
            raise ValueError(f"its result's schema is over the limit of {limits.SCHEMA_BYTES // limits.KB} KB")
        schemas.checker(returns)
        schemas.portable(returns)
    description = jsontext.clip(listed.get("description") or listed.get("title") or listed["name"], _DESCRIPTION_CHARS)
    return ServerTool(name=listed["name"], description=description, parameters=parameters, returns=returns or None)


def _alias(server: str, name: str, taken: dict[str, ServerTool]) -> str:
    """A name that does for a model and for a Python program. MCP's may be longer, and have dots."""
    wanted = config.prefix(server) + re.sub(r"[^A-Za-z0-9_]", "_", name)
    alias, number = wanted[:_NAME_CHARS], 1
    while alias in taken:
        number += 1
        alias = f"{wanted[: _NAME_CHARS - len(str(number)) - 1]}_{number}"
    return alias
