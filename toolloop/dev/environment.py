"""Finding the app that the command works on, and its settings."""

import importlib
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from toolloop import template
from toolloop.app import Toolloop
from toolloop.errors import SettingsError

SETTINGS_FILE = Path("local.settings.json")


def load_settings_file() -> None:
    """Into the environment, where tools read their settings too. As in Core Tools, what is there already wins."""
    if not SETTINGS_FILE.exists():
        return
    try:
        document = json.loads(SETTINGS_FILE.read_bytes())
        values = document.get("Values", {}).items()
    except (ValueError, AttributeError) as error:
        raise SettingsError(f'{SETTINGS_FILE} is not a JSON object with "Values": {error}.') from None
    if document.get("IsEncrypted"):
        raise SettingsError(f"{SETTINGS_FILE} is encrypted; run `func settings decrypt`.")
    for name, value in values:
        if value is not None:
            os.environ.setdefault(name, value if isinstance(value, str) else json.dumps(value))


def load_app(say: Callable[[str], None]) -> tuple[Any, Toolloop]:
    """The app in the current folder; with none there, the example."""
    has_own = Path("function_app.py").exists()
    if not has_own and any(b"toolloop" in file.read_bytes() for file in Path("activities").glob("*.py")):
        tools = os.environ["TOOLLOOP_TOOLS"] = os.environ.get("TOOLLOOP_TOOLS") or "activities"
        say(f"Using the example app with the tools in {tools}; `toolloop init .` makes your own.")
    if not has_own and not Path("agents").is_dir():
        os.environ["TOOLLOOP_AGENTS"] = os.environ.get("TOOLLOOP_AGENTS") or str(template.FOLDER / "agents")
    sys.path.insert(0, str(Path.cwd() if has_own else template.FOLDER))
    for value in vars(importlib.import_module("function_app")).values():
        if isinstance(loop := getattr(value, "__dict__", {}).get("toolloop"), Toolloop):
            return value, loop
    raise SettingsError("function_app.py in this folder does not call toolloop.register(app).")
