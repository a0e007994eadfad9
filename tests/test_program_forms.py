"""The Python that a local program can use. A language model wrote these programs, in the ways that models do."""

import ast
import asyncio
import contextlib
import inspect
import io
import json
import re
from datetime import UTC, datetime

import pytest

from toolloop import limits
from toolloop.errors import ToolError
from toolloop.journal.entries import File, Result
from toolloop.sandbox import GUIDE, Program, Sandbox

SCHEMAS = {
    "stock": {"properties": {"sku": {}, "site": {}}, "required": ["sku"]},
    "move": {"properties": {"source": {}, "target": {}}, "required": ["source", "target"]},
}


def answer(sku="", **_):
    if sku == "bad":
        return Result.failure("unknown_sku", "No such SKU.")
    return Result(output=json.dumps({"sku": sku, "units": len(sku) * 7 % 10}))


async def read_table(name):
    if name != "a.csv":
        raise ToolError("not_found", "No such file.")
    return [{"sku": "a"}, {"sku": "bb"}]


async def write_file(name, text):
    return File(name=name, content_type="text/plain", size=len(text), digest="")


def run(code, *, restoring=False, **options):
    """The program's output, and its waves. When `restoring`, each wave goes on from a snapshot."""
    files = {"read_table": read_table, "write_file": write_file}
    program = Program(code, SCHEMAS, "seed", datetime.now(UTC), files, SCHEMAS.get, **options)

    async def to_the_end():
        sandbox, waves, progress = Sandbox(), [], None
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(sandbox.close)
            while not (progress and progress.result):
                async with sandbox.session(program) as session:
                    await (session.restore(progress) if progress else session.start())
                    while wave := session.progress.wave:
                        waves.append({number: json.loads(arguments) for number, (_, arguments) in wave.items()})
                        await session.resume([answer(**arguments) for arguments in waves[-1].values()])
                        if restoring:
                            break
                    progress = session.save()
        return json.loads(progress.result.output), waves

    return asyncio.run(to_the_end())


