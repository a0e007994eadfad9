import re
from typing import Any

__all__ = [
    "parse_qs", "parse_qsl", "quote", "quote_plus", "unquote", "unquote_plus", "urlencode", "urlparse", "urlsplit",
]  # fmt: skip

URL = r"(?:([A-Za-z][A-Za-z0-9+.-]*):)?(?://([^/?#]*))?([^?#]*)(?:\?([^#]*))?(?:#(.*))?"


class urlsplit:
    def __init__(self, url: str) -> None:
        match: Any = re.match(URL, url.strip())
        scheme, self.netloc, self.path, self.query, self.fragment = [part or "" for part in match.groups()]
        self.scheme, self._url = scheme.lower(), url
        address: Any = re.match(r"(?:\[([^\]]*)\]|([^:]*))(?::(\d+))?", self.netloc.rpartition("@")[2])
        self.hostname = (address.group(1) or address.group(2) or "").lower() or None
        self.port = int(address.group(3)) if address.group(3) else None

    def geturl(self) -> str:
        return self._url


def urlparse(url: str) -> Any:
    parts: Any = urlsplit(url)
    folder, slash, last = parts.path.rpartition("/")
    name, _, parts.params = last.partition(";")
    parts.path = folder + slash + name
    return parts


def quote(string: str, safe: str = "/") -> str:
    return "".join(
        letter
        if letter.isascii() and (letter.isalnum() or letter in "_.-~" + safe)
        else "".join(f"%{byte:02X}" for byte in letter.encode())
        for letter in string
    )


def quote_plus(string: str, safe: str = "") -> str:
    return quote(string, safe + " ").replace(" ", "+")


def unquote(string: str) -> str:
    parts = re.findall(r"((?:%[0-9A-Fa-f]{2})+)|([^%]+|%)", string)
    return "".join(text or bytes.fromhex(coded.replace("%", "")).decode("utf-8", "replace") for coded, text in parts)


def unquote_plus(string: str) -> str:
    return unquote(string.replace("+", " "))


def urlencode(query: Any, doseq: bool = False) -> str:
    return "&".join(
        f"{quote_plus(str(name))}={quote_plus(str(value))}"
        for name, values in (query.items() if isinstance(query, dict) else query)
        for value in (values if doseq and isinstance(values, (list, tuple)) else [values])
    )


def parse_qsl(qs: str, keep_blank_values: bool = False) -> Any:
    pairs = [pair.partition("=") for pair in qs.split("&") if pair]
    return [(unquote_plus(name), unquote_plus(value)) for name, _, value in pairs if value or keep_blank_values]


def parse_qs(qs: str, keep_blank_values: bool = False) -> Any:
    values: Any = {}
    for name, value in parse_qsl(qs, keep_blank_values):
        values.setdefault(name, []).append(value)
    return values
