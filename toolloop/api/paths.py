"""Which conversation ID a path stands for.

The Functions host decodes a route's value except for %2F, so `a%2Fb` and `a%252Fb` both arrive as `a%2Fb`.
"""

import re
from itertools import product
from urllib.parse import unquote, urlsplit

_ENCODED_SLASH = re.compile("(%2[Ff])")
# Each encoded slash doubles the readings, and each reading costs a look-up.
_MOST_ENCODED_SLASHES = 8


def route_value(raw: str) -> str:
    """What the Functions host makes of this part of a URL."""
    return "".join(part if place % 2 else unquote(part) for place, part in enumerate(_ENCODED_SLASH.split(raw)))


def conversation_ids(value: str, url: str) -> list[str]:
    """Every ID that the route's value may stand for, first the one in which %2F is a slash. Empty if too many."""
    raw = re.split("/conversations/", urlsplit(url).path, maxsplit=1, flags=re.IGNORECASE)[-1]
    # A host may rebuild the URL from the decoded path. Only one that decodes to the value is the caller's own.
    if "%252f" in raw.lower() and route_value(raw) == value:
        return [unquote(raw)]
    parts = _ENCODED_SLASH.split(value)
    if len(parts) // 2 > _MOST_ENCODED_SLASHES:
        return []
    choices = [("/", part) if place % 2 else (part,) for place, part in enumerate(parts)]
    return ["".join(reading) for reading in product(*choices)]
