"""Reading NAME.agent.md: YAML between two lines of `---`, then the instructions.

The fields that Microsoft's azurefunctions-agents-runtime also has keep its names and forms.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from toolloop import jsontext
from toolloop.jsontext import Json
from toolloop.settings import Programs, Settings

SUFFIX = ".agent.md"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,49}")
_PARTS = re.compile(r"(\s*---)[ \t]*(\n(?:.*?\n)??)---[ \t]*(?:\n(.*))?", re.DOTALL)
_VARIABLE = re.compile(r"(\$?)\$([A-Za-z_]\w*)|(%?)%([A-Za-z_]\w*)%\3", re.ASCII)
# Features of Microsoft's runtime. A file that asks for one loads without it, and is reported.
_UNSUPPORTED = ["builtin_endpoints", "system_tools", "skills", "workflows", "input_schema", "logger"]
_UNSUPPORTED += ["agent_configuration"]

Budget = Annotated[int, Meta(gt=0)]


class Excluding(Struct, forbid_unknown_fields=True):
    exclude: list[str] = []


class Subagent(Struct, forbid_unknown_fields=True):
    agent: str
    when: str = ""


class Trigger(Struct, forbid_unknown_fields=True):
    type: str
    args: Json = {}


class Fields(Struct, forbid_unknown_fields=True, kw_only=True):
    name: str = ""
    description: str = ""
    model: str = ""
    model_options: Json = {}
    tools: bool | list[str] | Excluding = True
    mcp: bool | Excluding = True
    subagents: list[Subagent] = []
    response_schema: Json | None = None
    response_example: Json | str | None = None
    role: str = ""
    programs: Programs | None = None
    time_zone: str = ""
    timeout: Annotated[float, Meta(ge=0)] = 0
    max_rounds: Budget | None = None
    max_tokens: Budget | None = None
    max_program_resumes: Budget | None = None
    max_tool_calls: Budget | None = None
    trigger: Trigger | None = None
    message: str = ""
    callback_url: str = ""
    substitute_variables: bool = True
    # The author's own notes.
    metadata: Json = {}


class BadFile(Exception):
    def __init__(self, line: int, cause: str) -> None:
        self.line, self.cause = line, cause


@dataclass(frozen=True)
class AgentFile:
    name: str
    fields: Fields
    instructions: str
    # The line of each field.
    lines: dict[str, int]
    unsupported: list[str]


def find(settings: Settings) -> list[Path]:
    folder = settings.path(settings.text("TOOLLOOP_AGENTS") or "agents")
    return sorted(folder.glob(f"*{SUFFIX}", case_sensitive=False))


def name_of(path: Path) -> str:
    return path.name[: -len(SUFFIX)]


def read(path: Path, settings: Settings) -> AgentFile:
    """Raises BadFile."""
    if not _NAME.fullmatch(name_of(path)):
        raise BadFile(1, "the file's name must be up to 50 letters, digits, _, . or -, and then .agent.md")
    try:
        parts = _PARTS.fullmatch(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise BadFile(1, f"it cannot be read as UTF-8 text ({type(error).__name__})") from None
    if not parts:
        raise BadFile(1, "it must begin with its fields between two lines of ---")
    (given, lines), instructions = _load("\n" * parts[1].count("\n") + parts[2]), (parts[3] or "").strip()
    if given.get("substitute_variables") is not False:
        given, instructions = _substituted(given, settings), _substituted(instructions, settings)
    for name, value in given.items():
        if '"http_auth"' in jsontext.dumps(value) and name in ("trigger", "builtin_endpoints"):
            raise BadFile(lines[name], "http_auth is not supported; use `role` and the app's sign-in")
    unsupported = [name for name in _UNSUPPORTED if given.pop(name, False) not in (False, {}, [])]
    if unknown := [name for name in given if name not in Fields.__struct_fields__]:
        known = ", ".join(Fields.__struct_fields__)
        raise BadFile(lines[unknown[0]], f"{unknown[0]} is not a field. The fields are: {known}")
    # YAML reads `off` as false.
    given |= {"programs": "off"} if given.get("programs") is False else {}
    if isinstance(tools := given.get("tools"), str) and tools.lower() not in ("true", "false"):
        given["tools"] = tools.replace(",", " ").split()
    try:
        return AgentFile(name_of(path), msgspec.convert(given, Fields, strict=False), instructions, lines, unsupported)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).rstrip("`").partition(" - at `$.")
        raise BadFile(lines.get(re.split(r"\W", place)[0], 1), f"{place}: {cause}") from None


def _load(text: str) -> tuple[Json, dict[str, int]]:
    """The fields that have a value, and the line of each."""
    import yaml

    try:
        top, given = yaml.compose(text, yaml.SafeLoader), yaml.safe_load(text) or {}
    except (yaml.YAMLError, ValueError) as error:
        line = mark.line + 1 if (mark := getattr(error, "problem_mark", None)) else 1
        raise BadFile(line, f"this is not YAML: {getattr(error, 'problem', error)}") from None
    if not isinstance(given, dict):
        raise BadFile(2, "the fields must be lines such as `name: Stock desk`")
    lines: dict[str, int] = {}
    for key, _ in top.value if top else ():
        if lines.setdefault(key.value, key.start_mark.line + 1) != key.start_mark.line + 1:
            raise BadFile(key.start_mark.line + 1, f"{key.value} is given twice")
    try:
        # As JSON, dates are text again.
        fields = msgspec.json.decode(msgspec.json.encode(given))
    except (TypeError, RecursionError):
        raise BadFile(2, "a name such as on, off, yes or no needs quotes, and no value may hold itself") from None
    lines = dict.fromkeys(fields, 2) | lines
    # Left to their defaults, these would give an agent to everyone, or every tool to an agent.
    if empty := [name for name in ("role", "tools", "mcp") if fields.get(name, True) is None]:
        raise BadFile(lines[empty[0]], f"{empty[0]} has no value")
    return {name: value for name, value in fields.items() if value is not None}, lines


def _substituted(node: Any, settings: Settings) -> Any:
    """`$NAME` and `%NAME%` become the setting's value, if it has one. `$$NAME` and `%%NAME%%` are the text itself."""

    def value(found: re.Match[str]) -> str:
        if found[1] or found[3]:
            return f"${found[2]}" if found[1] else f"%{found[4]}%"
        return settings.text(found[2] or found[4]) or found[0]

    if isinstance(node, dict):
        return {name: _substituted(child, settings) for name, child in node.items()}
    if isinstance(node, list):
        return [_substituted(child, settings) for child in node]
    return _VARIABLE.sub(value, node) if isinstance(node, str) else node
