from typing import TypedDict

from activities.stock.lookup import Source
from toolloop import Settings, ToolCall, tool


class Inventory(TypedDict):
    sku: str
    available_units: int | float


def _source(settings: Settings) -> Source:
    return Source(settings, "INVENTORY", "available_units")


@tool(needs="INVENTORY_SOURCE", check=lambda call: call.app.shared(_source).check())
async def get_inventory(sku: str, call: ToolCall) -> Inventory:
    """Get the units of a SKU that are in stock."""
    return {"sku": sku, "available_units": await call.app.shared(_source).units(sku)}
