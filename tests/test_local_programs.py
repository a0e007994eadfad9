"""Programs in our own sandbox."""

import json
from pathlib import Path

import pytest

from tests.support.model import Turn, calls, run_program, say
from tests.support.server import eventually
from toolloop import limits

ONE_BY_ONE = """
short = []
for n in range(1, 101):
    sku = f"sku_{n:03}"
    if (await get_inventory(sku=sku))["available_units"] < (await get_demand(sku=sku))["requested_units"]:
        short.append(sku)
short
"""
GATHERED = """
import asyncio
skus = [f"sku_{n:03}" for n in range(1, 101)]
rows = await asyncio.gather(*[tool(sku=sku) for sku in skus for tool in (get_inventory, get_demand)])
[a["sku"] for a, b in zip(rows[::2], rows[1::2]) if a["available_units"] < b["requested_units"]]
"""


def outcome(app, model, code, **fields):
    model.script(run_program(code), say("Done."))
    run = app.ask(programs="local", **fields)
    return run, model.requests[-1].results[-1]


@pytest.mark.parametrize("code", [ONE_BY_ONE, GATHERED], ids=["one by one", "gathered"])
def test_a_hundred_skus_take_two_model_requests(each_app, model, short_skus, code):
    run, result = outcome(each_app, model, code)
    assert result["result"] == [sku for sku in short_skus if sku <= "sku_100"]
    assert (len(model.requests), run["usage"]["tool_calls"]) == (2, 200)
    assert len(model.requests[1].results) == 1 and "sku_001" not in model.requests[1].text


def test_callable_tools_are_described_as_signatures(each_app, model):
    outcome(each_app, model, "1")
    tools = model.requests[0].tools
    described = tools["run_program"]["parameters"]["properties"]["code"]["description"]
    assert 'async def get_inventory(*, sku: str) -> {"sku": str, "available_units": float}' in described
    assert "programs_only" in described and "programs_only" not in tools
    assert "direct_only" not in described and "salaries" not in described


def test_large_programs_finish(app, model):
    gathered = "import asyncio\nlen(await asyncio.gather(*[get_demand(sku='sku_001') for _ in range(2000)]))"
    run, result = outcome(app, model, gathered)
    assert (result["result"], run["usage"]["tool_calls"]) == (2000, 2000)
    _, result = outcome(app, model, "sum([(await get_demand(sku='sku_123'))['requested_units'] for _ in range(500)])")
    assert result["result"] == 500 * 31


def test_printing_and_values_that_are_not_json(app, model):
    _, result = outcome(app, model, "print('前')\nawait lookup(item='a')\nprint('後')\n({1}, range(2), None)")
    assert result == {"printed": "前\n後\n", "result": [[1], "range(0, 2)", None]}
    assert outcome(app, model, "float('nan')")[1]["result"] == "nan"


def test_a_failed_call_raises_and_the_model_hears_of_it_even_when_caught(app, model):
    code = "try:\n    n = (await get_demand(sku='nope'))['requested_units']\nexcept RuntimeError:\n    n = 0\nn"
    run, result = outcome(app, model, code)
    assert result["result"] == 0 and result["failed_calls"][0]["code"] == "unknown_sku"
    assert run["failed_calls"][0]["tool"] == "get_demand"


