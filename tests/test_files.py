"""Attachments in, and files out."""

import base64
import csv
import io
import json
import subprocess
import sys
import threading

import httpx
import openpyxl
import pytest

from tests.support.agents import by_agent, write_agents
from tests.support.app import ROOT, clean_environment, signed_in
from tests.support.model import call, error, run_program, say
from tests.support.server import Http, eventually
from tests.test_docs import blocks
from toolloop import ToolCall, testing, tool

TOOLS = ROOT / "tests" / "file_tools"
PNG, PDF = b"\x89PNG\r\n\x1a\n" + bytes(40), b"%PDF-1.7\n1 0 obj <</Type /Page>> endobj"
REPORT = """
rows = await read_table(name="注文.xlsx")
short = [{"品番": row["SKU"], "不足": row["Units"] - 1990} for row in rows if row["Units"] > 1990]
await write_file(name="不足.csv", rows=short + [{"品番": "=1+1", "不足": -1}])
len(short)
"""


def encoded(data):
    return base64.b64encode(data).decode()


def attached(**files):
    return [{"name": name.replace("_", "."), "content": encoded(data)} for name, data in files.items()]


def workbook(rows):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in [["SKU", "Units"], *([f"planted-{number}-sku", number] for number in range(1, rows + 1))]:
        book.active.append(row)
    book.save(file)
    return file.getvalue()


def download(file):
    return httpx.get(file["url"], trust_env=False)


def media(seen):
    return [part for content in seen.questions if isinstance(content, list) for part in content]


@pytest.fixture
def app(shared_app):
    return shared_app(TOOLLOOP_TOOLS=TOOLS)


def test_a_workbook_becomes_a_report_in_two_requests_across_a_kill_and_is_erased(new_app, model):
    app, killed, book = new_app(), threading.Event(), workbook(2000)
    model.script(run_program(REPORT), otherwise=lambda _: killed.wait(30) and say("Ten are short."))
    files = [{"name": "注文.xlsx", "content": {"$content-type": "application/octet-stream", "$content": encoded(book)}}]
    asked = {"attachments": json.dumps(files), "conversation_id": "mail", "idempotency_key": "k", "agent": ""}
    run = app.begin(**asked)
    eventually(lambda: len(model.requests) == 2)
    app.kill()
    killed.set()
    app.start()
    run = app.ask(**asked)
    assert (run["answer"], run["usage"]["model_requests"], model.requests[-1].results[0]["result"]) == (
        "Ten are short.",
        2,
        10,
    )
    assert "2000 rows" in model.requests[0].text and all(seen.text.count("planted") == 5 for seen in model.requests)
    [file] = run["files"]
    report = download(file)
    assert (file["name"], file["content_type"], file["size"]) == ("不足.csv", "text/csv", len(report.content))
    rows = list(csv.reader(report.content.decode("utf-8-sig").splitlines()))
    assert report.content.startswith(b"\xef\xbb\xbf") and rows[:2] == [["品番", "不足"], ["planted-1991-sku", "1"]]
    assert not rows[-1][0].startswith("=") and rows[-1][1] == "-1"
    traces = (b"planted", encoded(book)[200:260].encode(), encoded(report.content)[:60].encode())
    assert [sum(trace in data for data in app.stored().values()) for trace in traces] == [1, 1, 1]
    app.delete("/conversations/mail")
    assert not any(trace in data for data in app.stored().values() for trace in traces)
    assert download(file).status_code == 404


def test_pdfs_and_images_go_to_the_model_and_are_stored_once(each_app, model, api):
    model.script(otherwise=say("Seen."))
    files = [{"name": "SCAN.PDF", "content": f"data:application/pdf;base64,{encoded(PDF)}"}, *attached(a_png=PNG) * 2]
    run = each_app.ask(attachments=files)
    each_app.ask(conversation_id=run["conversation_id"], attachments=attached(b_png=PNG))
    first, second = map(media, model.requests)
    pdf = {"filename": "SCAN.pdf", "file_data": f"data:application/pdf;base64,{encoded(PDF)}"}
    assert first[0] == ({"type": "file", "file": pdf} if api == "chat" else {"type": "input_file", **pdf})
    assert f"data:image/png;base64,{encoded(PNG)}" in json.dumps(first[1]) and second == [*first, first[1]]
    assert "a (2).png" in model.requests[0].questions[0]
    assert len(list(each_app.data.glob(f"journal/c/{run['run_id'][:24]}/files/*"))) == 2


def test_a_request_holds_only_the_newest_media(app, model):
    model.script(otherwise=say("Seen."))
    for turn in range(2):
        app.ask(conversation_id="scans", attachments=attached(a_png=PNG + bytes([turn]) * 19 * 2**20))
    assert len(media(model.requests[1])) == 1 and "no longer shown" in model.requests[1].questions[1]
    app.delete("/conversations/scans")


