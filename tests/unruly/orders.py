"""Tools whose declarations a test can change between restarts, and tools that misbehave."""

import asyncio
import os
import threading
import time
from typing import Any

import httpx
from pydantic import BaseModel

from toolloop import ToolCall, ToolError, tool, web

DECLARED = {
    "asks": {"side_effects": True},
    "asks above 5": {"side_effects": True, "approval": lambda arguments: arguments["units"] > 5},
    "never asks": {"side_effects": True, "approval": False},
    "reads": {},
    "needs a role": {"side_effects": True, "role": "Buyer"},
}[os.environ.get("TEST_DECLARED", "asks")]


@tool(timeout=float(os.environ.get("TEST_TIMEOUT", 30)), **DECLARED)
async def order(item: str, units: int, call: ToolCall) -> dict:
    """Order units."""
    body = {"item": item, "key": call.key, "at": time.time()}
    return (await web.fetch("The backend", "POST", f"{os.environ['TEST_BACKEND']}/order", json=body)).json()


@tool(side_effects=True, approval=False)
def pay(item: str) -> dict:
    """Pay, on a thread."""
    return httpx.post(f"{os.environ['TEST_BACKEND']}/pay", json={"item": item}, timeout=60, verify=False).json()


@tool
async def read(item: str) -> dict:
    """Read."""
    return (await web.fetch("The backend", "POST", f"{os.environ['TEST_BACKEND']}/read", json={"item": item})).json()


@tool(timeout=0.2)
def hang() -> int:
    """Never return."""
    threading.Event().wait()


@tool(timeout=0.2, retries=0)
async def ignore_the_timeout() -> int:
    """Never return, whatever it is told."""
    while True:
        try:  # noqa: SIM105
            await asyncio.sleep(60)
        except BaseException:
            pass


@tool
def ship(lane: str | None = "slow", note: str | None = None) -> list[str | None]:
    """Ship."""
    return [lane, note]


@tool
def measure(size: tuple[int, int], tags: list) -> tuple[int, str]:
    """Measure."""
    return size[0] * size[1], "mm"


class Reading(BaseModel):
    figure: float | None
    more: Any = None


@tool
async def misbehave(how: str, call: ToolCall) -> Reading | dict | list[int]:
    """Do what tools should not."""
    if how == "untitled source":
        call.cite(None, "https://example.com/page")
        call.cite("No address", None)
    if error := {
        "cancelled": asyncio.CancelledError(),
        "exit": SystemExit(),
        "odd error": ToolError(404, KeyError("x")),
    }.get(how):
        raise error
    return {
        "nan": Reading(figure=float("nan")),
        "nan in any": Reading(figure=1, more=[float("inf")]),
        "nan in dict": {"mean": float("nan")},
        "generator": (number for number in range(3)),
    }.get(how, {})