@pytest.mark.parametrize(
    ("code", "error", "words"),
    [
        ("x = 1\nawait get_demand(sku='nope')", "program_error", "line 2"),
        ("x = 1\n\ndef broken(:", "program_error", "line 3"),
        ("while True:\n    pass", "cpu_limit", "5 seconds"),
        ("hog = []\nwhile True:\n    hog.append('x' * 1000000)", "memory_limit", "128 MB"),
        ("open('log').read()", "program_error", "PermissionError"),
        ("import os\nos.environ['OPENAI_MODEL']", "program_error", "not supported"),
        ("await get_demand(sku='time limit exceeded')", "program_error", "unknown_sku"),
        ("import socket", "program_error", "No module named"),
        ("print('x' * 100000)", "output_limit", "40 KB"),
        ("list(range(100000))", "output_limit", "40 KB"),
        ("import asyncio\nawait asyncio.gather(*[lookup(item='a') for _ in range(5001)])", "call_limit", "5000"),
        ("await lookup(item='x' * 9000000)", "call_limit", "8 MB"),
        ("[['x' * 1000] * 2000] * 2000", "output_limit", "40 KB"),
        ("await lookup(item=[['x' * 1000] * 2000] * 2000)", "call_limit", "8 MB"),
        ("class Box: pass\nbox = Box()\nbox.rows = [[b'x' * 1000] * 2000] * 2000\nbox", "output_limit", "40 KB"),
        ("while True:\n    print('x' * 1000000)", "output_limit", "40 KB"),
        ("10**100000", "output_limit", "40 KB"),
        ("await lookup('a', 'b')", "program_error", "keyword arguments"),
        ("await lookup(item={1})", "program_error", "JSON"),
        ("await lookup(item=1)", "program_error", "invalid_arguments"),
        ("send_mail()", "program_error", "without awaiting"),
        ("await direct_only()", "program_error", "not_allowed"),
        ("await salaries()", "program_error", "NameError"),
    ],
)
def test_a_bad_program_is_an_error_that_the_model_can_correct(app, model, backend, code, error, words):
    run, result = outcome(app, model, code)
    assert result["error"]["code"] == error and words in result["error"]["message"]
    assert run["status"] == "completed" and "run_program" in [call["tool"] for call in run["failed_calls"]]
    assert not backend.received


def test_a_program_that_catches_a_failed_gather_keeps_its_result(app, model):
    code = """
import asyncio
async def twice(sku):
    return [await get_demand(sku=sku) for _ in range(2)]
try:
    await asyncio.gather(twice("sku_001"), twice("nope"), twice("sku_002"))
except RuntimeError:
    print("Gave up.")
"""
    assert outcome(app, model, code)[1]["printed"] == "Gave up.\n"


def test_cpu_time_adds_up_over_a_programs_waits(app, model):
    code = "while True:\n    await get_demand(sku='sku_001')\n    for _ in range(5000000):\n        pass"
    assert outcome(app, model, code)[1]["error"]["code"] == "cpu_limit"


def test_other_runs_carry_on_beside_an_endless_loop(app, model):
    model.script(run_program("while True:\n    pass"), run_program("6 * 7"), otherwise=say("Done."))
    spinning = app.begin(programs="local")
    eventually(lambda: model.requests)
    assert app.ask(programs="local")["failed_calls"] == []
    assert app.get(f"/runs/{spinning['run_id']}").json()["status"] == "running"
    assert app.finish(spinning)["failed_calls"][0]["code"] == "cpu_limit"


def test_programs_and_direct_calls_share_a_turn(each_app, model):
    first, second = ({"code": f"[await lookup(item=c) for c in '{items}']"} for items in ("ab", "c"))
    model.script(
        calls(("run_program", first), ("lookup", {"item": "d"}), ("run_program", second), ("run_program", {})),
        say("Done."),
    )
    each_app.ask(programs="local")
    one, direct, two, broken = model.requests[1].results
    assert (one["result"], direct, two["result"]) == (
        [{"value": "a"}, {"value": "b"}],
        {"value": "d"},
        [{"value": "c"}],
    )
    assert broken["error"]["code"] == "invalid_arguments"


def test_with_programs_off_every_tool_is_direct(each_app, model):
    model.script(Turn(calls=[("programs_only", {}), ("run_program", {"code": "1"})]), say("Done."))
    assert [call["code"] for call in each_app.ask(programs="off")["failed_calls"]] == ["unknown_tool"]
    assert not model.requests[0].tools.keys() & {"run_program", "programmatic_tool_calling"}
    assert model.requests[1].results[0] == {"value": "done"}