def test_a_long_pdf_is_not_summed_up_in_its_own_run_and_makes_way_later(new_app, model, backend):
    app = new_app(TOOLLOOP_CONTEXT_TOKENS=4000)
    model.script(*[call("lookup", item="a")] * 3, otherwise=lambda seen: say("Gist." if seen.is_summary else "Read."))
    run = app.ask(attachments=attached(a_pdf=PDF * 10))
    assert [len(media(seen)) for seen in model.requests] == [1] * 4
    app.ask(conversation_id=run["conversation_id"])
    assert model.requests[4].is_summary and not media(model.requests[-1])


def test_a_file_that_the_model_refuses_does_not_spoil_the_conversation(app, model):
    model.script(otherwise=lambda seen: error(400, "Images are not for this model.") if media(seen) else say("Fine."))
    run = app.ask(attachments=attached(a_png=PNG), expect=422)
    assert app.ask(conversation_id=run["conversation_id"])["answer"] == "Fine."


def test_small_files_are_shown_whole_and_later_turns_read_them(app, model):
    code = "import asyncio\n(await asyncio.gather(read_text(name='a.txt'), export(megabytes=0, fail=False)))[0][-4:]"
    model.script(say("Seen."), run_program(code), run_program("await read_table(name='c.csv')"), say("Done."))
    files = attached(a_txt="長い文。".encode("cp932") * 9000, b_csv=b"sku;units\nA;1\n" + b"B;2\n" * 20)
    run = app.ask(attachments=files, programs="hosted")
    assert model.requests[0].text.count("B") >= 20 and model.requests[0].size < 12_000
    assert "read_table" in json.dumps(model.requests[0].tools["run_program"])
    app.ask(conversation_id=run["conversation_id"])
    found, missing = model.requests[-1].results
    assert found["result"] == "長い文。" and "b.csv, a.txt" in missing["error"]["message"]


def test_a_tool_reads_an_attachment_and_its_file_cannot_run_in_a_browser(app, model):
    model.script(call("mirror", name="a.png"), say("Done."))
    [file] = app.ask(attachments=attached(a_png=PNG))["files"]
    reply = download(file)
    assert (file["name"], file["content_type"], reply.content) == ("a.png__.html", "text/html", PNG[::-1])
    assert (
        reply.headers["content-type"] == "application/octet-stream"
        and "attachment" in reply.headers["content-disposition"]
    )
    assert download({"url": file["url"][:-1]}).status_code == 404
    assert download({"url": file["url"].replace("/file?", "/result?")}).status_code == 404


def test_only_calls_that_succeed_add_files(app, model):
    model.script(
        call("export", megabytes=1, fail=True),
        call("export", megabytes=21, fail=False),
        run_program("await write_file(name='a.txt', text='a')\n1 / 0"),
        run_program("await write_file(name='a.bat', text='a')"),
        run_program("await write_file(name='a.csv', text='=1')"),
        run_program("for n in range(30):\n    await write_file(name=f'{n}.txt', text='a')"),
        run_program("await write_file(name='a.txt', text='a' * 30_000_000)"),
        run_program("for n in '12':\n    await write_file(name='b.xlsx', rows=[{'n': '=' + n}])"),
        say("Done."),
    )
    run = app.ask(programs="local")
    assert [file["name"] for file in run["files"]] == ["b.xlsx"] and len(run["failed_calls"]) == 7
    cell = openpyxl.load_workbook(io.BytesIO(download(run["files"][0]).content)).active["A2"]
    assert (cell.value, cell.data_type) == ("=2", "s")


def test_a_sub_agent_reads_the_files_and_adds_its_own(new_app, model, backend, tmp_path):
    agents = write_agents(tmp_path, a="subagents: [{agent: b}]", b="")
    app = new_app(TOOLLOOP_TOOLS=TOOLS, TOOLLOOP_AGENTS=agents, WEBSITE_AUTH_ENABLED="true")
    model.script(otherwise=by_agent(a=[call("delegate_b", task="Go.")], b=[call("mirror", name="a.png")]))
    fields = {"agent": "a", "conversation_id": "c"}
    app.ask(attachments=attached(a_png=PNG), headers=signed_in("ann"), callback_url=backend.url, **fields)
    assert download(eventually(lambda: backend.received)[0].json["files"][0]).content == PNG[::-1]
    assert app.ask(headers=signed_in("bob"), **fields)["failed_calls"][0]["code"] == "not_found"


