"""The example app, which `toolloop init` copies. The wheel carries it; in the repository it is the top folder."""

import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

_PACKAGED = Path(__file__).with_name("example")
FOLDER = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[1]


def orchestrator() -> Callable[..., Any]:
    """For an app that has no orchestrators/tool_loop.py of its own."""
    tool_loop: Callable[..., Any] = runpy.run_path(str(FOLDER / "orchestrators" / "tool_loop.py"))["tool_loop"]
    return tool_loop
