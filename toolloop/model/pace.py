"""When one deployment may be sent its next request, judging by what it has answered this worker."""

import math
import re
import time
from collections.abc import Mapping
from typing import NamedTuple

from toolloop import backoff
from toolloop.errors import ModelUnavailable, RunFailed

# A refusal takes about this long to come back. Requests that may be refused are sent this far apart at first.
PROBE_SECONDS = 0.05
# A deployment that has failed without saying for how long is the last choice for this long.
_DOUBT_SECONDS = 30
# A longer cooldown only makes a deployment the last choice, so that a raised quota is noticed before tomorrow.
_LONGEST_CLOSURE = 60
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


class Ticket(NamedTuple):
    """Leave to send a request."""

    at: float
    # The requests that had been answered by then, and which the server's headers therefore count.
    answered: int


class Pace:
    def __init__(self) -> None:
        # Why the deployment is closed.
        self.fault = ModelUnavailable("rate_limited", "The model's rate limit is used up.")
        self._sent = self._answered = 0
        # `_sent` may grow to this freely. Requests beyond it are probes, which come faster while none is refused.
        self._allowed, self._learned_at = math.inf, 0.0
        self._probes, self._next_probe = 0, 0.0
        self._closed_until = self._doubted_until = 0.0
        # Refusals in a row, and when the first and the last of them came.
        self._strikes, self._first_strike, self._last_strike = 0, 0.0, 0.0

    @property
    def doubted(self) -> bool:
        return time.time() < self._doubted_until

    @property
    def closed_for(self) -> float:
        return max(self._closed_until - time.time(), 0)

    @property
    def wait(self) -> float:
        return max(self.closed_for, 0 if self._sent < self._allowed else self._next_probe - time.time())

    def take(self) -> Ticket:
        """Each ticket must be given back with `finished`."""
        if self._sent >= self._allowed:
            self._next_probe = time.time() + PROBE_SECONDS / (1 + self._probes / 8)
            self._probes += 1
        self._sent += 1
        return Ticket(time.time(), self._answered)

    def finished(self) -> None:
        self._answered += 1

    def accepted(self, ticket: Ticket, headers: Mapping[str, str], tokens: int) -> None:
        """`tokens` is what the request cost, and the best guess at what the next ones will."""
        self._strikes, self._doubted_until = 0, 0.0
        left = {
            kind: int(text) // max(cost, 1)
            for kind, cost in (("requests", 1), ("tokens", tokens))
            if (text := headers.get(f"x-ratelimit-remaining-{kind}", "")).isdecimal()
        }
        if not left:
            return
        scarcest = min(left, key=left.__getitem__)
        allowed = ticket.answered + 1 + left[scarcest]
        # Replies to requests that were under way together come in any order, and each figure is a safe one.
        is_newer = ticket.at >= self._learned_at or self._allowed == math.inf
        self._allowed, self._learned_at = allowed if is_newer else max(allowed, self._allowed), time.time()
        if not left[scarcest]:
            reset = _seconds(headers.get(f"x-ratelimit-reset-{scarcest}", ""))
            self._close(ticket.at + min(reset, _LONGEST_CLOSURE))

    def refused(self, ticket: Ticket, fault: RunFailed) -> bool:
        """Whether the same request is worth sending here again once `wait` is over."""
        now, stated = time.time(), fault.retry_after if isinstance(fault, ModelUnavailable) else None
        passing = isinstance(fault, ModelUnavailable) and fault.max_tries is None
        if not (passing and (fault.code == "rate_limited" or stated is not None)) or (stated or 0) > _LONGEST_CLOSURE:
            self._doubted_until = now + (stated or _DOUBT_SECONDS)
            return False
        if ticket.at >= self._last_strike:
            self._first_strike, self._last_strike = self._first_strike if self._strikes else now, now
            self._strikes += 1
        self.fault, self._allowed, self._learned_at = ModelUnavailable(fault.code, fault.message), 0, now
        self._close(now + backoff.pause(self._strikes - 1, stated, self._first_strike))
        return True

    def _close(self, until: float) -> None:
        self._closed_until, self._probes = max(self._closed_until, until), 0


def _seconds(text: str) -> float:
    """Of a reset header: `1m30s` or `250ms`, or whole seconds, which may have been rounded up."""
    if text.isdecimal():
        return int(text) - 1
    parts = re.findall(r"(\d+(?:\.\d+)?)(ms|[smh]|$)", text)
    return sum(float(number) * _UNIT_SECONDS.get(unit, 1) for number, unit in parts)
