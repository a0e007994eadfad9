"""What a tool's file needs, as in `from toolloop import ToolError, tool`; and `register`, for function_app.py."""

from toolloop import web
from toolloop.app import Toolloop, register
from toolloop.callers import Caller
from toolloop.errors import ToolError, ToolUnavailable
from toolloop.settings import Settings
from toolloop.tools.base import ToolCall
from toolloop.tools.function import tool

__all__ = ["Caller", "Settings", "ToolCall", "ToolError", "ToolUnavailable", "Toolloop", "register", "tool", "web"]