def printed_by_cpython(code):
    async def stock(sku, site=None):
        await asyncio.sleep(0)
        if (result := answer(sku)).code:
            raise RuntimeError(f"stock failed ({result.code}): {result.message}")
        return json.loads(result.output)

    compiled = compile(code, "program", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if inspect.iscoroutine(going := eval(compiled, {"stock": stock, "__name__": "__main__"})):
            asyncio.run(going)
    return printed.getvalue()


ATTEMPTS = {
    "main": """
import asyncio
async def main():
    rows = await asyncio.gather(*(stock(sku=s) for s in ["a", "bad"]), return_exceptions=True)
    print([f"{r.__class__.__name__}: {r}" if isinstance(r, BaseException) else r for r in rows])
if __name__ == "__main__":
    asyncio.run(main())
""",
    "imported in other ways": """
import json, asyncio as aio
from asyncio import gather as together, Semaphore
async def one():
    from asyncio import gather
    async with Semaphore(2), aio.Lock():
        return await gather(stock("bad"), return_exceptions=False or True)
print(await together(one(), aio.gather(stock("bad"), **{"return_exceptions": True}), return_exceptions=False))
print(await together(return_exceptions=True))
""",
    "retries with a timeout": """
import asyncio
async def fetch(fn, sku, tries=3):
    for attempt in range(tries):
        try:
            return await asyncio.wait_for(fn(sku=sku), timeout=10)
        except (asyncio.TimeoutError, asyncio.CancelledError):
            raise
        except Exception as e:
            last = f"{fn.__name__}({sku}): {e!r}"
            await asyncio.sleep(0.001 * 2 ** attempt)
    return last
print(await asyncio.gather(fetch(stock, "a"), fetch(stock, "bad")))
""",
    "tasks": """
import asyncio
tasks = {s: asyncio.create_task(stock(sku=s)) for s in ["a", "bb", "bad"]}
await asyncio.gather(*tasks.values(), return_exceptions=True)
print({s: str(t.exception()) if t.exception() else t.result() for s, t in tasks.items()})
done, pending = await asyncio.wait([asyncio.ensure_future(stock(sku="c"))], timeout=5)
print([t.result() for t in done], len(pending), await asyncio.ensure_future(asyncio.gather(stock(sku="d"))))
""",
    "as completed": """
import asyncio
units = []
for future in asyncio.as_completed([stock(sku=s) for s in ["a", "bb", "ccc"]]):
    units.append((await future)["units"])
print(sorted(units))
""",
    "task group": """
import asyncio
async with asyncio.timeout(30):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(stock(sku=s)) for s in ["a", "bb"]]
print([task.result() for task in tasks])
""",
    "dataclasses": """
from __future__ import annotations
from collections.abc import Iterable
from dataclasses import dataclass, field, asdict, astuple, replace
@dataclass
class Row:
    sku: str
    units: int
    notes: list[str] = field(default_factory=list)
    @property
    def short(self) -> bool:
        return self.units < 5
def report(rows: Iterable[Row]) -> list[dict]:
    return [{**asdict(r), "short": r.short} for r in rows]
rows = [Row(**await stock(sku=s)) for s in ["a", "bb"]]
print(report(rows), astuple(replace(rows[0], units=1)), rows[1].__dict__, vars(rows[0]))
""",
    "batches from a generator": """
import asyncio
def chunks(items, size):
    if not items:
        return
    for i in range(0, len(items), size):
        yield items[i:i + size]
    yield from [["z"]]
for batch in chunks(list("abcde"), 2):
    print(len(await asyncio.gather(*(stock(sku=s) for s in batch))), list(chunks([], 1)))
""",
    "first match, and del": """
rows = {s: await stock(sku=s) for s in ["a", "bb", "ccc"]}
print(next((r for r in rows.values() if r["units"] < 5), None), next(s for s in rows))
order = list(rows)
del rows["a"]["units"], rows["bb"], order[:1], order[-1]
print(rows, order)
del order
""",
    "top three": """
import heapq
from operator import itemgetter
from collections import Counter, OrderedDict
rows = [await stock(sku="x" * n) for n in range(1, 8)]
print(heapq.nlargest(3, rows, key=itemgetter("units")), sorted(rows, key=itemgetter("units", "sku"))[0])
heap = []
for row in rows:
    heapq.heappush(heap, (row["units"], row["sku"]))
print(heapq.heappop(heap), heapq.heappushpop(heap, (5, "")), heap[0], list(OrderedDict(a=1).items()))
""",
    "csv text": """
import csv, io
out = io.StringIO()
writer = csv.DictWriter(out, fieldnames=["sku", "units"])
writer.writeheader()
writer.writerows([await stock(sku="a,b")])
print(out.getvalue(), list(csv.DictReader(io.StringIO(out.getvalue()))))
""",
    "addresses": """
import urllib.parse
from urllib.parse import urlparse, parse_qs, urlencode, unquote
for url in ["https://me@WWW.Example.jp:8080/a;p?q=%E6%97%A5+x&q=2&e=#top", "example.com/a", "http://[::1]/", ""]:
    u = urlparse(url)
    print(u.scheme, u.netloc, u.hostname, u.port, u.path, u.params, u.fragment, parse_qs(u.query))
print(urllib.parse.quote("天気 a/b"), urlencode({"q": "a b&c", "n": [1, 2]}, doseq=True), unquote("100%25 5% %ff"))
""",
    "statistics and dates": """
import statistics, math, string
from datetime import datetime, timedelta, UTC
from decimal import Decimal
from pprint import pprint
units = [(await stock(sku=s * 2))["units"] for s in string.ascii_lowercase[:3]]
pprint({"mean": statistics.mean(units), "price": f"{Decimal('1234.5') * 3:,.2f}", "up": math.ceil(2.1)})
print((datetime(2026, 1, 31, tzinfo=UTC) + timedelta(days=1)).strftime("%Y-%m-%d %a"))
print(datetime(2027, 1, 2).isocalendar().week, tuple(datetime.strptime("2026-03-01", "%Y-%m-%d").date().isocalendar()))
print(sorted(map(str.strip, [" b", "C ", "a"]), key=str.lower))
""",
    "a decorator, and names that hide built-ins": """
import asyncio
from functools import wraps
limit = asyncio.Semaphore(2)
id, str = 5, "text"
def limited(fn):
    @wraps(fn)
    async def wrapper(**kwargs):
        async with limit:
            return await fn(**kwargs)
    return wrapper
print(await asyncio.gather(*[limited(stock)(sku=s) for s in ["a", "bad", "bad", "d"]], return_exceptions=True))
""",
    "a context manager of its own": """
class Quiet:
    async def __aenter__(self):
        return await stock(sku="a")
    async def __aexit__(self, kind, error, trace):
        print(error, await stock(sku="bb"))
        return True
async with Quiet() as first:
    print(first)
    await stock(sku="bad")
""",
    "a queue of work": """
import asyncio
queue, results = asyncio.Queue(), []
for sku in ["a", "bb", "ccc", "dddd", "e"]:
    queue.put_nowait(sku)
async def worker():
    while not queue.empty():
        sku = await queue.get()
        results.append((await stock(sku=sku))["units"])
        queue.task_done()
await asyncio.gather(queue.join(), worker(), worker())
print(sorted(results))
""",
}


@pytest.mark.parametrize("name", ATTEMPTS)
def test_a_program_prints_what_cpython_prints(name):
    output, waves = run(ATTEMPTS[name])
    assert output.get("error") is None and output["printed"] == printed_by_cpython(ATTEMPTS[name])
    assert run(ATTEMPTS[name], restoring=True) == (output, waves)


LIMITED = """
import asyncio
limit = asyncio.Semaphore({})
async def check(sku):
    async with limit:
        return await stock(sku=sku)
len(await asyncio.gather(*[check("bad" if n == 3 else str(n)) for n in range({})], return_exceptions=True))
"""


@pytest.mark.parametrize(("width", "count"), [(5, 100), (1, 50), (20, limits.PROGRAM_CALLS)])
def test_calls_under_a_semaphore_go_out_in_waves_of_its_size(width, count):
    output, waves = run(LIMITED.format(width, count))
    assert (output.get("result"), output["failed_call_count"]) == (count, 1)
    assert [len(wave) for wave in waves] == [width] * (count // width)


def test_a_translated_program_keeps_the_calls_and_numbers_that_it_had_as_written():
    code = """
import asyncio
async def twice(sku):
    await asyncio.sleep(1)
    return [await stock(sku=sku) for _ in range(2)]
await asyncio.gather(twice("a"), stock(sku="c"), twice("b"))
await asyncio.gather(stock(sku="bad"), return_exceptions=True)
"""
    (before, old_waves), (after, waves) = run(code, as_written=True), run(code)
    assert "error" in before and "error" not in after and waves[:-1] == old_waves


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ("from dataclasses import dataclass\n@dataclass\nclass A:\n    x: object\n[A(A({1}))]", [{"x": {"x": [1]}}]),
        ("[2**70, -10**5000]", [2**70, "-1" + "0" * 5000]),
        ("import datetime\n{datetime.date(2026, 1, 2): float('inf'), 1: None}", {"2026-01-02": "inf", "1": None}),
        ("{1: 'a', '1': 'b'}", [[1, "a"], ["1", "b"]]),
        ("[KeyError('a')]", ["KeyError: 'a'"]),
    ],
    ids=["dataclass", "huge integer", "odd keys", "keys alike", "error"],
)
def test_any_result_is_shown(code, shown):
    assert run(code)[0]["result"] == shown


