"""A deployment's rate limit, with Azure's headers."""

import math
import time
from collections import deque
from dataclasses import dataclass, field

REQUESTS, SECONDS = 20, 2


@dataclass
class Limit:
    # The limit holds for any two seconds; otherwise the count starts afresh every two seconds.
    sliding: bool
    _accepted: deque[float] = field(default_factory=deque)

    def admit(self) -> tuple[bool, dict[str, str]]:
        """Whether a request is accepted now, and the headers of its reply."""
        now = time.monotonic()
        while self._accepted and self._accepted[0] <= now - SECONDS:
            self._accepted.popleft()
        if accepted := len(self._accepted) < REQUESTS:
            self._accepted.append(now if self.sliding else now // SECONDS * SECONDS)
        reset = self._accepted[0] + SECONDS - now
        headers = {
            "x-ratelimit-remaining-requests": str(REQUESTS - len(self._accepted)),
            "x-ratelimit-reset-requests": str(math.ceil(reset)),
        }
        return accepted, headers if accepted else headers | {"retry-after-ms": str(math.ceil(reset * 1000))}


# By the name of the deployment that has it.
LIMITS = {"fixed": Limit(sliding=False), "sliding": Limit(sliding=True)}
