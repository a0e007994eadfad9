"""Tests of the example app. They need no model and no Azure: copy them for your own tools."""

import pytest

from activities.get_inventory import get_inventory
from toolloop import ToolError, testing


def test_a_tool_gives_its_result_and_refuses_bad_arguments(monkeypatch):
    monkeypatch.setenv("INVENTORY_SOURCE", "sample")
    assert testing.call(get_inventory, {"sku": "sku_123"}) == {"sku": "sku_123", "available_units": 42}
    with pytest.raises(ToolError, match="Wrong arguments"):
        testing.call(get_inventory, {"sku": 123})


def test_a_question_goes_through_the_loop():
    run = testing.ask(
        "How many of sku_123 can we spare?",
        model=[
            [("get_inventory", {"sku": "sku_123"}), ("get_demand", {"sku": "sku_123"})],
            lambda results: f"{results[0]['available_units'] - results[1]['requested_units']} spare.",
        ],
        settings={"INVENTORY_SOURCE": "sample", "DEMAND_SOURCE": "sample"},
    )
    assert (run.status, run.answer) == ("completed", "11 spare.")
    assert [tool for tool, _, _ in run.calls] == ["get_inventory", "get_demand"]
