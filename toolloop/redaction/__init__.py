"""Keeps the app's secrets out of text that is stored, logged or shown.

Results lose only what surely is a secret. Errors and logs also lose what may be one.
"""

import json
import logging
import os
import re
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from toolloop import jsontext
from toolloop.redaction import recognition
from toolloop.redaction.index import SHORTEST, SecretIndex, as_bytes

MASK = "[redacted]"

_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
# Matches JSON text up to the first string that the searched range does not close.
_WHOLE_STRINGS = re.compile(rb'(?:[^"]++|%s)*+' % _JSON_STRING.pattern)
_LOOKS_SECRET = re.compile(
    rf"""(?P<password>(?:password|pwd)(?:[ ]*+=[ ]*+|["']:[ ]*+(?=["'])))
             (?:{recognition.ENCLOSED}|[^;\r\n=]++(?=;)|[^;\s]+)
       | (?P<key>(?:key|secret|token|signature|sig|[?&]code)=|\bBearer\s+)[\w.~+/%=-]{{{SHORTEST},}}
       | (?P<user>://[^/:\s\[]*:)(?!\d+[/?])[^\s"']{{1,256}}(?=@)""",
    re.IGNORECASE | re.VERBOSE,
)

# `cache` can run `_read_settings` on two threads at once, so the index that they fill is made outside it.
_index = SecretIndex()
_hidden: ContextVar[object] = ContextVar("hidden", default=None)


def remember(secret: str) -> None:
    """Mask a secret that no setting's name gives away, such as an access token."""
    _secrets().add(secret)


def json_without_secrets(text: str) -> str:
    """Mask the app's own secrets within JSON's strings, and leave its numbers and its shape alone."""
    data = as_bytes(text)
    pieces: list[bytes] = []
    position = 0
    for start, _ in _secrets().find(data):
        if start < position or not (before := _WHOLE_STRINGS.match(data, position, start)):
            continue
        pieces.append(before[0])
        position = before.end()
        if string := _JSON_STRING.match(data, position):
            pieces.append(as_bytes(json.dumps(without_secrets(json.loads(string[0])), ensure_ascii=False)))
            position = string.end()
    return b"".join([*pieces, data[position:]]).decode(errors="surrogatepass") if pieces else text


def without_secrets(text: str) -> str:
    """Mask the app's own secrets and nothing else."""
    return _masked(text, _secrets())


def redact(message: str) -> str:
    """Mask the app's secrets, and whatever else looks like one, in an error message."""
    guesses, short_passwords = _read_settings()
    hidden, of_this_call = set(jsontext.leaves(_hidden.get())), SecretIndex()
    for text in hidden:
        of_this_call.add(text)
    message = _masked(message, _index, guesses, of_this_call)
    for password in (*short_passwords, *_where_short(hidden)):
        message = password.sub(MASK, message)
    return _LOOKS_SECRET.sub(rf"\g<password>\g<key>\g<user>{MASK}", message)


@contextmanager
def hiding(values: object) -> Iterator[None]:
    """Within the block, errors and logs also lose the texts and numbers in this JSON value."""
    token = _hidden.set(values)
    try:
        yield
    finally:
        _hidden.reset(token)


def log_exception(what: str, error: BaseException) -> None:
    """Log a whole traceback as text: `exc_info` would hand the exporter the unmasked exception."""
    logging.getLogger("toolloop").error("%s\n%s", what, redact("".join(traceback.format_exception(error))))


def _masked(text: str, *indexes: SecretIndex) -> str:
    data = as_bytes(text)
    kept: list[bytes] = []
    position = 0
    for start, end in sorted(span for index in indexes for span in index.find(data)):
        # Secrets that overlap share one mask.
        if start >= position:
            kept.append(data[position:start])
        position = max(position, end)
    return MASK.encode().join([*kept, data[position:]]).decode(errors="surrogatepass") if kept else text


@cache
def _read_settings() -> tuple[SecretIndex, list[re.Pattern[str]]]:
    """Index the settings' secrets, on first use. Returns what only errors lose: guesses, and short passwords."""
    guesses, short_passwords = SecretIndex(), []
    # PWD is the shell's working directory.
    settings = [(name, value) for name, value in os.environ.items() if name not in ("PWD", "OLDPWD")]
    for text, sure in dict.fromkeys(found for setting in settings for found in recognition.candidates(*setting)):
        (_index if sure else guesses).add(text)
        short_passwords += _where_short([text] * sure)
    return guesses, short_passwords


def _secrets() -> SecretIndex:
    _read_settings()
    return _index


def _where_short(secrets: Iterable[str]) -> list[re.Pattern[str]]:
    """A short secret may as well be a word or a number of the data, so it is masked only where it stands alone."""
    short = [secret for secret in secrets if 4 <= len(as_bytes(secret)) < SHORTEST]
    return [re.compile(rf"(?<!\w){re.escape(secret)}(?!\w)") for secret in short]