def test_a_program_sees_the_same_clock_and_dice_after_a_restart(new_app, model, backend):
    code = """
import datetime, random
for _ in range(2):
    await lookup(item=f"{random.random()} {datetime.datetime.now()} {list({'a', 'b', 'c'})}")
await place_order(units=random.randint(1, 10**9))
"""
    app = new_app()
    model.script(run_program(code), say("Done."))
    run = app.ask(programs="local", return_on_approval=True)
    app.restart()
    app.decide(run)
    assert app.finish(run)["failed_calls"] == []
    assert len(backend.received) == 3


def test_a_reply_starts_only_so_many_programs(app, model):
    model.script(calls(*[("run_program", {"code": "1"})] * (limits.PROGRAMS_PER_REPLY + 1)), say("Done."))
    assert [failed["code"] for failed in app.ask(programs="local")["failed_calls"]] == ["call_limit"]


MODEL_WRITTEN = json.loads(Path(__file__).with_name("model-written-programs.json").read_text())["programs"]
# For each, a part of what it prints, and how many of its calls name a SKU that the sample data lacks.
EXPECTED = [
    ("difference: ", 0),
    ("failed: []", 0),
    ("sku_215 ERROR RuntimeError", 15),
    ("checked 100, short ", 0),
    ("sku_999 FAILED", 2),
    ("example.jp ['aluminium price', 'copper price', 'steel price']", 0),
    ("runs out 20", 0),
    ("ok: 200, failed: 100", 400),
]


@pytest.mark.parametrize("number", range(len(MODEL_WRITTEN)))
def test_a_models_first_attempt_runs(new_app, model, backend, number):
    backend.answer = lambda _: {"results": [{"title": "Prices", "url": "https://www.Example.jp/a?b", "content": "…"}]}
    app = new_app(SEARCH_PROVIDER="searxng", SEARCH_ENDPOINT=backend.url)
    _, result = outcome(app, model, MODEL_WRITTEN[number])
    words, failures = EXPECTED[number]
    assert "error" not in result and words in result["printed"]
    assert result.get("failed_call_count", 0) == failures


def test_a_lone_argument_needs_no_keyword(app, model):
    assert outcome(app, model, "(await get_demand('sku_123'))['requested_units']")[1]["result"] == 31


def test_a_program_that_waits_at_a_semaphore_survives_a_restart(new_app, model, backend):
    code = """
import asyncio
lock = asyncio.Lock()
async def order(units):
    async with lock:
        await lookup(item=str(units))
        return await (place_order(units=units) if units == 2 else lookup(item="none"))
len(await asyncio.gather(order(1), order(2), order(3), return_exceptions=True))
"""
    app = new_app()
    model.script(run_program(code), say("Done."))
    run = app.ask(programs="local", return_on_approval=True)
    app.restart()
    app.decide(run)
    assert app.finish(run)["failed_calls"] == [] and model.requests[-1].results[-1]["result"] == 3
    assert [request.json.get("item") for request in backend.received] == ["1", "none", "2", None, "3", "none"]


def test_a_program_in_flight_that_caught_an_earlier_releases_refusal_goes_on_as_it_began(new_app, model, backend):
    code = """
try:
    await lookup({})
except TypeError:
    await place_order(units=1)
"""
    refused, now_accepted = "'a', 'b'", "'a'     "
    app = new_app()
    model.script(run_program(code.format(refused)), say("Done."))
    run = app.ask(programs="local", return_on_approval=True)
    app.kill()
    # This leaves the journal as a release that refused every positional argument would have.
    entries = [file for file in app.data.glob("journal/**/*") if file.is_file() and refused in file.read_text()]
    for entry in entries:
        entry.write_text(entry.read_text().replace(refused, now_accepted))
    app.start()
    app.decide(run)
    assert entries and app.finish(run)["failed_calls"] == []
    assert [request.path for request in backend.received] == ["/place_order"]
    # The fake model notices that edit too.
    assert model.violations.pop().endswith("was changed.")
