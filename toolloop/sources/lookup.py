"""A figure for a SKU, from an HTTP endpoint, a file or a blob."""

import asyncio
import hashlib
import importlib
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING
from urllib.parse import parse_qs, quote, urlsplit

from toolloop import entra, limits, settings, web
from toolloop.errors import SettingsError, ToolError, ToolUnavailable
from toolloop.lazy import once
from toolloop.sources.numbers import parse_units

if TYPE_CHECKING:
    from toolloop.sources.figures import Figures

SAMPLE = "sample"
_SAMPLE_FILE = Path(__file__).with_name("sample.csv")
_import_table_reader = once(lambda: importlib.import_module("toolloop.sources.figures"))


class Source:
    def __init__(self, prefix: str, column: str) -> None:
        self.setting = f"{prefix}_SOURCE"
        self._prefix = prefix
        self._column = column
        self._service = f"The {prefix.lower()} source"
        self._table: Figures | ToolError | None = None
        self._version = ""
        self._etag = ""
        self._checked_at = float("-inf")
        self._lock = asyncio.Lock()
        self._reading: asyncio.Task[None] | None = None

    async def units(self, sku: str) -> int | float:
        if "{sku}" in settings.text(self.setting):
            return await self._ask_endpoint(sku)
        return await asyncio.to_thread((await self.table()).units, sku)

    async def table(self) -> "Figures":
        """The file as it is now. Lookups that arrive together share one check for a change."""
        asked_at = time.monotonic()
        async with self._lock:
            if self._checked_at <= asked_at:
                started_at = time.monotonic()
                await self._refresh(settings.text(self.setting))
                self._checked_at = started_at
        if isinstance(self._table, ToolError):
            raise ToolError(self._table.code, self._table.message)
        assert self._table is not None
        return self._table

    async def _ask_endpoint(self, sku: str) -> int | float:
        unknown = ToolError("unknown_sku", f"There is no SKU {sku!r}.")
        # These would name another path, however they were encoded.
        if sku.strip() in ("", ".", ".."):
            raise unknown
        reply = await self._get(settings.text(self.setting).replace("{sku}", quote(sku, safe="")))
        if reply.status == 404:
            raise unknown
        body = reply.json()
        if not isinstance(body, dict) or self._column not in body:
            raise ToolError("bad_source", f"{self._service} answered without {self._column}.")
        try:
            return parse_units(body[self._column])
        except ValueError:
            raise ToolError("bad_source", f"{self._service} gave no number for {self._column}.") from None

    async def _refresh(self, source: str) -> None:
        await _import_table_reader()
        if self._reading and not self._reading.done():
            await asyncio.shield(self._reading)
        if not web.is_http(source):
            path = _SAMPLE_FILE if source.lower() == SAMPLE else settings.path(source)
            await self._read(lambda: self._read_file(path))
            return
        reply = await self._get(source, {"If-None-Match": self._etag} if self._etag else {}, limits.SOURCE_FILE_BYTES)
        if reply.status != 304:
            # The reading thread takes the only reference to the body, so that it can free it before parsing.
            bodies, etag = [reply.ok().body], reply.headers.get("etag", "")
            del reply
            await self._read(lambda: self._read_download(bodies.pop(), etag))

    async def _read(self, work: Callable[[], None]) -> None:
        """A large file can outlast a lookup's timeout. Its reading goes on, and the retry waits for it."""
        self._reading = asyncio.create_task(asyncio.to_thread(work))
        await asyncio.shield(self._reading)

    def _read_download(self, body: bytes, etag: str) -> None:
        if (version := hashlib.sha256(body).hexdigest()) != self._version:
            try:
                with TemporaryFile() as file:
                    file.write(body)
                    del body
                    self._parse(file, version)
            except OSError as error:
                raise ToolUnavailable(f"The file in {self.setting} cannot be stored: {error.strerror}.") from None
        self._etag = etag

    def _read_file(self, path: Path) -> None:
        try:
            if path.stat().st_size > (limit := limits.SOURCE_FILE_BYTES):
                raise SettingsError(f"The file in {self.setting} is over the limit of {limit // limits.MB} MB.")
            if (version := _file_version(path)) != self._version:
                with path.open("rb") as file:
                    self._parse(file, version)
                if _file_version(path) != version:
                    raise ToolUnavailable(f"The file in {self.setting} changed while it was read.")
        except OSError as error:
            raise SettingsError(f"The file in {self.setting} cannot be read: {error.strerror}.") from None

    def _parse(self, file: IO[bytes], version: str) -> None:
        """A bad file is remembered too, so that a wave of lookups does not parse it again for each."""
        from toolloop.sources.figures import Figures
        from toolloop.sources.table import Column

        setting = f"{self._prefix}_REPEATS"
        repeats = settings.text(setting) and settings.choice(setting, ("sum", "same"))
        # The old table goes first, to make room for the new one.
        self._table, self._version, self._etag = None, "", ""
        try:
            self._table = Figures(file, Column(self._column, setting, repeats))
        except ToolError as error:
            # A copy, because the error's traceback holds what was read.
            self._table = ToolError(error.code, error.message)
        self._version = version

    async def _get(
        self, url: str, headers: dict[str, str] | None = None, max_bytes: int = limits.TOOL_RESPONSE_BYTES
    ) -> web.Reply:
        headers, scope, parts = dict(headers or {}), settings.text(f"{self._prefix}_SCOPE"), urlsplit(url)
        if header := settings.text(f"{self._prefix}_AUTH_HEADER"):
            name, colon, value = header.partition(":")
            if not colon:
                raise SettingsError(f"{self._prefix}_AUTH_HEADER must read `Header-Name: value`.")
            headers[name.strip()] = value.strip()
        elif (parts.hostname or "").endswith(".blob.core.windows.net") and "sig" not in parse_qs(parts.query):
            scope = scope or entra.STORAGE_SCOPE
        if scope == entra.STORAGE_SCOPE:
            # Blob storage takes a token only with a version.
            headers["x-ms-version"] = "2023-11-03"
        return await web.fetch(self._service, "GET", url, headers=headers, scope=scope, max_bytes=max_bytes)


def _file_version(path: Path) -> str:
    status = path.stat()
    return f"{status.st_mtime_ns}/{status.st_ctime_ns}/{status.st_size}"


INVENTORY = Source("INVENTORY", "available_units")
DEMAND = Source("DEMAND", "requested_units")
