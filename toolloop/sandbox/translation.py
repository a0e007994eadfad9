"""Ordinary Python, as the subset that the sandbox runs. A program that is within the subset is left as it is."""

import ast
import warnings
from dataclasses import dataclass

from toolloop.sandbox import prelude
from toolloop.sandbox.forms import Forms
from toolloop.sandbox.imports import Imports

# Parsing holds the interpreter's lock, even in a thread.
_LONGEST_CODE = 200_000
_FILE_NAME = "<program>"
# The likes of "\d" in a program are no matter for the app's log.
warnings.filterwarnings("ignore", module=_FILE_NAME)


@dataclass(frozen=True)
class Translation:
    code: str
    # Run before the code: the parts of the library that it uses.
    prelude: str = ""
    # If the code was changed: what the model wrote, and the changed tree, which has the model's line numbers.
    written: str = ""
    tree: ast.AST | None = None

    def written_lines(self, places: list[tuple[int, int]]) -> list[int]:
        """The model's line for each line and column of the code."""
        assert self.tree
        starts: dict[int, dict[int, int]] = {}
        for new, old in zip(_placed(ast.parse(self.code, _FILE_NAME)), _placed(self.tree), strict=False):
            starts.setdefault(new.lineno, {})[new.col_offset] = old.lineno
        lines, found = self.code.split("\n"), []
        for line, column in places:
            offset = len("".join(lines[line - 1 : line])[: column - 1].encode())
            on_line = starts.get(max((start for start in starts if start <= line), default=0), {0: 1})
            found.append(on_line.get(offset) or min(on_line.values()))
        return found


def translate(code: str) -> Translation:
    if len(code) > _LONGEST_CODE:
        return Translation(code)
    try:
        tree = ast.parse(code, _FILE_NAME)
        before = ast.dump(tree)
        tree = Forms(tree).visit(Imports(tree).visit(tree))
        if ast.dump(tree) == before:
            return Translation(code)
        changed = ast.unparse(ast.fix_missing_locations(tree))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        # The sandbox says what is wrong with it.
        return Translation(code)
    return Translation(changed, prelude.needed_by(tree), code, tree)


def _placed(tree: ast.AST) -> list[ast.stmt | ast.expr]:
    """Without constants, which an f-string may join or split when it is written out."""
    return [n for n in ast.walk(tree) if isinstance(n, ast.stmt | ast.expr) and not isinstance(n, ast.Constant)]
