"""Runs untrusted code in pydantic-monty, up to the point where it waits for tools."""

from toolloop.sandbox.guide import GUIDE
from toolloop.sandbox.pool import Sandbox
from toolloop.sandbox.program import Program, Progress
from toolloop.sandbox.session import Session

__all__ = ["GUIDE", "Program", "Progress", "Sandbox", "Session"]
