"""The app's agents. A file that is wrong is set aside and reported with its line; the others still load."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from toolloop import clock, jsontext, redaction, schemas, web
from toolloop.agents import files
from toolloop.agents.agent import BUDGETS, DEFAULT, Agent, slug
from toolloop.agents.files import AgentFile, BadFile, Excluding
from toolloop.agents.mcp_choice import McpChoice, could_match, matches
from toolloop.contracts import DELEGATE
from toolloop.errors import SettingsError
from toolloop.jsontext import Json
from toolloop.model import target
from toolloop.settings import Settings

_TIMER = "timer_trigger"
_SCHEDULED_MESSAGE = "This is a scheduled run. Do what your instructions say."
_JSON_TYPES = {str: "string", bool: "boolean", int: "number", float: "number"}


class Roster:
    """Building it reads files, so do that off the event loop."""

    def __init__(
        self, settings: Settings, tools: Collection[str], models: Collection[str], servers: Collection[str] = ()
    ) -> None:
        self._servers = servers
        self._tools, self._models, self._base = tools, models, Agent.from_settings(settings)
        self.agents = {DEFAULT: self._base}
        self.problems: list[str] = []
        # Why each agent that has a file cannot be used.
        self._broken: dict[str, str] = {}
        if (folder := settings.text("TOOLLOOP_AGENTS")) and not settings.path(folder).is_dir():
            raise SettingsError(f"TOOLLOOP_AGENTS names {folder}, which is not a folder.")
        paths = files.find(settings)
        # Sub-agents are named as in Microsoft's runtime, where `-` and `_` are the same.
        self._by_slug = {_key(name): name for name in (*map(files.name_of, reversed(paths)), DEFAULT)}
        first = {_key(files.name_of(path)): path for path in reversed(paths)}
        for path in paths:
            name = self._by_slug[key := _key(files.name_of(path))]
            if path != first[key]:
                self._report(path, 1, f"its name is too like that of {first[key].name}. The file is left out")
                continue
            try:
                self.agents[name] = self._build(name, files.read(path, settings), path)
            except BadFile as bad:
                # A broken default.agent.md must not leave the default agent without its limits.
                self.agents.pop(name, None)
                self._broken[name] = self._report(path, bad.line, f"{bad.cause}. The agent is left out")

    def find(self, name: str) -> Agent | None:
        """Raises SettingsError for an agent whose file is wrong."""
        name = self._by_slug.get(_key(name), name)
        if name in self._broken:
            raise SettingsError(self._broken[name])
        return self.agents.get(name)

    def _build(self, name: str, file: AgentFile, path: Path) -> Agent:
        fields, base = file.fields, self._base
        if fields.model and fields.model not in self._models:
            known = ", ".join(self._models)
            raise BadFile(file.lines["model"], f"model {fields.model!r} is not in {target.LIST}. Use one of: {known}")
        if fields.callback_url and not web.is_http(fields.callback_url):
            raise BadFile(file.lines["callback_url"], "callback_url is not a URL, or names a setting that is empty")
        with _blaming(file, "model_options"):
            target.checked_options(fields.model_options, "it")
        with _blaming(file, "time_zone"):
            time_zone = clock.check_zone(fields.time_zone) if fields.time_zone else base.time_zone
        with _blaming(file, "trigger"):
            _schedule(file)
        for line, notice in self._notices(file):
            self._report(path, line, notice)
        subagents = self._subagents(file)
        return replace(
            base,
            name=name,
            file=path.name,
            title=redaction.without_secrets(fields.name) or name,
            description=redaction.without_secrets(fields.description),
            instructions=redaction.without_secrets(file.instructions) or base.instructions,
            programs=fields.programs or base.programs,
            time_zone=time_zone,
            budgets={budget: getattr(fields, budget) or base.budgets[budget] for budget in BUDGETS},
            timeout=fields.timeout,
            model=fields.model or base.model,
            model_options=fields.model_options,
            tools=frozenset([*self._chosen(fields.tools), *(DELEGATE + slug(other) for other in subagents)]),
            mcp=self._mcp_choice(fields.tools, fields.mcp),
            subagents=subagents,
            output_schema=_output_schema(file),
            role=fields.role,
            message=redaction.without_secrets(fields.message) or _SCHEDULED_MESSAGE,
            callback_url=fields.callback_url,
        )

    def _chosen(self, choice: bool | list[str] | Excluding) -> set[str]:
        if isinstance(choice, Excluding):
            return set(self._tools) - self._chosen(choice.exclude)
        patterns = ["*"] * choice if isinstance(choice, bool) else choice
        return {name for name in self._tools if matches(name, tuple(patterns))}

    def _mcp_choice(self, tools: bool | list[str] | Excluding, mcp: bool | Excluding) -> McpChoice:
        if not tools or not mcp:
            return McpChoice(patterns=())
        left_out = tuple(mcp.exclude) if isinstance(mcp, Excluding) else ()
        return McpChoice(
            patterns=tuple(tools) if isinstance(tools, list) else ("*",),
            excluded=tuple(tools.exclude) if isinstance(tools, Excluding) else (),
            excluded_servers=frozenset(server for server in self._servers if matches(server, left_out)),
        )

    def _subagents(self, file: AgentFile) -> dict[str, str]:
        for entry in file.fields.subagents:
            if _key(entry.agent) not in self._by_slug:
                raise BadFile(file.lines["subagents"], f"there is no {entry.agent}{files.SUFFIX}")
            if (tool := DELEGATE + slug(self._by_slug[_key(entry.agent)])) in self._tools:
                raise BadFile(file.lines["subagents"], f"the app has a tool of its own called {tool}")
        return {
            self._by_slug[_key(entry.agent)]: redaction.without_secrets(entry.when) for entry in file.fields.subagents
        }

    def _notices(self, file: AgentFile) -> Iterator[tuple[int, str]]:
        """What a file asks for and does not get."""
        fields, lines = file.fields, file.lines
        yield from ((lines[name], f"{name} is not supported, and has no effect") for name in file.unsupported)
        if (trigger := fields.trigger) and trigger.type != _TIMER:
            yield lines["trigger"], f"{trigger.type} is not supported; ask this agent with POST /api/runs"
        elif trigger:
            for name in sorted(trigger.args.keys() - {"schedule"}):
                yield lines["trigger"], f"the trigger's {name} is not supported, and has no effect"
        else:
            yield from (
                (lines[name], f"{name} needs a trigger") for name in ("message", "callback_url") if name in lines
            )
        patterns = fields.tools.exclude if isinstance(fields.tools, Excluding) else fields.tools
        for pattern in patterns if isinstance(patterns, list) else ():
            if not self._chosen([pattern]) and not any(could_match(pattern, server) for server in self._servers):
                yield lines["tools"], f"no tool matches {pattern!r}"
        for name in fields.mcp.exclude if isinstance(fields.mcp, Excluding) else ():
            if not any(matches(server, (name,)) for server in self._servers):
                yield lines["mcp"], f"there is no MCP server {name!r}"

    def _report(self, path: Path, line: int, cause: str) -> str:
        self.problems.append(problem := jsontext.clip(redaction.redact(f"{path.name}, line {line}: {cause}."), 600))
        logging.getLogger("toolloop").warning("%s", problem)
        return problem


def schedules(settings: Settings) -> dict[str, str]:
    """The schedule of each agent that has one. This runs as the app starts, so it parses no more than it must."""
    found: dict[str, tuple[str, str]] = {}
    for path in files.find(settings):
        # The roster reports what is wrong.
        with suppress(BadFile, ValueError, OSError):
            if _TIMER.encode() in path.read_bytes() and (schedule := _schedule(file := files.read(path, settings))):
                found.setdefault(_key(file.name), (file.name, schedule))
    return dict(found.values())


def _key(name: str) -> str:
    return slug(name).lower()


def _schedule(file: AgentFile) -> str:
    if not (trigger := file.fields.trigger) or trigger.type != _TIMER:
        return ""
    fields = str(trigger.args.get("schedule", "")).split()
    schedule = " ".join(["0"] * (len(fields) == 5) + fields)
    clock.due_times(schedule, datetime.now(UTC))
    return schedule


def _output_schema(file: AgentFile) -> Json | None:
    schema, example = file.fields.response_schema, file.fields.response_example
    with _blaming(file, "response_schema" if schema else "response_example"):
        if example and not schema:
            schema = _schema_of(jsontext.loads(example) if isinstance(example, str) else example)
        return schema and schemas.check_given(schema)


def _schema_of(example: Any) -> Json:
    if isinstance(example, dict):
        properties = {name: _schema_of(value) for name, value in example.items()}
        return {"type": "object", "properties": properties, "required": list(properties)}
    if isinstance(example, list):
        return {"type": "array", "items": _schema_of(example[0] if example else "")}
    return {"type": _JSON_TYPES.get(type(example), ["string", "null"])}


@contextmanager
def _blaming(file: AgentFile, field: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, SettingsError) as error:
        cause = error.message if isinstance(error, SettingsError) else str(error)
        raise BadFile(file.lines[field], f"{field}: {cause.rstrip('.')}") from None