def test_a_positional_argument_is_taken_only_where_it_can_mean_one_thing():
    assert run("await stock('a', site='b')")[1] == [{0: {"sku": "a", "site": "b"}}]
    for code in ("await move('a', 'b')", "await move('a')", "await stock('a', sku='b')"):
        output, waves = run(code)
        assert "keyword arguments only: s" in output["error"]["message"] and not waves


@pytest.mark.parametrize("fault", ["1 / 0", "await stock(sku='bad')", "heapq.heappop([])"])
@pytest.mark.parametrize("restoring", [False, True])
def test_an_error_names_the_models_own_line(fault, restoring):
    code = f"""# A comment, and a blank line.

import asyncio, heapq
async def check():
    async with asyncio.Semaphore(2):
        await stock(sku="a")
        return ["日本語", f"{{1}}" "a",
            {fault},
        ]
await check()
"""
    message = run(code, restoring=restoring)[0]["error"]["message"]
    assert re.findall(r"line (\d+)", message) == ["10", "8"] and fault in message and "_toolloop" not in message


@pytest.mark.parametrize(
    "code",
    ["import pandas", "class Short(Exception): pass", "import asyncio\nasyncio.Barrier", "import io\nio.BytesIO"],
)
def test_an_error_about_what_is_lacking_says_what_exists(code):
    assert "Modules: asyncio" in run(code)[0]["error"]["message"]


def test_the_guide_fits_chat_completions_and_its_modules_exist():
    modules = re.sub(r" \(.*?\)", "", GUIDE.split("Modules: ")[1].split(". No others")[0])
    assert len(GUIDE) <= 1024 and run(f"import {modules}\n1")[0].get("result") == 1


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("while True: pass", "cpu_limit"),
        ("hog = []\n        while True: hog.append('x' * 1000000)", "memory_limit"),
        ("while True: print('x' * 100000)", "output_limit"),
        ("while True: stock(sku='a')", "call_limit"),
        ("while True: await read_table(name='a.csv')", "call_limit"),
        ("for n in range(21): await write_file(name=f'{n}.txt', text='')", "call_limit"),
        ("await lock.acquire()", "program_error"),
    ],
)
def test_return_exceptions_swallows_no_limit(body, code):
    output, _ = run(f"""
import asyncio
lock = asyncio.Lock()
async def work():
    async with lock:
        {body}
await asyncio.gather(work(), work(), return_exceptions=True)
""")
    assert output["error"]["code"] == code


def test_a_call_left_behind_after_a_failure_is_reported():
    output, _ = run("import asyncio\nawait asyncio.gather(stock('bad'), return_exceptions=True)\nstock('a')\n1")
    assert output["calls_that_did_not_run"] == "1, of stock"


@pytest.mark.parametrize("restoring", [False, True])
def test_file_functions_need_no_wave_and_mix_with_calls(restoring):
    code = """
import asyncio
async def check():
    return await asyncio.gather(*[stock(**row) for row in await read_table("a.csv")])
rows, one, lost = await asyncio.gather(check(), stock(sku="c"), read_table(name="b.csv"), return_exceptions=True)
await stock(sku="d")
[len(rows), one["sku"], str(lost), await write_file(name="out.txt", text="abc")]
"""
    output, waves = run(code, restoring=restoring)
    assert output["result"] == [2, "c", "read_table failed (not_found): No such file.", {"name": "out.txt", "size": 3}]
    assert [[call["sku"] for call in wave.values()] for wave in waves] == [["c", "a", "bb"], ["d"]]
    assert (output["files_for_the_user"], output["failed_calls"][0]["code"]) == (["out.txt"], "not_found")
