"""Undoes the escapes of URLs, JSON and HTML, in which another system may quote a secret."""

import html
import json
import re
from collections.abc import Iterable
from functools import lru_cache

_ESCAPE = re.compile(
    rb"(%[0-9a-fA-F]{2}"
    rb"""|\\(?:["'/\\bfnrt]|u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4})"""
    rb"|&(?:amp|lt|gt|quot|apos|#[0-9]{1,6}|#[xX][0-9a-fA-F]{1,5});)"
)
# A block is about 64 KB, and ends outside any escape. Splitting millions of escapes at once takes hundreds of MB.
_BLOCK = re.compile(rb".{1,65536}[^%&, ]*", re.DOTALL)


def unescaped(data: bytes) -> bytes:
    """`data` less one layer of escapes."""
    if b"%" not in data and b"\\" not in data and b"&" not in data:
        return data
    plain = []
    for block in _BLOCK.finditer(data):
        pieces = _ESCAPE.split(block[0])
        pieces[1::2] = map(_meaning, pieces[1::2])
        plain.append(b"".join(pieces))
    return b"".join(plain)


def original_positions(data: bytes, positions: Iterable[int]) -> dict[int, int]:
    """Where in `data` these positions of `unescaped(data)` are."""
    escapes = _ESCAPE.finditer(data)
    escape, shift = next(escapes, None), 0
    originals = {}
    for position in sorted(positions):
        while escape and escape.start() < position + shift:
            shift += len(escape[0]) - len(_meaning(escape[0]))
            escape = next(escapes, None)
        originals[position] = position + shift
    return originals


@lru_cache(maxsize=8192)
def _meaning(escape: bytes) -> bytes:
    text = escape.decode()
    if text[0] == "%":
        return bytes.fromhex(text[1:])
    if text == r"\'":
        return b"'"
    character: str = html.unescape(text) if text[0] == "&" else json.loads(f'"{text}"')
    return character.encode(errors="surrogatepass")
