"""Finding the app's tools. A file, function or operation that fails is set aside and reported; the rest still load."""

import importlib
import pkgutil
import re
import sys
from collections.abc import Iterable, Iterator
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from types import ModuleType

from toolloop import redaction
from toolloop.errors import SettingsError
from toolloop.settings import Settings
from toolloop.tools import function
from toolloop.tools.base import Tool
from toolloop.tools.toolbox import reported

# A name must do for a model, a Functions host and a Python program alike.
NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")


def load(package: ModuleType | None, settings: Settings, functions: Iterable[str]) -> tuple[dict[str, Tool], list[str]]:
    """The tools by name, and the problems. `functions` is the names of the app's other functions."""
    tools: dict[str, Tool] = {}
    empty = ModuleSpec("toolloop_tools", None, is_package=True)
    package = package or sys.modules.setdefault(empty.name, module_from_spec(empty))
    # The host compares names without case.
    taken, problems = {"host", *map(str.lower, functions)}, list(_import_files(package, settings))

    def add(tool: Tool, advice: str = "") -> None:
        if not NAME.fullmatch(tool.name):
            problems.append(f"The tool name {tool.name!r} must be a letter, then up to 63 letters, digits or _.")
        elif tool.name.lower() in taken:
            problems.append(f"The tool name {tool.name} is taken by another tool or function of the app.{advice}")
        else:
            taken.add(tool.name.lower())
            tools[tool.name] = tool

    for declaration in function.declared:
        # A module that failed halfway is gone from sys.modules, and its functions may lack what they use.
        if declaration.namespace is getattr(sys.modules.get(declaration.namespace["__name__"]), "__dict__", None):
            try:
                add(declaration.make())
            except Exception as error:
                problems.append(f"The tool {declaration.name} is left out: {error}")
    if settings.text("TOOLLOOP_OPENAPI"):
        from toolloop.tools import openapi

        operations, left_out = openapi.load(settings)
        problems += left_out
        for operation in operations:
            add(operation, " Give its API a prefix in TOOLLOOP_OPENAPI.")
    return tools, list(map(reported, problems))


def _import_files(package: ModuleType, settings: Settings) -> Iterator[str]:
    if folder := settings.text("TOOLLOOP_TOOLS"):
        if not settings.path(folder).is_dir():
            raise SettingsError(f"TOOLLOOP_TOOLS names {folder}, which is not a folder.")
        # As part of the package, a file there can be called email.py, or replace a built-in tool's file.
        package.__path__ = [str(settings.path(folder).resolve()), *package.__path__]
    sys.meta_path.append(_Neighbours(package))
    for module in pkgutil.iter_modules(package.__path__):
        try:
            importlib.import_module(f"{package.__name__}.{module.name}")
        except (Exception, SystemExit) as error:
            redaction.log_exception(f"{module.name}.py could not be imported.", error)
            yield f"The file {module.name}.py is left out: {type(error).__name__}: {error}."


class _Neighbours(MetaPathFinder, Loader):
    """Lets `import helpers` find helpers.py beside a tool. It is asked last, so email.py there hides nothing."""

    def __init__(self, package: ModuleType) -> None:
        self._package = package

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if not path and PathFinder.find_spec(name, self._package.__path__) else None

    def exec_module(self, module: ModuleType) -> None:
        # The same module under both names, so that its code runs once.
        sys.modules[module.__name__] = importlib.import_module(f"{self._package.__name__}.{module.__name__}")
