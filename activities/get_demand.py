from typing import TypedDict

from activities.stock.lookup import Source
from toolloop import Settings, ToolCall, tool


class Demand(TypedDict):
    sku: str
    requested_units: int | float


def _source(settings: Settings) -> Source:
    return Source(settings, "DEMAND", "requested_units")


@tool(needs="DEMAND_SOURCE", check=lambda call: call.app.shared(_source).check())
async def get_demand(sku: str, call: ToolCall) -> Demand:
    """Get the units of a SKU that customers have requested."""
    return {"sku": sku, "requested_units": await call.app.shared(_source).units(sku)}
