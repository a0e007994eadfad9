"""Builds the code that stands in for a part of a program."""

import ast


def statements(place: ast.stmt | ast.expr, template: str, **parts: ast.expr | list[ast.stmt]) -> list[ast.stmt]:
    """The template, on the line of `place`, with each of its names that is among `parts` replaced."""

    class Fill(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST | list[ast.stmt]:
            return parts.get(node.id, node)

        def visit_Expr(self, node: ast.Expr) -> ast.AST | list[ast.stmt]:
            block = parts.get(node.value.id) if isinstance(node.value, ast.Name) else None
            return block if isinstance(block, list) else self.generic_visit(node)

    tree = ast.parse(template)
    for node in ast.walk(tree):
        ast.copy_location(node, place)
    return Fill().visit(tree).body  # type: ignore[no-any-return]


def expression(place: ast.expr, template: str, **parts: ast.expr) -> ast.expr:
    [statement] = statements(place, template, **parts)
    assert isinstance(statement, ast.Expr)
    return statement.value
