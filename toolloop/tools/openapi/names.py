"""Names that a program can use as Python functions and keyword arguments."""

import keyword
import re
import unicodedata
from collections.abc import Container

_LONGEST = 64


def tool_name(prefix: str, operation_id: str, route: str, taken: Container[str]) -> str:
    words = operation_id if re.search("[A-Za-z]", operation_id) else route.lower()
    name = "_".join(re.findall("[A-Za-z0-9_]+", f"{prefix.rstrip('_')} {words}")).lstrip("_")
    return unique(name if name[0].isalpha() else f"op_{name}", taken)


def argument_name(text: str, taken: Container[str]) -> str:
    # Python reads identifiers in this normal form.
    letters = (letter if f"a{letter}".isidentifier() else " " for letter in unicodedata.normalize("NFKC", text))
    name = "_".join("".join(letters).split())
    return unique(name if name.isidentifier() else f"arg_{name}", taken)


def unique(wanted: str, taken: Container[str]) -> str:
    name, number = f"{wanted}_" if keyword.iskeyword(wanted) else wanted[:_LONGEST], 1
    while name in taken:
        number += 1
        name = f"{wanted[: _LONGEST - len(str(number)) - 1]}_{number}"
    return name
