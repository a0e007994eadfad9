"""Points a program at our library for the modules, and the names in modules, that the sandbox lacks."""

import ast

from toolloop.sandbox import prelude
from toolloop.sandbox.templates import expression, statements

# The sandbox does not evaluate annotations, so what is imported for them can be anything.
_FOR_ANNOTATIONS = ("__future__", "collections.abc")


class Imports(ast.NodeTransformer):
    def __init__(self, tree: ast.AST) -> None:
        nodes = list(ast.walk(tree))
        imported = [alias for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        self._modules = {alias.asname or alias.name: alias.name for alias in imported}
        self._returns_exceptions = any(
            (isinstance(node, ast.keyword) and node.arg == "return_exceptions")
            or (isinstance(node, ast.Constant) and node.value == "return_exceptions")
            for node in nodes
        )

    def visit_Import(self, node: ast.Import) -> list[ast.stmt] | ast.stmt:
        if not any(alias.name in prelude.ADDED for alias in node.names):
            return node
        lines = []
        for alias in node.names:
            name = alias.asname or alias.name
            if alias.name not in prelude.ADDED:
                lines.append(f"import {ast.unparse(alias)}")
            else:
                lines.append("pass" if "." in name else f"{name} = {prelude.variable(alias.name)}")
        return statements(node, "\n".join(lines))

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt] | ast.stmt:
        module, lines, is_changed = node.module or "", [], False
        for alias in node.names:
            ours = self._stand_ins(module, alias)
            is_changed = is_changed or bool(ours)
            if not ours or (alias.name == "*" and module in prelude.EXTENDED):
                lines.append(f"from {module} import {ast.unparse(alias)}")
            lines += ours
        return statements(node, "\n".join(lines)) if is_changed else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        match node.value:
            case ast.Name() | ast.Attribute(value=ast.Name()) if isinstance(node.ctx, ast.Load):
                module = self._modules.get(ast.unparse(node.value), "")
                if module in prelude.ADDED and isinstance(node.value, ast.Attribute):
                    return expression(node, f"{prelude.variable(module)}.{node.attr}")
                if module in prelude.EXTENDED and node.attr in self._ours(module):
                    return expression(node, f"{prelude.variable(module)}.{node.attr}")
        return self.generic_visit(node)

    def _stand_ins(self, module: str, alias: ast.alias) -> list[str]:
        name = alias.asname or alias.name
        if alias.name == "*":
            return [f"{each} = {prelude.variable(module)}.{each}" for each in self._ours(module)]
        if module in _FOR_ANNOTATIONS or (module, alias.name) == ("typing", "Awaitable"):
            return [f"from typing import Any as {name}"]
        if (submodule := f"{module}.{alias.name}") in prelude.ADDED:
            return [f"{name} = {prelude.variable(submodule)}"]
        if module in prelude.ADDED or alias.name in self._ours(module):
            return [f"{name} = {prelude.variable(module)}.{alias.name}"]
        return []

    def _ours(self, module: str) -> list[str]:
        if module not in prelude.EXTENDED + prelude.ADDED:
            return []
        return [name for name in prelude.names(module) if name != "gather" or self._returns_exceptions]
