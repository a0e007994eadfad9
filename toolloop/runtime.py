"""The running app: its settings, and the connections and caches that every run shares. Built once, and passed in."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import msgspec
from cachetools import LRUCache

from toolloop import limits
from toolloop.agents.agent import Agent, slug
from toolloop.agents.roster import Roster
from toolloop.callers import Caller
from toolloop.concurrency import Once
from toolloop.context.menu import Menu
from toolloop.context.transcript import Transcripts
from toolloop.contracts import DELEGATE
from toolloop.entra import Entra
from toolloop.errors import RunFailed, SettingsError
from toolloop.journal import location
from toolloop.journal.attempt import Attempt, Journal
from toolloop.journal.store import Store
from toolloop.model import target
from toolloop.model.connection import Connection
from toolloop.model.deployment import Deployment
from toolloop.model.pool import Pool
from toolloop.sandbox import Sandbox
from toolloop.settings import NUMBERS, Settings
from toolloop.tools.base import Tool
from toolloop.tools.handoff import Handoff
from toolloop.tools.search import SEARCH_TOOLS
from toolloop.tools.seats import Seats
from toolloop.tools.toolbox import Toolbox
from toolloop.web import Http

if TYPE_CHECKING:
    from toolloop.tools.mcp.servers import Servers


class Runtime:
    """Building it does no I/O. A part whose setting is wrong raises SettingsError when it is used."""

    def __init__(self, settings: Settings, toolbox: Toolbox) -> None:
        self.settings, self.toolbox = settings, toolbox
        self.http = Http(entra := Entra(settings))
        self.journal = Journal(Store(lambda: location.open_blobs(settings, entra)), self._has_mcp)
        self.sandbox, self.seats, self.transcripts = Sandbox(), Seats(), Transcripts()
        self.menus: LRUCache[Menu, msgspec.Raw | None] = LRUCache(64)
        # The bytes that this worker has stored for programs, by run and step, so that a huge wave is refused early.
        self.wave_bytes: LRUCache[tuple[str, int], int] = LRUCache(1000)
        # None for an app without an mcp.json.
        self.mcp = Once(self._read_mcp)
        self.roster = Once(self._read_roster)
        self._handoffs: LRUCache[bytes, Tool] = LRUCache(1000)
        self._shared: dict[Callable[[Settings], Any], Any] = {}

    @cached_property
    def pools(self) -> dict[str, Pool]:
        """By the name that an agent gives as its model: one from TOOLLOOP_DEPLOYMENTS, or else a deployment's own."""
        pools = {
            name: Pool([Deployment(found, Connection(found, self.http.entra), self.journal) for found in targets])
            for name, targets in target.by_model(self.settings).items()
        }
        listed = [deployment for pool in pools.values() for deployment in pool.deployments]
        for name in sorted({deployment.target.model for deployment in listed} - pools.keys()):
            pools[name] = Pool([deployment for deployment in listed if deployment.target.model == name])
        return pools

    @property
    def deployment(self) -> Deployment:
        """The first deployment of the default model."""
        return self.pools[target.DEFAULT].deployments[0]

    @property
    def context_bytes(self) -> int:
        return int(self.settings.number("TOOLLOOP_CONTEXT_TOKENS")) * limits.BYTES_PER_TOKEN

    @property
    def approval_seconds(self) -> float:
        """How long a call waits for a decision, a caller's result or an answer."""
        return self.settings.number("TOOLLOOP_APPROVAL_HOURS") * 3600

    @property
    def shares_cache(self) -> bool:
        """Whether the conversations of an agent use one prompt cache."""
        return self.settings.choice("TOOLLOOP_CACHE_KEY", ("agent", "conversation")) == "agent"

    def check_settings(self) -> object:
        """Raises SettingsError for the first setting that would fail a run. The roster checks the agents'."""
        return self.pools, self.shares_cache, self.toolbox.searches({}), list(map(self.settings.number, NUMBERS))

    async def agent(self, attempt: Attempt) -> Agent:
        """The run's agent, as its file now stands and as the request has narrowed it.

        Raises RunFailed where the run may no longer use it.
        """
        if (agent := (await self.roster()).find(attempt.request.agent)) is None:
            raise SettingsError(f"The agent {attempt.request.agent} no longer has a file.")
        if not attempt.caller.holds(agent.role):
            raise RunFailed("role_required", f"The agent {agent.name} needs the app role {agent.role}.")
        if (deadline := agent.deadline(attempt)) and time.time() > deadline:
            raise RunFailed("timeout", "The run has taken longer than the timeout in its agent's file.")
        return agent.as_asked(attempt.request)

    async def tools(self, attempt: Attempt) -> dict[str, Tool]:
        """The tools that this run may use."""
        above = attempt.lineage.agents if attempt.lineage else []
        offered = await self.offered(await self.agent(attempt), attempt.caller, above, attempt)
        own = {
            tool.name: self._handoff(Handoff, tool.name, tool.description, tool.parameters, {"type": "object"})
            for tool in attempt.request.client_tools
        }
        return offered | own if own else offered

    async def offered(
        self, agent: Agent, caller: Caller, above: Sequence[str] = (), attempt: Attempt | None = None
    ) -> dict[str, Tool]:
        """An agent's tools and sub-agents. `above` is the agents that it works for, which it cannot ask in turn.

        MCP servers give the tools with which `attempt`'s run started or, without one, those that they have now.
        """
        await self.toolbox.ready()
        tools, agents = self.toolbox.allowed(caller, agent.tools), (await self.roster()).agents
        if mcp := await self.mcp():
            names = [
                name for name, one in mcp.by_name.items() if caller.holds(one.rules.role) and agent.mcp.needs(name)
            ]
            found = await (mcp.of_run(attempt, names) if attempt and names else mcp.current(names))
            tools = tools | {name: tool for name, tool in found.items() if agent.mcp.allows(name)}
        for name, when in agent.subagents.items() if len(above) < limits.SUBAGENT_DEPTH else ():
            other, tool = agents.get(name), DELEGATE + slug(name)
            if other and caller.holds(other.role) and name not in (*above, agent.name) and tool in (agent.tools or ()):
                description = f"Give a task to the agent {other.title}. {when or other.description}".strip()
                tools = tools | {tool: self._handoff(Handoff.to_agent, tool, description, name, other.output_schema)}
        return tools

    def shared[T](self, build: Callable[[Settings], T]) -> T:
        if build not in self._shared:
            self._shared.setdefault(build, build(self.settings))
        return cast(T, self._shared[build])

    async def close(self) -> None:
        """For a host whose process goes on after the app has stopped."""
        await self.sandbox.close()
        for servers in filter(None, self.mcp.built):
            await servers.close()
        for client in self.http.client.built:
            await client.aclose()
        for pool in self.pools.values() if "pools" in vars(self) else ():
            for deployment in pool.deployments:
                await deployment.connection.close()

    def _read_mcp(self) -> "Servers | None":
        named = self.settings.text("TOOLLOOP_MCP")
        if not (path := self.settings.path(named or "mcp.json")).exists() and not named:
            return None
        from toolloop.tools.mcp.servers import Servers

        return Servers(path, self.settings, self.toolbox, self.http, self.journal)

    async def _has_mcp(self) -> bool:
        return await self.mcp() is not None

    def _read_roster(self) -> Roster:
        # Both are built on the one set-up thread, which cannot wait for itself.
        self.mcp.built = self.mcp.built or [self._read_mcp()]
        servers = mcp.by_name if (mcp := self.mcp.built[0]) else {}
        return Roster(self.settings, self.toolbox.tools.keys() - {SEARCH_TOOLS}, self._model_names(), servers)

    def _model_names(self) -> list[str]:
        return list(self.pools) if target.is_set(self.settings) else [target.DEFAULT]

    def _handoff(self, build: Callable[..., Tool], *definition: Any) -> Tool:
        """One object for one definition, because menus are cached by their tools."""
        if (key := msgspec.json.encode(definition)) not in self._handoffs:
            self._handoffs[key] = build(*definition)
        return self._handoffs[key]
