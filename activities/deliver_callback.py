"""Posts the run document to `callback_url`: when the run has ended or, given a step, while an approval is pending."""

import logging
import time

from toolloop import backoff
from toolloop.contracts import Plan, Task
from toolloop.errors import ToolError, ToolUnavailable
from toolloop.journal import store
from toolloop.journal.entries import Callback
from toolloop.journal.run import Run
from toolloop.runs import callbacks, views

_RETRY_SECONDS, _LONGEST_PAUSE = 2 * 3600, 600


async def deliver_callback(run: Run, task: Task) -> Plan:
    final = "step" not in task
    document = await views.run_document(run)
    # Read last, because erasure removes it.
    callback = await store.read(run.callback_key, Callback)
    if callback is None or not (final or document.approvals):
        return {}
    try:
        await callbacks.send(callback.url, document)
    except ToolError as error:
        tries, since = task.get("tries", 0), task.get("since", time.time())
        if isinstance(error, ToolUnavailable) and (
            due := backoff.due(tries, error.retry_after, since, _RETRY_SECONDS, _LONGEST_PAUSE)
        ):
            again: Task = task | {"tries": tries + 1, "since": since, "due": due}
            # A decision makes an approval's callback needless, and must not wait for it.
            return {"then": again} if final else {"calls": [again | {"wakes": True}]}
        logging.getLogger("toolloop").warning("The callback of run %s was not delivered. %s", run.id, error.message)
    if final:
        await store.remove(run.callback_key)
    return {}
