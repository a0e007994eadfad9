"""The running app: its settings, and the connections and caches that every run shares. Built once, and passed in."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, cast

import msgspec
from cachetools import LRUCache

from toolloop.agents import Agent
from toolloop.context.menu import Menu
from toolloop.context.transcript import Transcripts
from toolloop.entra import Entra
from toolloop.journal import location
from toolloop.journal.attempt import Attempt, Journal
from toolloop.journal.store import Store
from toolloop.model.connection import Connection
from toolloop.model.deployment import Deployment
from toolloop.model.target import Target
from toolloop.sandbox import Sandbox
from toolloop.settings import NUMBERS, Settings
from toolloop.tools.base import Tool
from toolloop.tools.seats import Seats
from toolloop.tools.toolbox import Toolbox
from toolloop.web import Http

# Japanese takes about this many bytes a token, and JSON and English no fewer.
_BYTES_PER_TOKEN = 3


class Runtime:
    """Building it does no I/O. A part whose setting is wrong raises SettingsError when it is used."""

    def __init__(self, settings: Settings, toolbox: Toolbox) -> None:
        self.settings, self.toolbox = settings, toolbox
        self.http = Http(entra := Entra(settings))
        self.journal = Journal(Store(lambda: location.open_blobs(settings, entra)))
        self.sandbox, self.seats, self.transcripts = Sandbox(), Seats(), Transcripts()
        self.menus: LRUCache[Menu, msgspec.Raw | None] = LRUCache(64)
        # The bytes that this worker has stored for programs, by run and step, so that a huge wave is refused early.
        self.wave_bytes: LRUCache[tuple[str, int], int] = LRUCache(1000)
        self._shared: dict[Callable[[Settings], Any], Any] = {}

    @cached_property
    def deployment(self) -> Deployment:
        target = Target.from_settings(self.settings)
        return Deployment(target, Connection(target, self.http.entra), self.journal)

    @cached_property
    def default_agent(self) -> Agent:
        return Agent.from_settings(self.settings)

    @property
    def context_bytes(self) -> int:
        return int(self.settings.number("TOOLLOOP_CONTEXT_TOKENS")) * _BYTES_PER_TOKEN

    def check_settings(self) -> object:
        """Raises SettingsError for the first setting that would fail a run."""
        return self.default_agent, self.toolbox.searches({}), list(map(self.settings.number, NUMBERS))

    def agent(self, attempt: Attempt) -> Agent:
        return self.default_agent.as_asked(attempt.request)

    async def tools(self, attempt: Attempt) -> dict[str, Tool]:
        """The tools that this run may use."""
        await self.toolbox.ready()
        return self.toolbox.allowed(attempt.caller, self.agent(attempt).tools)

    def shared[T](self, build: Callable[[Settings], T]) -> T:
        if build not in self._shared:
            self._shared.setdefault(build, build(self.settings))
        return cast(T, self._shared[build])

    async def close(self) -> None:
        """For a host whose process goes on after the app has stopped."""
        await self.sandbox.close()
        for client in self.http.client.built:
            await client.aclose()
        if "deployment" in vars(self):
            await self.deployment.connection.close()
