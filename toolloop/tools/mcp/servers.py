"""The app's servers, and the tools that they give a run."""

import asyncio
from collections.abc import Iterable
from pathlib import Path

from cachetools import LRUCache

from toolloop.concurrency import set_up
from toolloop.contracts import RUN_PROGRAM
from toolloop.journal.attempt import Attempt, Journal
from toolloop.journal.entries import Catalogue, Catalogues
from toolloop.journal.store import Unreadable
from toolloop.settings import Settings
from toolloop.tools.base import Tool
from toolloop.tools.mcp import config
from toolloop.tools.mcp.server import Listing, Server
from toolloop.tools.mcp.tool import McpTool
from toolloop.tools.toolbox import Toolbox, reported
from toolloop.web import Http


class Servers:
    """Building it reads a file, so do that off the event loop."""

    def __init__(self, path: Path, settings: Settings, toolbox: Toolbox, http: Http, journal: Journal) -> None:
        rules, problems = config.read(path, settings)
        self.by_name = {name: Server(name, entry, http) for name, entry in rules.items()}
        self._toolbox, self._journal = toolbox, journal
        self._problems = dict.fromkeys(map(reported, problems))
        # One object for one definition, because menus are cached by their tools.
        self._tools: LRUCache[tuple[str, str], dict[str, Tool]] = LRUCache(8 * len(rules) + 1)
        # The digests of the catalogues that this worker knows to be in the journal.
        self._stored: LRUCache[str, bool] = LRUCache(1000)

    def problems_of(self, names: Iterable[str]) -> list[str]:
        """What is wrong with the file, and what `current` has found wrong with these servers."""
        return [*self._problems, *(problem for name in names for problem in self.by_name[name].problems)]

    async def current(self, names: Iterable[str]) -> dict[str, Tool]:
        """The tools with which a run would start now."""
        tools: dict[str, Tool] = {}
        for name, listing in (await self._listings(names)).items():
            tools |= await self._tools_of(name, listing.digest, listing.catalogue)
        return tools

    async def of_run(self, attempt: Attempt, names: list[str]) -> dict[str, Tool]:
        """The tools that these servers had when the run started, under the rules that mcp.json has now."""
        kept = await attempt.catalogues.read() or await self._keep(attempt, names)
        tools: dict[str, Tool] = {}
        for name in names:
            if name in kept.digests:
                tools |= await self._tools_of(name, kept.digests[name])
        return tools

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self.by_name.values()))

    async def _listings(self, names: Iterable[str]) -> dict[str, Listing]:
        servers = [self.by_name[name] for name in names]
        listings = await asyncio.gather(*(server.listing() for server in servers))
        return {server.name: listing for server, listing in zip(servers, listings, strict=True) if listing}

    async def _keep(self, attempt: Attempt, names: list[str]) -> Catalogues:
        listings = await self._listings(names)
        for name, (digest, catalogue, _) in listings.items():
            await self._tools_of(name, digest, catalogue)
            if digest not in self._stored:
                await self._journal.catalogues[digest].claim(catalogue)
                self._stored[digest] = True
        return await attempt.catalogues.claim(Catalogues(digests={name: one.digest for name, one in listings.items()}))

    async def _tools_of(self, name: str, digest: str, known: Catalogue | None = None) -> dict[str, Tool]:
        if (tools := self._tools.get((name, digest))) is None:
            if (catalogue := known or await self._journal.catalogues[digest].read()) is None:
                raise Unreadable(f"The journal lacks the catalogue {digest}.")
            tools, problems = await set_up(lambda: self._build(self.by_name[name], catalogue))
            self._problems |= dict.fromkeys(problems)
            tools = self._tools.setdefault((name, digest), tools)
        return tools

    def _build(self, server: Server, catalogue: Catalogue) -> tuple[dict[str, Tool], list[str]]:
        tools: dict[str, Tool] = {}
        problems: list[str] = []
        # Beside a server erp_test, the server erp can name no tool erp_test_…, whichever of them is up.
        longer = tuple(config.prefix(other) for other in self.by_name if len(other) > len(server.name))
        for name, listed in catalogue.tools.items():
            if not config.matches(listed.name, server.rules.tools):
                continue
            try:
                if name in self._toolbox.tools or name == RUN_PROGRAM or name.startswith(longer):
                    raise ValueError("its name is taken, so rename the server")
                tools[name] = self._toolbox.admit(McpTool(name, server, catalogue.revision, listed))
            except ValueError as error:
                problems.append(reported(f"The tool {name} of the server {server.name} is left out: {error}."))
        return tools, problems
