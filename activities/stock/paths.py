"""Picking figures out of a JSON reply with JMESPath."""

from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.visitor import TreeInterpreter

from activities.stock.column import Column
from activities.stock.headings import bad_source
from toolloop.errors import SettingsError

_WHOLE_ROW = {"type": "identity", "children": []}


class Gap(Exception):
    """A row lacks the field, or has null in it."""


class _Interpreter(TreeInterpreter):  # type: ignore[misc]
    """JMESPath drops such a row from `value[].units`. A sum would be partial, and a typo look like an unknown SKU."""

    went_through_rows = False

    def visit(self, node: dict[str, Any], value: Any) -> Any:
        result = super().visit(node, value)
        if node["type"].endswith("projection") and result is not None:
            self.went_through_rows = True
            source, _, *condition = node["children"]
            if len(super().visit({**node, "children": [source, _WHOLE_ROW, *condition]}, value)) > len(result):
                raise Gap
        return result


def pick(body: Any, column: Column) -> tuple[Any, bool]:
    """What the units field selects, or None if any row lacks it; and whether it is drawn from a list of rows."""
    setting = f"{column.prefix}_UNITS_FIELD"
    try:
        expression = jmespath.compile(column.units_field)
    except JMESPathError:
        raise SettingsError(
            f'{setting} is not a JMESPath, such as value[].inventory. Quote a name that is not plain ASCII: d."在庫数".'
        ) from None
    interpreter = _Interpreter()
    try:
        return interpreter.visit(expression.parsed, body), interpreter.went_through_rows
    except Gap:
        return None, True
    except (JMESPathError, TypeError) as error:
        raise bad_source(f"{setting} does not fit the reply: {error!s:.200}.") from None
