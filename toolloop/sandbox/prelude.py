"""Turns the files in library/ into code that sets them up inside the sandbox, which cannot import them."""

import ast
import builtins
import textwrap
from functools import cache
from pathlib import Path

# Modules of which the sandbox has a part, and those that it lacks altogether.
EXTENDED = ("asyncio", "collections", "dataclasses", "datetime", "functools")
ADDED = ("heapq", "io", "operator", "pprint", "string", "urllib.parse")
FORMS = "forms"


def variable(module: str) -> str:
    """Where a program finds our part of a module."""
    return f"_toolloop_{module.replace('.', '_')}"


@cache
def names(module: str) -> list[str]:
    for node in _tree(module).body:
        match node:
            case ast.Assign(targets=[ast.Name("__all__")]):
                return list(ast.literal_eval(node.value))
    raise LookupError(f"The library's {module} has no __all__.")


def needed_by(tree: ast.AST) -> str:
    used = _names_in(tree)
    return "".join(_set_up(module) for module in (*EXTENDED, *ADDED, FORMS) if variable(module) in used)


@cache
def _set_up(module: str) -> str:
    """A function keeps the file's names from the program's, and its defaults keep a program's `max = 5` out."""
    kept = ", ".join(f"{name}={name}" for name in sorted(_names_in(_tree(module)) & vars(builtins).keys()))
    exports = "".join(f"\nexports.{name} = {name}" for name in names(module))
    body = f"{ast.unparse(_tree(module))}\nclass module: pass\nexports = module(){exports}\nreturn exports"
    return f"def _toolloop_load({kept}):\n{textwrap.indent(body, '    ')}\n{variable(module)} = _toolloop_load()\n"


@cache
def _tree(module: str) -> ast.Module:
    return ast.parse((Path(__file__).with_name("library") / f"{module.replace('.', '_')}.py").read_bytes())


def _names_in(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
