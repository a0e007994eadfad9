"""Inputs that could exhaust an instance's memory. Each must give its result, or a refusal that names its cause."""

import asyncio
import functools
import json
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import openpyxl
import psutil

from bench import model
from bench.harness import Harness
from bench.processes import Failure
from bench.report import number
from bench.systems import Product

LIMIT_MB = 600


async def memory(bench: Harness) -> None:
    vast = "[['x' * 1000] * 2000] * 2000"
    wave = "import asyncio\nlen(await asyncio.gather(*[follow_link(link=n, padding={1}) for n in range({0})]))"
    tree = functools.reduce(lambda inner, _: {"kind": "most", "of": inner}, range(10), "leaf")
    held, calls, large, turns, rows = bench.size((300, 5000, 40, 90, 5_800_000), (30, 400, 2, 5, 1000))
    large_page = ("follow_link", {"link": 1, "padding": 7_000_000})

    def program(code: str) -> Callable[[Product], Awaitable[str]]:
        return lambda product: _ask(product, [("run_program", {"code": code})])

    def stock(sku: str) -> Callable[[Product], Awaitable[str]]:
        return lambda product: _ask(product, [("get_inventory", {"sku": sku})])

    async def transcript(product: Product) -> str:
        for _ in range(turns):
            await _ask(product, [large_page], conversation="long")
        async with product.http.get(f"{product.url}/api/conversations/long") as whole:
            refusal = await whole.text()
        page = await product.fetch("GET", f"{product.url}/api/conversations/long?limit=100")
        return refusal if page["turns"] else ""

    csv, workbook = bench.folder() / "stock.csv", bench.folder() / "stock.xlsx"
    with csv.open("w") as file:
        file.write("sku,available_units\n")
        file.writelines(f"sku_{row:07},{row % 9000 + 1000}\n" for row in range(rows))
    book = openpyxl.Workbook()
    for cell, value in {"A1": "sku", "B1": "available_units", "A2": "a", "B2": 5, "Z1048576": "stray"}.items():
        book.worksheets[0][cell] = value
    book.save(workbook)

    for work, act, expected, settings in (
        ("A program returns 4 GB of shared lists", program(vast), "output_limit", {}),
        ("A program passes them to a tool", program(f"await follow_link(link={vast})"), "call_limit", {}),
        (f"A program awaits {held} results of 200 KB", program(wave.format(held, 200_000)), f'"result":{held}', {}),
        (f"A program awaits {calls:,} results of 200 KB", program(wave.format(calls, 200_000)), "memory_limit", {}),
        (
            f"A reply's {large} calls return 7 MB each",
            lambda product: _ask(product, [large_page] * large),
            "truncated",
            {},
        ),
        (
            f"A CSV file of {csv.stat().st_size / 1e6:.3g} MB",
            stock("sku_0000007"),
            "1007",
            {"INVENTORY_SOURCE": str(csv)},
        ),
        (
            "A workbook with a stray cell at Z1048576",
            stock("a"),
            '"available_units":5',
            {"INVENTORY_SOURCE": str(workbook)},
        ),
        (
            "A wrong leaf ten deep in a recursive union",
            lambda product: _ask(product, [("weigh_tree", {"tree": tree})]),
            "invalid_arguments",
            {"BENCH_TREES": "true"},
        ),
        (f"{turns} turns of 7 MB, then their transcript", transcript, "too_large", {}),
        ("A model's reply never ends", lambda product: _ask(product, model.ENDLESS), "invalid_model_response", {}),
    ):
        product = bench.product(TOOLLOOP_PROGRAMS="local", TOOLLOOP_CONTEXT_TOKENS="", **settings)
        with bench.reporting_failure(work, product.folder):
            async with product.running():
                started = time.monotonic()
                outcome, peak = await _with_peak(product, act(product))
            if expected not in outcome or peak > LIMIT_MB:
                raise Failure(f"Wanted {expected} within {LIMIT_MB} MB; got {outcome[:300]} with {peak:.0f} MB.")
            figures = {"Peak, MB": number(peak), "Seconds": number(time.monotonic() - started)}
            shown = f"`{expected}`" if expected.isidentifier() and expected != "truncated" else "its result"
            bench.report.add("Memory", {"Work": work, "Gives": shown, **figures})


async def _ask(product: Product, calls: list[model.Call] | str, conversation: str = "") -> str:
    body = {"message": json.dumps(calls), "conversation_id": conversation, "wait": 90}
    async with product.http.post(f"{product.url}/api/runs", json=body) as response:
        run = await response.json()
    return str(run["answer"] or run["error"]["code"])


async def _with_peak(product: Product, work: Awaitable[str]) -> tuple[str, float]:
    """The app's own peak, which the kernel keeps, plus the most that its child processes were seen to hold."""
    app, children, doing = psutil.Process(product.child.process.pid), 0, asyncio.ensure_future(work)
    while not (await asyncio.wait([doing], timeout=0.02))[0]:
        with suppress(psutil.NoSuchProcess):
            children = max(children, sum(child.memory_info().rss for child in app.children()))
    return doing.result(), product.child.peak_megabytes() + children / 2**20
