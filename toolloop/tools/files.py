"""Loading the files that declare tools. One that fails is set aside and reported, and the rest still load."""

import importlib
import pkgutil
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from toolloop import redaction
from toolloop.tools import function, registry


def load(package: ModuleType, taken: set[str]) -> None:
    sys.meta_path.append(_Neighbours(package))
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        try:
            importlib.import_module(module.name)
        except (Exception, SystemExit) as error:
            redaction.log_exception(f"{module.name} could not be imported.", error)
            name = module.name.rpartition(".")[2]
            registry.report(f"The file {name}.py is left out: {type(error).__name__}: {error}.")
    for declaration in function.declared:
        # A module that failed halfway is gone from sys.modules, and its functions may lack what they use.
        if declaration.namespace is not getattr(sys.modules.get(declaration.namespace["__name__"]), "__dict__", None):
            continue
        try:
            registry.add(declaration.make(), taken)
        except Exception as error:
            registry.report(f"The tool {declaration.name} is left out: {error}")


class _Neighbours(MetaPathFinder, Loader):
    """Lets `import helpers` find helpers.py beside a tool. It is asked last, so email.py there hides nothing."""

    def __init__(self, package: ModuleType) -> None:
        self._package = package

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if not path and PathFinder.find_spec(name, self._package.__path__) else None

    def exec_module(self, module: ModuleType) -> None:
        # The same module under both names, so that its code runs once.
        sys.modules[module.__name__] = importlib.import_module(f"{self._package.__name__}.{module.__name__}")
