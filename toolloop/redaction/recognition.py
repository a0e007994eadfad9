"""Which parts of a setting are secrets, and which only may be."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from toolloop.redaction.index import SHORTEST

# A value in ODBC's braces, or in the quotes of ADO.NET or libpq.
ENCLOSED = r"""\{(?:[^}]|\}\})*+\}|"(?:[^"\\]|""|\\.)*+"|'(?:[^'\\]|''|\\.)*+'"""

# These two match a name in lower case with an underscore between its words.
_SAYS_SECRET = re.compile(
    r"(?:password|passwd|passphrase|pwd|secret|(?<!page_)(?<!next_)(?<!skip_)(?<!continuation_)token"
    r"|(?:api|access|secret|private|subscription|functions)_?keys?|(?:db|smtp|ftp|user)_pass|^authorization|^sig)"
    r"(?:_(?:\d+|prod|production|dev|test|staging|primary|secondary|old|new|value))?$"
)
_HINTS_AT_SECRET = re.compile(
    r"(?!.*_(?:id|url|uri|endpoint|name|path|file|setting|version)$)"
    r".*(?:key|secret|token|pass|pwd|sig|auth|credential|header|cookie|code$|(?:^|_)(?:pat|sas)$)"
)
_PLACEHOLDER = re.compile(r"true|false|none|null|empty|unused|(?:en|dis)abled|required|optional|\$\{?[A-Z_]+\}?", re.I)
_GUID = re.compile(r"\w{8}(?:-[0-9a-fA-F]{4}){3}-\w{12}")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")

_HEADER = re.compile(r"([\w-]+):(?!//)\s*(.+)")
_SCHEME = re.compile(r"^(?:Bearer|Basic|Token|Api-?Key)\s+", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"(?<![\w.-])([\w.-]+)\s*=[ \t]*")
# ADO.NET has no backslash escapes, so its quoted value may end in a backslash.
_ENCLOSED_VALUES = (re.compile(ENCLOSED), re.compile(r"""(["'])(?:(?!\1).|\1\1)*+\1"""))
_QUERY_VALUE = re.compile(r"(?:[^&;\s]|[&;](?![\w.-]+=|$))*")
# The user, and all up to the last @ before the URL's query or the next URL.
_URL_USER = re.compile(r"(\w+)://([^/:\s\[]*)(?::((?:(?!://|\?[\w.-]+=)\S)+))?@")


class Candidate(NamedTuple):
    text: str
    sure: bool


def candidates(name: str, value: object) -> Iterator[Candidate]:
    """What may be secret in a setting, or in a member of a setting that holds JSON."""
    if isinstance(value, dict):
        for member, content in value.items():
            yield from candidates(member, content)
    elif isinstance(value, list):
        for item in value:
            yield from candidates(name, item)
    elif type(value) in (str, int):
        text = str(value).strip()
        yield from _judged(name, text)
        if text.startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                yield from candidates(name, json.loads(text, strict=False))
                return
        if header := _HEADER.fullmatch(text):
            # INVENTORY_AUTH_HEADER holds a credential whatever its header is called.
            is_credential = name.upper().endswith("AUTH_HEADER")
            yield from _judged("authorization" if is_credential else header[1], header[2])
        yield from _in_assignments(text)
        yield from _in_urls(text)


def _judged(name: str, value: str) -> Iterator[Candidate]:
    words = "_".join(_WORD.findall(name)).lower()
    value = _SCHEME.sub("", value)
    if not value or _PLACEHOLDER.fullmatch(value):
        return
    if _SAYS_SECRET.search(words):
        yield Candidate(value, sure=True)
        # A list of keys, or a key after a scheme of the service's own.
        if words.endswith(("keys", "authorization")):
            yield from (Candidate(part.strip(), sure=True) for part in value.split()[-1].split(","))
            yield from (Candidate(part.strip(), sure=True) for part in value.split(","))
    elif _HINTS_AT_SECRET.match(words) and not re.fullmatch(r"[A-Za-z_ ]{1,24}|\d{1,11}", value):
        yield Candidate(value, sure=_is_random(unquote(value)))


def _is_random(value: str) -> bool:
    """Names and codes are made of words, or of short groups. A generated key is long, and neither."""
    if not re.fullmatch(r"[\w.~+/=-]{24,}", value, re.ASCII) or _GUID.search(value):
        return False
    if re.search(r"[0-9a-fA-F]{32}", value):
        return True
    words = _WORD.findall(value)
    characters = sum(map(len, words))
    long_enough = len(value) >= 32 or value not in (value.lower(), value.upper())
    return long_enough and 0.75 * len(value) < characters < 3.5 * len(words)


def _in_assignments(text: str) -> Iterator[Candidate]:
    """The `name=value` parts of connection strings and of URLs' queries."""
    for assignment in _ASSIGNMENT.finditer(text):
        before, rest = text[: assignment.start()], text[assignment.end() :]
        in_query = before.endswith(("?", "&"))
        name = "secret" if assignment[1].lower() == "accountkey" and not in_query else assignment[1]
        for written, value in _readings(rest, in_query, after_space=bool(re.search(r"[^;\s]\s+$", before))):
            for candidate in _judged(name, value):
                yield candidate
                # Beside its name, even a short password is unmistakable.
                if candidate.sure and len(value) < SHORTEST:
                    yield Candidate(assignment[0] + written, sure=True)


def _readings(rest: str, in_query: bool, after_space: bool) -> Iterator[tuple[str, str]]:
    """The value that `rest` starts with, as written and as meant, in each syntax that the setting may have."""
    if enclosed := {found[0] for pattern in _ENCLOSED_VALUES if (found := pattern.match(rest))}:
        for written in enclosed:
            inner, closer = written[1:-1], written[-1]
            for value in {inner, inner.replace(closer * 2, closer), re.sub(r"\\(.)", r"\1", inner)}:
                yield written, value
    elif in_query and (found := _QUERY_VALUE.match(rest)):
        yield from ((value, value) for value in {found[0], found[0].partition("#")[0]})
    else:
        # ADO.NET and ODBC end a value at a semicolon, Redis at a comma, libpq at a space and a SAS at an ampersand.
        whole = re.split(r"[;\r\n]", rest)[0].strip()
        values = {whole, re.split(r"(?:,|\s+|&)[\w.-]+\s*=", whole)[0]}
        values.update(rest.split()[:1] if after_space else ())
        yield from ((value, value) for value in values)


def _in_urls(text: str) -> Iterator[Candidate]:
    for scheme, user, password in _URL_USER.findall(text):
        yield from _judged("key", user)
        # In https://host:8443/users/a@example.com, that is a port and a path.
        if password and not (scheme.lower().startswith("http") and re.match(r"\d+[/?]", password)):
            yield Candidate(password, sure=True)
            if len(password) < SHORTEST:
                yield Candidate(f"{user}:{password}@", sure=True)
