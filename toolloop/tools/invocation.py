"""One try of a tool's own code. Whatever that does, it ends in a result or a ToolError, and in time."""

import asyncio
from collections.abc import Awaitable, Callable

from toolloop import jsontext, limits, redaction, web
from toolloop.errors import Accepted, Failure, ToolError, ToolUnavailable
from toolloop.journal.entries import Result, Source
from toolloop.jsontext import Json
from toolloop.tools.base import Tool, ToolCall


async def invoke(tool: Tool, call: ToolCall, work: Callable[[], Awaitable[Json]]) -> Result:
    """Raises ToolError, or Accepted. `work` begins before this first yields to the event loop."""
    # A task of its own, because a tool can swallow the cancellation that a timeout sends it.
    running = asyncio.Task(_contained(tool, call, work), loop=asyncio.get_running_loop(), eager_start=True)
    try:
        if not running.done():
            await asyncio.wait([running], timeout=tool.policy.timeout)
    finally:
        timed_out = running.cancel()
    outcome = _too_slow(tool) if timed_out else running.result()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def unexpected(tool: Tool, run_id: str, error: BaseException) -> ToolError:
    redaction.log_exception(f"The tool {tool.name} failed in run {run_id}.", error)
    return ToolError("tool_failed", f"{tool.name} failed unexpectedly; the app's log has the details.")


async def _contained(tool: Tool, call: ToolCall, work: Callable[[], Awaitable[Json]]) -> Result | Exception:
    try:
        output = tool.write_result(await work())
        if (size := len(output.encode())) > (limit := limits.TOOL_RESPONSE_BYTES):
            raise ToolError("too_large", f"The result of {tool.name} is over the limit of {limit // limits.MB} MB.")
        sources = [Source(title=_text(title), url=_text(url)) for title, url in call.sources]
        mask = redaction.json_without_secrets
        masked = await asyncio.to_thread(mask, output) if size > limits.MB else mask(output)
        return Result(output=masked, sources=sources)
    except (ToolError, Accepted) as error:
        return error
    except Failure as error:
        return ToolError(error.code, error.message)
    except TimeoutError:
        return _too_slow(tool)
    # Also CancelledError and SystemExit, which would end the activity without a word, or the worker.
    except BaseException as error:
        if (task := asyncio.current_task()) and task.cancelling():
            return _too_slow(tool)
        passing = web.outage(f"The service behind {tool.name}", error) if isinstance(error, Exception) else None
        return passing or unexpected(tool, call.run_id, error)


def _too_slow(tool: Tool) -> ToolUnavailable:
    return ToolUnavailable(f"{tool.name} did not finish within {tool.policy.timeout:g} seconds.")


def _text(text: str) -> str:
    return jsontext.clip(jsontext.encodable(redaction.without_secrets(text)), 2000)
