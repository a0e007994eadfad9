"""Which of the sources that tools offered an answer has used."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from toolloop import web
from toolloop.journal.entries import Source

# What may follow a URL without being more of it.
_URL_END = r"/?(?![A-Za-z0-9/_%=&+~-]|[.?][A-Za-z0-9])"
# A shorter title, such as "Tokyo", turns up in an answer without being cited.
_DISTINCTIVE_TITLE_BYTES = 24


def cited(answer: str, annotated: list[Source], known: Iterable[Source]) -> list[Source]:
    """`annotated` is what the model server itself says was cited."""
    text, by_url = unquote(answer), {source.url: source for source in known}

    def used(source: Source) -> bool:
        url = unquote(source.url).rstrip("/")
        if url in text and re.search(re.escape(url) + _URL_END, text):
            return True
        return len(source.title.encode()) >= _DISTINCTIVE_TITLE_BYTES and source.title in answer

    found = {source.url: source for source in (*filter(used, by_url.values()), *annotated)}
    return [source for source in found.values() if web.is_http(source.url)]
