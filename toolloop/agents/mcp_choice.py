"""Which tools of MCP servers an agent gets. Their names are not known until a run starts, so patterns are kept."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase


@dataclass(frozen=True)
class McpChoice:
    patterns: tuple[str, ...] = ("*",)
    excluded: tuple[str, ...] = ()
    excluded_servers: frozenset[str] = frozenset()
    # The request's `tools`. None stands for all.
    asked: frozenset[str] | None = None

    def needs(self, server: str) -> bool:
        """Whether any tool of the server could be allowed. If none can, a run does not wait for that server."""
        return (
            server not in self.excluded_servers
            and any(could_match(pattern, server) for pattern in self.patterns)
            and (self.asked is None or any(could_match(name, server) for name in self.asked))
        )

    def allows(self, tool: str) -> bool:
        chosen = matches(tool, self.patterns) and not matches(tool, self.excluded)
        return chosen and (self.asked is None or tool in self.asked)


def matches(tool: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(tool.lower(), pattern.lower()) for pattern in patterns)


def could_match(pattern: str, server: str) -> bool:
    """A server's tools are called `server_…`."""
    prefix, (start, *wild) = f"{server.replace('-', '_').lower()}_", re.split(r"[*?[]", pattern.lower())
    return start.startswith(prefix) or (bool(wild) and prefix.startswith(start))
