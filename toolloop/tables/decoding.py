"""Text from bytes."""

import io
import re
from contextlib import suppress
from typing import IO

from toolloop.limits import MB
from toolloop.tables.refusals import bad_file, check_size

# The same bytes are often valid in both of these encodings, and codes are too short to tell the language by.
LEGACY_ENCODINGS = ("cp932", "cp1252")
_READINGS = {"utf_8": ("utf_8_sig",), "utf_16": ("utf_16",)} | dict.fromkeys(LEGACY_ENCODINGS, LEGACY_ENCODINGS)
_UP_TO_PUNCTUATION = re.compile(rb"[^\x00-\x2f]*")
# In Shift_JIS: two kana or common kanji, or three half-width kana. Western accents do not come in such runs.
_JAPANESE = re.compile(rb"(?:[\x81-\x9f][\x40-\xfc]){2}|[\xa6-\xdf]{3}")
_BINARY = re.compile(r"\A%PDF-|\x00|[\x01-\x06\x0e-\x19]{2}")
_MARKUP = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*|<!--.*?-->\s*)*+"
    rb"<(?:!doctype html|html|head|body|table|script|meta|form)\b",
    re.I | re.S,
)


def text(data: bytes) -> str:
    """The content of a text file."""
    check_size(data)
    return decode(data)[0]


def decode(data: bytes) -> tuple[str, list[str]]:
    """The text, and a note if its encoding is a guess."""
    candidates = encodings(io.BytesIO(data))
    japanese = candidates == LEGACY_ENCODINGS and _JAPANESE.search(data)
    for encoding in candidates if japanese else reversed(candidates):
        with suppress(UnicodeError):
            # Old programs end a file with Ctrl-Z.
            content = data.decode(encoding).removesuffix("\x1a")
            if _BINARY.search(content):
                break
            if encoding not in LEGACY_ENCODINGS or (
                encoding == "cp932" and japanese and _has_full_width_words(content)
            ):
                return content, []
            name = "Shift_JIS" if encoding == "cp932" else "Windows-1252"
            return content, [f"The file is not UTF-8 and was read as {name}. If it looks garbled, ask for UTF-8."]
    raise bad_file("The file is binary data, or text in an unknown encoding. Save text as UTF-8.")


def encodings(file: IO[bytes]) -> tuple[str, ...]:
    """The encodings that the file may be in."""
    from charset_normalizer import from_bytes

    # Codes and figures mislead scoring that is made for prose. With next to nothing scored, what counts is which
    # encodings can decode the sample.
    match = from_bytes(_sample(file), cp_isolation=list(_READINGS), steps=1, chunk_size=1, threshold=10).best()
    return _READINGS[match.encoding] if match else ()


def is_html(data: bytes) -> bool:
    return bool(_MARKUP.match(data[:4096]))


def _has_full_width_words(content: str) -> bool:
    # Chinese, Korean and Russian encodings often decode as Shift_JIS too, but to half-width kana.
    return bool(re.search("[ぁ-ヶ一-龠]{2}", content)) and not re.search("[｡-ﾟ]", content)


def _sample(file: IO[bytes]) -> bytes:
    """The first block that is not ASCII, in whole characters. A large file is too much to decode at once."""
    file.seek(0)
    block = next((block for block in iter(lambda: file.read(MB), b"") if not block.isascii()), b"")
    if rest := _UP_TO_PUNCTUATION.match(file.read(MB)):
        block += rest[0]
    # UTF-16 needs an even length.
    return block + b"\n" * (len(block) % 2)
