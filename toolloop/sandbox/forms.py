"""Rewrites the statements and expressions that the sandbox lacks."""

import ast
from collections.abc import Iterator

from toolloop.sandbox import prelude
from toolloop.sandbox.templates import expression, statements

_LIBRARY = prelude.variable(prelude.FORMS)
# As in key=str.lower.
_TEXT_METHODS = {name for name in vars(str) if not name.startswith("_")} - {"maketrans"}


class Forms(ast.NodeTransformer):
    def __init__(self, tree: ast.AST) -> None:
        self._properties = {n.name for n in ast.walk(tree) if isinstance(n, ast.FunctionDef) and _is_property(n)}

    def visit_AsyncWith(self, node: ast.AsyncWith) -> ast.stmt:
        """Not as try and finally, through which the sandbox forgets an error's line."""
        self.generic_visit(node)
        for item in node.items:
            item.context_expr = expression(item.context_expr, f"{_LIBRARY}.Awaited(OF)", OF=item.context_expr)
        return ast.copy_location(ast.With(node.items, node.body), node)

    def visit_Delete(self, node: ast.Delete) -> list[ast.stmt] | ast.stmt:
        self.generic_visit(node)
        replaced = []
        for target in node.targets:
            match target:
                case ast.Name():
                    replaced += statements(node, f"{target.id} = None")
                case ast.Subscript(slice=ast.Slice()):
                    replaced += statements(node, "TARGET = []", TARGET=target)
                case ast.Subscript():
                    replaced += statements(node, "_toolloop_unused = OF.pop(KEY)", OF=target.value, KEY=target.slice)
                case _:
                    return node
        return replaced

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        if _is_property(node):
            node.name, node.decorator_list = f"_toolloop_get_{node.name}", []
        yields = [part for part in _own_nodes(node) if isinstance(part, ast.Yield | ast.YieldFrom)]
        values = [part.value for part in _own_nodes(node) if isinstance(part, ast.Expr)]
        # A generator that is sent values cannot be run ahead.
        if yields and all(part in values for part in yields):
            _Collect().generic_visit(node)
            node.body = statements(node, "_toolloop_items = []\nBODY\nreturn iter(_toolloop_items)", BODY=node.body)
        self.generic_visit(node)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        match node:
            # The sandbox makes a list of a generator expression.
            case ast.Call(func=ast.Name("next"), args=[ast.GeneratorExp() as items, *_]):
                node.args[0] = expression(items, "iter(ITEMS)", ITEMS=items)
            case ast.Call(func=ast.Attribute(day, "isocalendar"), args=[]):
                return expression(node, f"{_LIBRARY}.isocalendar(DAY)", DAY=day)
            case ast.Call(func=ast.Name("vars"), args=[instance]):
                return expression(node, f"{_LIBRARY}.attributes(OF)", OF=instance)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            return node
        if node.attr in self._properties:
            return expression(node, f"{_LIBRARY}.read(OF, {node.attr!r})", OF=node.value)
        if isinstance(node.value, ast.Name) and node.value.id == "str" and node.attr in _TEXT_METHODS:
            return expression(node, f"lambda text, *args: text.{node.attr}(*args)")
        if node.attr == "__class__":
            return expression(node, "type(OF)", OF=node.value)
        if node.attr == "__dict__":
            return expression(node, f"{_LIBRARY}.attributes(OF)", OF=node.value)
        if node.attr == "__name__" and not isinstance(node.value, ast.Call):
            return expression(node, f"{_LIBRARY}.name_of(OF)", OF=node.value)
        return node


class _Collect(ast.NodeTransformer):
    """Makes a generator's body gather its items in a list."""

    def visit_FunctionDef(self, node: ast.AST) -> ast.AST:
        return node

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef

    def visit_Yield(self, node: ast.Yield) -> ast.expr:
        return expression(node, "_toolloop_items.append(ITEM)", ITEM=node.value or expression(node, "None"))

    def visit_YieldFrom(self, node: ast.YieldFrom) -> ast.expr:
        return expression(node, "_toolloop_items.extend(ITEMS)", ITEMS=node.value)

    def visit_Return(self, node: ast.Return) -> list[ast.stmt]:
        value = statements(node, "VALUE", VALUE=node.value) if node.value else []
        return value + statements(node, "return iter(_toolloop_items)")


def _is_property(function: ast.FunctionDef) -> bool:
    return [ast.unparse(decorator) for decorator in function.decorator_list] == ["property"]


def _own_nodes(function: ast.AST) -> Iterator[ast.AST]:
    for node in ast.iter_child_nodes(function):
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            yield node
            yield from _own_nodes(node)
