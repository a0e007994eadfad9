"""Names that a program can use as Python functions and keyword arguments."""

import keyword
import re
import unicodedata
from collections.abc import Container

_LONGEST = 64


def tool_name(prefix: str, operation_id: str, route: str) -> str:
    """The name that an operation wants, for `unique` to settle."""
    words = operation_id if re.search("[A-Za-z]", operation_id) else route.lower()
    name = "_".join(re.findall("[A-Za-z0-9_]+", f"{prefix.rstrip('_')} {words}")).lstrip("_")
    return name if name[0].isalpha() else f"op_{name}"


def argument_name(text: str, taken: Container[str]) -> str:
    # Python reads identifiers in this normal form.
    letters = (letter if f"a{letter}".isidentifier() else " " for letter in unicodedata.normalize("NFKC", text))
    name = "_".join("".join(letters).split())
    return unique(name if name.isidentifier() else f"arg_{name}", taken)


def folded(text: str) -> str:
    """One spelling for names that a server may read as the same: `$Filter` and `filter`, `X-User` and `x_user`."""
    return argument_name(text, ()).upper().casefold()


def is_among(text: str, closed: Container[str]) -> bool:
    """Whether a name, or one that it is an element of as in `app[0]`, is among these folded ones."""
    return any(folded(text[: end.start()]) in closed for end in re.finditer(r"\[|\Z", text[: 4 * _LONGEST]))


def unique(wanted: str, taken: Container[str]) -> str:
    name, number = f"{wanted}_" if keyword.iskeyword(wanted) else wanted[:_LONGEST], 1
    while name in taken:
        number += 1
        name = f"{wanted[: _LONGEST - len(str(number)) - 1]}_{number}"
    return name
