"""One server: how to reach it, and what this worker last heard of its tools."""

import asyncio
import importlib
import time
from contextvars import Context
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from toolloop import redaction
from toolloop.concurrency import Once
from toolloop.errors import Failure, ToolUnavailable
from toolloop.journal.attempt import digest
from toolloop.journal.entries import Catalogue
from toolloop.jsontext import Json
from toolloop.tools.mcp import catalogue
from toolloop.tools.mcp.config import Rules
from toolloop.tools.toolbox import reported
from toolloop.web import Http

if TYPE_CHECKING:
    from toolloop.tools.mcp.sdk import Exchange

# After a listing, or a failure to get one, the server is not asked again for this long.
FRESH_SECONDS, PAUSE_SECONDS = 60, 15
# How long runs wait for a listing, counted from its start. It goes on without them, for the runs that follow.
FIRST_WAIT_SECONDS, LATER_WAIT_SECONDS = 10, 1


class Listing(NamedTuple):
    digest: str
    catalogue: Catalogue
    problems: list[str]


class Server:
    def __init__(self, name: str, rules: Rules, http: Http) -> None:
        self.name, self.rules, self._http = name, rules, http
        self.service = f"The MCP server {name}"
        self.sdk = Once(lambda: importlib.import_module("toolloop.tools.mcp.sdk"))
        # The last that came. It outlasts an outage, in which a call can then say that the server is down.
        self._listing: Listing | None = None
        self._failure = ""
        self._asking: asyncio.Task[None] | None = None
        self._ask_at = self._wait_until = 0.0

    @property
    def problems(self) -> list[str]:
        failure = self._failure or ("" if self._listing else f"{self.service} has not yet listed its tools.")
        return [failure] * bool(failure) + (self._listing.problems if self._listing else [])

    async def listing(self) -> Listing | None:
        await asyncio.gather(self.sdk(), self._http.client())
        if time.monotonic() >= self._ask_at and (self._asking is None or self._asking.done()):
            self._wait_until = time.monotonic() + (LATER_WAIT_SECONDS if self._asking else FIRST_WAIT_SECONDS)
            # It serves every run, so it takes over neither the trace nor the masks of the one that starts it.
            self._asking = asyncio.create_task(self._ask(), context=Context())
        if self._asking and not self._asking.done() and (seconds := self._wait_until - time.monotonic()) > 0:
            await asyncio.wait([self._asking], timeout=seconds)
        return self._listing

    async def headers(self) -> dict[str, str]:
        """Raises Failure."""
        if not (auth := self.rules.auth):
            return self.rules.headers
        try:
            async with asyncio.timeout(self.rules.timeout):
                token = await self._http.entra.token(auth.scope, auth.client_id)
        except OSError:
            raise ToolUnavailable(f"Entra ID gave no token for the server {self.name}.", may_have_run=False) from None
        return self.rules.headers | {"authorization": f"Bearer {token.token}"}

    async def exchange(self, headers: dict[str, str]) -> "Exchange":
        sdk, client = await self.sdk(), await self._http.client()
        exchange: Exchange = sdk.Exchange(client, self.service, self.rules.url, headers, self.rules.timeout)
        return exchange

    async def close(self) -> None:
        if self._asking and self._asking.cancel():
            await asyncio.wait([self._asking])

    async def _ask(self) -> None:
        failure = ""
        try:
            async with asyncio.timeout(self.rules.timeout):
                revision, listed = await (await self.exchange(await self.headers())).list_tools()
            self._listing = await asyncio.to_thread(self._read, revision, listed)
        except Failure as error:
            failure = error.message
        except TimeoutError:
            failure = f"It took more than {self.rules.timeout:g} seconds."
        except Exception as error:
            redaction.log_exception(f"{self.service} could not be listed.", error)
            failure = "The app's log has the details."
        self._failure = failure and reported(f"The tools of the server {self.name} could not be listed. {failure}")
        self._ask_at = time.monotonic() + (PAUSE_SECONDS if failure else FRESH_SECONDS)

    def _read(self, revision: str, listed: list[Json]) -> Listing:
        found, problems = catalogue.build(self.name, self.rules, revision, listed)
        key = digest(msgspec.json.encode(found).decode())
        if self._listing and (self._listing.digest, len(self._listing.problems)) == (key, len(problems)):
            return self._listing
        return Listing(key, found, list(map(reported, problems)))
