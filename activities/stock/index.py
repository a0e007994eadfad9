"""Records by key, kept in a temporary file once they are many, so that memory does not grow with a source.

Each record links to the one before it in its hash slot. Filling a table in sqlite3 takes as long again as parsing.
"""

import threading
import weakref
from array import array
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile

from msgspec import msgpack

from toolloop.limits import MB

_SLOTS = 2**18
# A link is a record's offset and, in these low bits, its length.
_LENGTH_BITS = 32


class Index[Record]:
    def __init__(self, records: Iterable[tuple[str, Record]], record_type: type[Record]) -> None:
        self._file = SpooledTemporaryFile(8 * MB)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file_lock = threading.Lock()
        self._decode = msgpack.Decoder(tuple[int, record_type]).decode  # type: ignore[valid-type]
        self._newest = newest = array("Q", [0]) * _SLOTS
        encode, unwritten, self.size = msgpack.Encoder().encode, bytearray(), 0
        for key, record in records:
            slot = hash(key) % _SLOTS
            packed = encode((newest[slot], record))
            newest[slot] = (self.size + len(unwritten)) << _LENGTH_BITS | len(packed)
            unwritten += packed
            if len(unwritten) > MB:
                self.size += self._file.write(unwritten)
                unwritten.clear()
        self.size += self._file.write(unwritten)

    def candidates(self, key: str) -> Iterator[Record]:
        """The key's records, newest first, mixed with the few of other keys in its slot."""
        return self._follow(self._newest[hash(key) % _SLOTS])

    def slots(self) -> Iterator[Iterator[Record]]:
        return map(self._follow, filter(None, self._newest))

    def _follow(self, link: int) -> Iterator[Record]:
        while link:
            offset, length = divmod(link, 1 << _LENGTH_BITS)
            with self._file_lock:
                self._file.seek(offset)
                packed = self._file.read(length)
            link, record = self._decode(packed)
            yield record
