"""How long to wait before trying again. Activities choose the time; the orchestrator does the waiting."""

import random
import time


def pause(tries: int, retry_after: float | None = None, since: float | None = None, longest: float = 30) -> float:
    """A server's `retry_after` is obeyed. One that keeps saying "at once" gets a quarter of the time `since`."""
    if retry_after is not None:
        return max(retry_after, min((time.time() - since) / 4, longest) if since and retry_after < 1 else 0)
    return float(min(2 ** min(tries, 20) / 2, longest) * random.uniform(0.5, 1))


def recheck(since: float) -> float:
    """When to look again for something that an event will announce. It matters only if that event is lost."""
    return time.time() + min(max((time.time() - since) / 2, 5), 300)


def due(tries: int, retry_after: float | None, since: float, limit: float, longest: float = 30) -> float | None:
    """When to try again; None where that would be more than `limit` seconds after `since`."""
    now, deadline = time.time(), since + limit
    if now + (retry_after or 0) >= deadline:
        return None
    return min(now + pause(tries, retry_after, since, longest), deadline)
