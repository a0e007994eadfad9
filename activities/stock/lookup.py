"""A figure for a SKU, from an HTTP endpoint, a file or a blob."""

import asyncio
import hashlib
import importlib
import re
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING
from urllib.parse import parse_qs, quote, unquote, urlsplit

from activities.stock.access import check_access
from activities.stock.column import Column
from toolloop import Settings, ToolError, ToolUnavailable, web
from toolloop.concurrency import Once
from toolloop.entra import STORAGE_SCOPE
from toolloop.errors import SettingsError
from toolloop.limits import MB, TOOL_RESPONSE_BYTES

if TYPE_CHECKING:
    from activities.stock.figures import Figures

_MOST_FILE_BYTES = 100 * MB
SAMPLE = "sample"
_SAMPLE_FILE = Path(__file__).with_name("sample.csv")


class Source:
    def __init__(self, settings: Settings, prefix: str, column: str) -> None:
        self._settings = settings
        self._import_reader = Once(lambda: importlib.import_module("activities.stock.figures"))
        self.setting = f"{prefix}_SOURCE"
        self._prefix = prefix
        self._default_name = column
        self._service = f"The {prefix.lower()} source"
        self._table: Figures | ToolError | None = None
        self._version = ""
        self._etag = ""
        self._checked_at = float("-inf")
        self._lock = asyncio.Lock()
        self._reading: asyncio.Task[None] | None = None

    async def units(self, sku: str) -> int | float:
        if "{sku}" in self._settings.text(self.setting):
            return await self._ask_endpoint(sku)
        return await asyncio.to_thread((await self.table()).units, sku)

    async def check(self) -> str:
        try:
            if "{sku}" not in (source := self._settings.text(self.setting)):
                count = await asyncio.to_thread(len, await self.table())
                return f"{count} SKUs{' of sample data' * (source.lower() == SAMPLE)}."
            return f"The endpoint gives {await self.units('sku_123')} for sku_123."
        except ToolError as error:
            if error.code != "unknown_sku":
                raise
            return (
                "The endpoint answers 404 or no rows for sku_123; ask about one of your own SKUs to confirm the path."
            )

    async def table(self) -> "Figures":
        """The file as it is now. Lookups that arrive together share one check for a change."""
        asked_at = time.monotonic()
        async with self._lock:
            if self._checked_at <= asked_at:
                started_at = time.monotonic()
                await self._refresh(self._settings.text(self.setting))
                self._checked_at = started_at
        if isinstance(self._table, ToolError):
            raise ToolError(self._table.code, self._table.message)
        assert self._table is not None
        return self._table

    async def _ask_endpoint(self, sku: str) -> int | float:
        unknown = ToolError("unknown_sku", f"There is no SKU {sku!r}.")
        # Such a SKU would name another path, however it was encoded.
        if sku.strip() in ("", ".", ".."):
            raise unknown
        column = self._column()
        # SAP answers in XML unless it is asked for JSON.
        headers = {"Accept": "application/json"} if column.units_field else {}
        reply = await self._get(_with_sku(self._settings.text(self.setting), sku), headers)
        if reply.status == 404:
            raise unknown
        return await asyncio.to_thread(_read_reply, reply, sku, column)

    def _column(self) -> Column:
        return Column.from_settings(self._settings, self._prefix, self._default_name)

    async def _refresh(self, source: str) -> None:
        await self._import_reader()
        if self._reading and not self._reading.done():
            await asyncio.shield(self._reading)
        if not web.is_http(source):
            path = _SAMPLE_FILE if source.lower() == SAMPLE else self._settings.path(source)
            await self._read(lambda: self._read_file(path))
            return
        reply = await self._get(source, {"If-None-Match": self._etag} if self._etag else {}, _MOST_FILE_BYTES)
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
            if path.stat().st_size > _MOST_FILE_BYTES:
                raise SettingsError(f"The file in {self.setting} is over the limit of {_MOST_FILE_BYTES // MB} MB.")
            if (version := _file_version(path)) != self._version:
                with path.open("rb") as file:
                    self._parse(file, version)
                if _file_version(path) != version:
                    raise ToolUnavailable(f"The file in {self.setting} changed while it was read.")
        except OSError as error:
            raise SettingsError(f"The file in {self.setting} cannot be read: {error.strerror}.") from None

    def _parse(self, file: IO[bytes], version: str) -> None:
        """Keep the file's figures. A bad file's error is kept too, so that each lookup does not parse it again."""
        from activities.stock.figures import Figures

        column = self._column()
        # The old table goes first, to make room for the new one.
        self._table, self._version, self._etag = None, "", ""
        try:
            self._table = Figures(file, column)
        except ToolError as error:
            # The error is copied, because its traceback holds what was read.
            self._table = ToolError(error.code, error.message)
        self._version = version

    async def _get(self, url: str, headers: dict[str, str], max_bytes: int = TOOL_RESPONSE_BYTES) -> web.Reply:
        scope, parts = self._settings.text(f"{self._prefix}_SCOPE"), urlsplit(url)
        if header := self._settings.text(f"{self._prefix}_AUTH_HEADER"):
            name, colon, value = header.partition(":")
            if not colon:
                raise SettingsError(f"{self._prefix}_AUTH_HEADER must read `Header-Name: value`.")
            headers[name.strip()] = value.strip()
        elif (parts.hostname or "").endswith(".blob.core.windows.net") and "sig" not in parse_qs(parts.query):
            scope = scope or STORAGE_SCOPE
        if scope == STORAGE_SCOPE:
            # Blob storage takes a token only with a version.
            headers["x-ms-version"] = "2023-11-03"
        reply = await web.fetch(self._service, "GET", url, headers=headers, scope=scope, max_bytes=max_bytes)
        check_access(reply, self._prefix)
        return reply


def _with_sku(template: str, sku: str) -> str:
    def encoded(placeholder: re.Match[str]) -> str:
        before = unquote(template[: placeholder.start()])
        # In an OData filter or key, a lone quote would end the string, and the rest of the SKU would be query.
        in_odata_string = before.count("'") % 2 and re.search(r"filter=|apply=|\(", before, re.IGNORECASE)
        return quote(sku.replace("'", "''") if in_odata_string else sku, safe="")

    return re.sub(r"\{sku\}", encoded, template)


def _read_reply(reply: web.Reply, sku: str, column: Column) -> int | float:
    # Imported here, in a thread, to keep it from both the app's start and its event loop.
    from activities.stock.endpoint import read_units

    return read_units(reply, sku, column)


def _file_version(path: Path) -> str:
    status = path.stat()
    return f"{status.st_mtime_ns}/{status.st_ctime_ns}/{status.st_size}"
