"""A SKU's figure from the JSON that an endpoint answers, such as an OData service's."""

import re
from collections.abc import Iterator
from typing import Any

from activities.stock.access import web_page_message
from activities.stock.column import Column
from activities.stock.headings import bad_source, fold
from activities.stock.repeats import check_repeats, exact_sum
from toolloop import ToolError, web
from toolloop.tables.decoding import is_html
from toolloop.tables.numbers import parse_units
from toolloop.tables.refusals import some

_NEXT_PAGE = re.compile(
    r"(?:^|[.@])(?:\w*nextLink|__next|has_?more)$|^[^[]*(?<![^.])next(?:_?(?:page|cursor|records)\w*|\.href)?$", re.I
)
_NEXT_LINK_HEADER = re.compile(r'rel="?next\b', re.IGNORECASE)


def read_units(reply: web.Reply, sku: str, column: Column) -> int | float:
    if is_html(reply.ok().body):
        raise ToolError("upstream_error", web_page_message(column.prefix))
    if reply.body.lstrip().startswith(b"<"):
        advice = f"For OData, add $format=json to {column.prefix}_SOURCE."
        raise ToolError("upstream_error", f"{reply.service} answered with XML or HTML, not JSON. {advice}")
    whole = reply.json()
    body = _only_rows_of(sku, whole, column) if column.sku_field else whole
    found, from_rows = _pick(body, column)
    no_rows = found == [] or (bool(column.units_field) and _is_empty_list(body))
    if (from_rows or no_rows) and _has_next_page(whole, reply):
        raise bad_source(
            f"{reply.service} has a next page, so the figure would be partial. "
            f"Make the query in {column.prefix}_SOURCE ask for larger pages, fewer rows or their total."
        )
    if no_rows:
        raise ToolError("unknown_sku", f"There is no SKU {sku!r:.100}.")
    try:
        values = [_number(value) for value in (found if from_rows and isinstance(found, list) else [found])]
    except ValueError:
        fields = some(dict.fromkeys(path for path, _ in _fields(body) if "__metadata" not in path), 40)
        raise bad_source(
            f"{reply.service} gave no number for {column.name}{' in one or more rows' * from_rows}. "
            f"Set {column.prefix}_UNITS_FIELD to the path of the units. Fields found: {fields or 'none'}."
        ) from None
    if len(values) > 1:
        check_repeats(f"SKU {sku!r:.100}", values, some(map(str, values)), column)
    return exact_sum(values) if column.repeats == "sum" else values[0]


def _pick(body: Any, column: Column) -> tuple[Any, bool]:
    # A plain name, such as 在庫数, need not be quoted as JMESPath would have it.
    if isinstance(body, dict) and not isinstance(body.get(column.name, []), list):
        return body[column.name], False
    if not column.units_field:
        return None, False
    from activities.stock.paths import pick

    found, from_rows = pick(body, column)
    return found, from_rows or isinstance(found, list)


def _number(value: object) -> int | float:
    # SAP writes a negative as 5.000-.
    if isinstance(value, str) and value.rstrip().endswith("-"):
        value = f"-{value.strip()[:-1]}"
    return parse_units(value)


def _only_rows_of(sku: str, body: Any, column: Column) -> Any:
    """The reply without other SKUs' rows, which a search gives, and so does a service that ignores a filter."""
    field = column.sku_field
    codes = {str(value).strip() for path, value in _fields(body) if path == field or path.endswith(f".{field}")}
    if not codes and not _is_empty_list(body):
        raise bad_source(f"The reply has no field {field}. Correct or remove {column.prefix}_SKU_FIELD.")
    own = {sku} & codes or {code for code in codes if fold(code) == fold(sku)}
    key = field.rpartition(".")[2]

    def is_other(row: Any) -> bool:
        return isinstance(row, dict) and key in row and str(row[key]).strip() not in own

    def pruned(node: Any) -> Any:
        if isinstance(node, list):
            return [pruned(row) for row in node if not is_other(row)]
        # Within the SKU's own row, a field of the same name belongs to something else, such as a warehouse.
        if isinstance(node, dict) and key not in node:
            return {name: pruned(value) for name, value in node.items()}
        return [] if is_other(node) else node

    return pruned(body)


def _is_empty_list(body: Any) -> bool:
    """Whether the reply is an empty list, bare or in OData's wrapping."""
    for wrapper in ("d", "results", "value"):
        if isinstance(body, dict):
            body = body.get(wrapper, body)
    return bool(body == [])


def _has_next_page(body: Any, reply: web.Reply) -> bool:
    if _NEXT_LINK_HEADER.search(reply.headers.get("link", "")):
        return True
    return any(map(_NEXT_PAGE.search, {path for path, value in _fields(body) if value}))


def _fields(node: Any, path: str = "") -> Iterator[tuple[str, object]]:
    """Each plain value, with its path in the form of `value[].inventory`."""
    if isinstance(node, dict):
        for name, value in node.items():
            yield from _fields(value, f"{path}.{name}" if path else name)
    elif isinstance(node, list):
        for item in node:
            yield from _fields(item, f"{path}[]")
    else:
        yield path, node
