"""Keeps the values that `fixed` takes from a run out of the links and errors that an API echoes them in."""

import json
import re
from typing import Any

from toolloop import redaction

_LINK = re.compile(r"<?(https?://|/|\?)", re.IGNORECASE)
# A field of such a name may hold a relative link.
_LINK_FIELD = re.compile(r"(link|ur[il]|href|location|next|odata\.(context|id|metadata))$", re.IGNORECASE)
_ORIGIN = re.compile(r"(<?https?://[^/?]*)?", re.IGNORECASE)
# As for the app's secrets: a shorter value may as well be a part of another word or number.
_UNMISTAKABLE_CHARS = 8


class Hidden:
    def __init__(self, texts: list[str]) -> None:
        self.texts = texts
        longest_first = sorted(texts, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_echoed, longest_first)), re.IGNORECASE) if longest_first else None

    def in_text(self, text: str) -> str:
        return self._pattern.sub(redaction.MASK, text) if self._pattern else text

    def in_links(self, value: Any, field: str = "") -> Any:
        """The JSON value with its links masked. Other data is the API's answer, and stays as it is."""
        if not self._pattern:
            return value
        if isinstance(value, dict):
            return {name: self.in_links(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self.in_links(item, field) for item in value]
        if not isinstance(value, str) or not (_LINK.match(value) or _LINK_FIELD.search(field)):
            return value
        start = origin.end() if (origin := _ORIGIN.match(value)) else 0
        return value[:start] + self.in_text(value[start:])


def _echoed(text: str) -> str:
    """A pattern for `text` as it is, percent-encoded once or twice, or escaped as in JSON or a form."""

    def spellings(character: str) -> str:
        encoded = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode(errors="replace"))
        written = {character, json.dumps(character)[1:-1], {" ": "+", "/": r"\/"}.get(character, character)}
        return f"(?:{'|'.join([encoded, rf'\\u{ord(character):04x}', *map(re.escape, sorted(written))])})"

    pattern = "".join(map(spellings, text))
    if len(text) >= _UNMISTAKABLE_CHARS:
        return pattern
    return rf"(?:(?<![a-z0-9%])|(?<=%[0-9a-f]{{2}})|(?<=%25[0-9a-f]{{2}})|(?<=\\u[0-9a-f]{{4}})){pattern}(?![a-z0-9])"