@pytest.mark.parametrize(
    ("files", "status", "said"),
    [
        (lambda: attached(a_exe=b"MZ\x90\x00\x03\x00" + bytes(range(256))), 400, "a.exe"),
        (lambda: attached(a_docx=b"PK\x03\x04 and more"), 400, "a.docx"),
        (lambda: attached(a_txt=b""), 400, "empty"),
        (lambda: [{"name": "a.txt", "content": "not base64!"}], 400, "attachments[0].content"),
        (lambda: [{"name": "a.txt"}], 400, "attachments[0].content"),
        (lambda: attached(a_png=PNG) * 11, 400, "10 images"),
        (lambda: attached(a_txt=b"a") * 21, 400, "attachments"),
        (lambda: attached(a_png=PNG + bytes(11 * 2**20)) * 2, 413, "20 MB"),
        (lambda: attached(a_png=PNG + bytes(40 * 2**20)), 413, "20 MB"),
        (lambda: [0] * 3_000_000, 413, "2 MB"),
    ],
)
def test_a_bad_attachment_is_refused_by_name(app, files, status, said):
    assert said in app.ask(attachments=files(), expect=status)["error"]["message"]


def test_attachments_make_no_room_for_a_longer_message(app):
    assert app.ask("a" * 3_000_000, attachments=attached(a_png=PNG), expect=413)["error"]["code"] == "too_large"


def test_a_key_tells_files_apart(app, model):
    model.script(say("Seen."))
    app.ask(attachments=attached(a_txt=b"one"), idempotency_key="files")
    assert app.ask(attachments=attached(a_txt=b"two"), idempotency_key="files", expect=409)


def test_the_documented_examples_run_from_the_command(tmp_path, model):
    program, declared = blocks(ROOT / "docs" / "files.md", "python")
    (tmp_path / "activities").mkdir()
    for name, data in (
        ("activities/count.py", declared.encode()),
        ("orders.xlsx", workbook(101)),
        ("notes.txt", b"a\nb"),
    ):
        (tmp_path / name).write_bytes(data)
    model.script(run_program(program), call("count_lines", name="notes.txt"), say("Done."))
    command = [sys.executable, "-m", "tests.support.launch", "ask", "Go.", "--attach=orders.xlsx", "--attach=notes.txt"]
    settings = clean_environment(PYTHONPATH=ROOT, OPENAI_BASE_URL=model.url, OPENAI_MODEL="fake")
    subprocess.run(command, cwd=tmp_path, env=settings, check=True, timeout=120)
    saved = {path.name: path.read_text("utf-8-sig").split() for path in tmp_path.glob("downloads/*/*")}
    assert saved == {"large.csv": ["SKU,Units", "planted-101-sku,101"], "notes.md": ["A", "B"], "count.txt": ["2"]}


def test_a_tool_under_test_reads_and_adds_files():
    @tool
    async def shout(call: ToolCall) -> str:
        """Shout."""
        file = await call.attachment("a.txt")
        call.add_file("b.txt", file.data.upper())
        return file.content_type

    files = {"a.txt": b"a"}
    assert testing.call(shout, files=files) == {"result": "text/plain"} and files["b.txt"] == b"A"


@pytest.mark.parametrize(
    "table", [b"a,b\n" + b"1,2\n" * 4_000_000, b"c,".join([b""] * 9000) + b"\na" * 600], ids=["long", "wide"]
)
def test_a_table_too_large_for_a_program_is_said_to_be(app, model, table):
    model.script(run_program("await read_table(name='a.csv')"), say("Too large."))
    assert "250,000 cells" in app.ask(attachments=attached(a_csv=table))["failed_calls"][0]["message"]
    assert "250,000 cells" in model.requests[0].questions[0]


def test_an_openapi_tool_uploads_an_attachment_and_downloads_a_file(new_app, model, backend, tmp_path):
    binary = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
    owner = {"name": "filter", "in": "query", "schema": {"type": "string"}}
    convert = {"operationId": "convert", "parameters": [owner], "requestBody": binary, "responses": {"200": binary}}
    document = {"openapi": "3.0.3", "servers": [{"url": backend.url}], "paths": {"/convert": {"post": convert}}}
    (tmp_path / "api.json").write_text(json.dumps(document))
    entry = {"file": str(tmp_path / "api.json"), "operations": ["*"], "no_approval": ["*"]}
    app = new_app(TOOLLOOP_OPENAPI=json.dumps(entry | {"fixed": {"filter": """a eq '{user}' or b = "{user}\""""}}))
    backend.answer = lambda request: Http(200, request.data[::-1], {"Content-Type": "application/pdf"})
    model.script(
        lambda seen: call("convert", **dict.fromkeys(seen.tools["convert"]["parameters"]["properties"], "a.png")),
        say("Done."),
    )
    run = app.ask(attachments=attached(a_png=PNG), user="""o'b"\\""")
    assert download(run["files"][0]).content == PNG[::-1]
    assert backend.received[0].query == {"filter": """a eq 'o''b"\\' or b = "o'b\\"\\\\\""""}


def test_a_program_cannot_heap_up_tables_in_the_worker(app, model):
    model.script(run_program("tables = [read_table(name='a.csv') for _ in range(99)]"), say("No."))
    run = app.ask(attachments=attached(a_csv=b"a,b\n" + b"1,2\n" * 20_000))
    assert run["failed_calls"][0]["code"] == "memory_limit"
