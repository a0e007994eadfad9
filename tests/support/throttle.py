"""A limit on a server's requests, with Azure's headers."""

import math
import threading
import time
from collections import deque

from tests.support.server import Http


class Throttle:
    """At most `limit` requests in any `seconds`. Without `headers`, only a refusal tells of the limit."""

    def __init__(self, server, limit, seconds, headers=True):
        self.refusals, self._server, accepted, lock, answer = 0, server, deque(), threading.Lock(), server.answer

        def throttled(request):
            with lock:
                now = time.time()
                while accepted and accepted[0] <= now - seconds:
                    accepted.popleft()
                if len(accepted) >= limit:
                    self.refusals += 1
                    wait = {"retry-after-ms": str(math.ceil((accepted[0] + seconds - now) * 1000))}
                    return Http(429, {"error": {"code": "429", "message": "Rate limit exceeded."}}, wait)
                accepted.append(now)
                told = {
                    "x-ratelimit-remaining-requests": str(limit - len(accepted)),
                    "x-ratelimit-reset-requests": str(math.ceil(accepted[0] + seconds - now)),
                }
            reply = answer(request)
            return reply if isinstance(reply, Http) else Http(200, reply, told if headers else {})

        server.answer = throttled

    def remove(self):
        del self._server.answer
