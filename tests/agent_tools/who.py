"""Tools that use what the request says of who is asking."""

import os

from toolloop import ToolCall, ToolError, tool, web


@tool
async def my_orders(call: ToolCall) -> dict:
    """List the user's orders."""
    body = {"user": call.user, "context": dict(call.context), "run": call.run_id}
    return (await web.fetch("The backend", "POST", os.environ["TEST_BACKEND"], json=body)).json()


@tool
def crash(call: ToolCall) -> int:
    """Fail, and quote the context."""
    raise KeyError(f"nothing for {call.context}")


@tool(side_effects=True)
def refuse(call: ToolCall) -> int:
    """Refuse, and quote the context."""
    raise ToolError("denied", f"{call.context['ticket']} with {call.context['deep']['pins']} is not valid.")
