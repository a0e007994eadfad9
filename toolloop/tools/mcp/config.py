"""Reading mcp.json. An entry that is wrong is set aside and reported; the others still load."""

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct, structs

from toolloop import jsontext, redaction, web
from toolloop.contracts import DELEGATE
from toolloop.jsontext import Json
from toolloop.settings import Settings
from toolloop.tools.base import Policy

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,29}")
_VARIABLE = re.compile(r"\$(?:\$|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", re.ASCII)
_HEADER = re.compile(r"[A-Za-z0-9_.-]+:[ -~]*")


class Auth(Struct, frozen=True, forbid_unknown_fields=True):
    scope: Annotated[str, Meta(min_length=1)]
    client_id: str = ""


class Rules(Struct, frozen=True, forbid_unknown_fields=True):
    """One server's entry. Its patterns are for the names that the server gives its tools."""

    url: str
    tools: Annotated[tuple[str, ...], Meta(min_length=1)]
    type: Literal["http", "streamable-http"] = "http"
    headers: dict[str, str] = {}
    auth: Auth | None = None
    read_only: tuple[str, ...] = ()
    no_approval: tuple[str, ...] = ()
    role: str = ""
    approver_role: str = ""
    timeout: Annotated[float, Meta(gt=0)] = Policy.timeout
    fixed: Json = {}

    def policy(self, tool: str) -> Policy:
        """What a server says of its own tools counts for nothing here."""
        writes = not matches(tool, self.read_only)
        return Policy(
            timeout=self.timeout,
            side_effects=writes,
            approval=writes and not matches(tool, self.no_approval),
            role=self.role,
            approver_role=self.approver_role,
        )


def matches(tool: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(tool, pattern) for pattern in patterns)


def prefix(server: str) -> str:
    return f"{server.replace('-', '_')}_"


def read(path: Path, settings: Settings) -> tuple[dict[str, Rules], list[str]]:
    """Each server's rules by its name, and one sentence for each problem."""
    try:
        document = jsontext.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        return {}, [f"{path.name} cannot be read ({type(error).__name__}); check TOOLLOOP_MCP."]
    except ValueError as error:
        return {}, [f"{path.name} is not JSON: {error}."]
    if not isinstance(document, dict) or not isinstance(document.get("servers"), dict):
        return {}, [f'{path.name} must have the form {{"servers": {{NAME: {{"url": …, "tools": […]}}}}}}.']
    servers: dict[str, Rules] = {}
    problems: list[str] = []
    for name, entry in document["servers"].items():
        try:
            if not _NAME.fullmatch(name):
                raise ValueError("its name must be a letter, then up to 29 letters, digits, _ or -")
            if prefix(name).startswith(DELEGATE) or prefix(name).lower() in (prefix(n).lower() for n in servers):
                raise ValueError("its name is taken")
            servers[name] = _checked(_filled(msgspec.convert(entry, Rules), settings))
        except (ValueError, msgspec.ValidationError) as error:
            problems.append(f"The server {name} in {path.name} is left out: {error}.")
    return servers, problems


def _filled(rules: Rules, settings: Settings) -> Rules:
    def fill(text: str, *, secret: bool = False) -> str:
        def value(found: re.Match[str]) -> str:
            if not (name := found[1] or found[2]):
                return "$"
            if not (setting := settings.text(name)):
                raise ValueError(f"the setting {name} is empty")
            if secret:
                redaction.remember(setting)
            return setting

        return _VARIABLE.sub(value, text).strip()

    address, mark, query = rules.url.partition("?")
    return structs.replace(
        rules,
        url=fill(address) + mark + fill(query, secret=True),
        headers={name.lower(): fill(text, secret=True) for name, text in rules.headers.items()},
        auth=rules.auth and Auth(fill(rules.auth.scope), fill(rules.auth.client_id)),
    )


def _checked(rules: Rules) -> Rules:
    parts = urlsplit(rules.url)
    if not web.is_http(rules.url) or not parts.hostname or "@" in parts.netloc or parts.port == 0:
        raise ValueError("`url` must be an http or https URL with no user name in it")
    if (rules.headers or rules.auth or parts.query) and parts.scheme == "http" and not web.is_loopback(parts.hostname):
        raise ValueError("a key or token would go over plain http, so give it an https `url`")
    if rules.auth and "authorization" in rules.headers:
        raise ValueError("`auth` and `headers` both want the Authorization header")
    for name, text in rules.headers.items():
        if not _HEADER.fullmatch(f"{name}:{text}"):
            raise ValueError(f"the header {name!r} must be one line of ASCII")
    return rules
