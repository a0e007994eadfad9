"""Finds any of thousands of secrets in a text, in a time that does not grow with their number.

The text is read as aligned 8-byte words. Wherever a secret starts, one such word lies within its first 15 bytes, so
the eight words there are indexed, and a hit is confirmed by the hash of the whole secret. An automaton would have to
be rebuilt for each new token, and to hold every byte of it.
"""

import sys
import threading
from collections.abc import Iterator
from itertools import compress, count

from toolloop.redaction import escapes

type Span = tuple[int, int]

_WORD = 8
# Shorter values are placeholders such as "none", and masking them would mangle ordinary text.
SHORTEST = _WORD
_HEAD = 2 * _WORD - 1
# Up to this many secrets shorter than _HEAD, searching for each is faster than reading words at all eight alignments.
_FEW = 64
# How many layers of escapes are undone, as for a URL in a URL, in JSON text, in a JSON string.
_ESCAPE_LAYERS = 4
# The first secrets, among them the settings and what tools fetch once, stay. Later ones give way to newer ones.
KEPT_FIRST = 10_000
KEPT_LATEST = 30_000
_DROPPED_AT_ONCE = 10_000


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


class SecretIndex:
    def __init__(self) -> None:
        # Sync tools remember secrets from their threads.
        self._lock = threading.Lock()
        # Each secret's first bytes and length, by its hash.
        self._first: dict[int, tuple[bytes, int]] = {}
        self._latest: dict[int, tuple[bytes, int]] = {}
        self._words: set[int] = set()
        # The lengths of the secrets that begin with each word.
        self._lengths: dict[bytes, set[int]] = {}
        self._short: list[bytes] = []

    def add(self, secret: str) -> None:
        data = as_bytes(secret.strip())
        with self._lock:
            # A setting may hold the secret URL-encoded, and a form writes a space as a plus.
            for form in {data, escapes.unescaped(data), data.replace(b" ", b"+")}:
                if len(form) >= SHORTEST and hash(form) not in self._first:
                    self._keep(form)

    def find(self, data: bytes, layers: int = _ESCAPE_LAYERS) -> list[Span]:
        """Where the secrets are, however they are escaped, in order. Spans may overlap."""
        if not self._first:
            return []
        with self._lock:
            spans = set(self._find_verbatim(data))
        if layers and (plain := escapes.unescaped(data)) != data and (inner := self.find(plain, layers - 1)):
            original = escapes.original_positions(data, (position for span in inner for position in span))
            spans.update((original[start], original[end]) for start, end in inner)
        return sorted(spans)

    def _keep(self, secret: bytes) -> None:
        entry = (secret[:_HEAD], len(secret))
        if not self._latest.pop(hash(secret), None):
            self._index(*entry)
        (self._first if len(self._first) < KEPT_FIRST else self._latest)[hash(secret)] = entry
        if len(self._latest) >= KEPT_LATEST + _DROPPED_AT_ONCE:
            self._latest = dict(list(self._latest.items())[_DROPPED_AT_ONCE:])
            self._words, self._lengths, self._short = set(), {}, []
            for entry in (*self._first.values(), *self._latest.values()):
                self._index(*entry)

    def _index(self, head: bytes, length: int) -> None:
        if length < _HEAD:
            self._short.append(head)
        self._lengths.setdefault(head[:_WORD], set()).add(length)
        self._words.update(int.from_bytes(head[at : at + _WORD], sys.byteorder) for at in range(len(head) - _WORD + 1))

    def _find_verbatim(self, data: bytes) -> Iterator[Span]:
        many_short = len(self._short) > _FEW
        for secret in () if many_short else self._short:
            start = -1
            while (start := data.find(secret, start + 1)) >= 0:
                yield start, start + len(secret)
        for alignment in range(_WORD if many_short else 1):
            rest = memoryview(data)[alignment:]
            words = rest[: len(rest) - len(rest) % _WORD].cast("Q")
            for number in compress(count(), map(self._words.__contains__, words)):
                hit = alignment + number * _WORD
                for start in range(max(hit - _WORD + 1, 0), hit + 1):
                    for length in self._lengths.get(data[start : start + _WORD], ()):
                        digest = hash(data[start : start + length])
                        if start + length <= len(data) and (digest in self._first or digest in self._latest):
                            yield start, start + length
