"""Where searchWeb, get_inventory and get_demand get their facts."""

import asyncio
import re
import runpy
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from activities.get_inventory import get_inventory
from activities.stock.lookup import Source
from tests.support.model import call, calls, say
from tests.support.server import Http
from toolloop import ToolError, testing, web
from toolloop.entra import Entra
from toolloop.settings import Settings

PAGES = [
    ("東京の天気予報 &amp; <strong>週間</strong>", "https://example.jp/%E5%A4%A9%E6%B0%97", "明日は晴れ。"),
    ("使われない", "https://example.jp/a", "関係なし。"),
    ("悪意", "javascript:alert(1)", "…"),
]
REPLIES = {
    "brave": (
        "/res/v1/web/search",
        {"web": {"results": [{"title": t, "url": u, "description": s, "age": "1d"} for t, u, s in PAGES]}},
    ),
    "tavily": ("/search", {"results": [{"title": t, "url": u, "content": s, "score": 1} for t, u, s in PAGES]}),
    "searxng": ("/search", {"results": [{"title": t, "url": u, "content": s, "engine": "e"} for t, u, s in PAGES]}),
}


@pytest.mark.parametrize("provider", REPLIES)
def test_a_japanese_question_is_searched_and_cited(new_app, model, backend, provider):
    path, reply = REPLIES[provider]
    backend.answer = lambda request: reply if request.path == path else Http(404)
    app = new_app(
        TOOLLOOP_API="chat", SEARCH_PROVIDER=provider, SEARCH_ENDPOINT=backend.url, SEARCH_API_KEY="search-key"
    )
    answer = "明日の東京は晴れです（https://example.jp/天気）。https://example.jp/about は未確認。"
    model.script(
        call("searchWeb", search_text="東京 天気 明日"), say(answer), say("出典は https://example.jp/a です。")
    )
    run = app.ask("明日の東京の天気は？")
    assert run["answer"] == answer
    assert run["citations"] == [{"title": "東京の天気予報 & 週間", "url": PAGES[0][1]}]
    [request] = backend.received
    assert (request.query.get("q") or request.json["query"]) == "東京 天気 明日"
    assert ("search-key" in str(request.headers)) == (provider != "searxng")
    assert model.requests[1].results[0]["results"][1:] == [
        {"name": "使われない", "url": PAGES[1][1], "snippet": "関係なし。"}
    ]
    assert app.ask("出典は？", conversation_id=run["conversation_id"])["citations"][0]["url"] == PAGES[1][1]


def test_azures_search_is_a_model_request_whose_citations_are_the_results(new_app, model, backend):
    text = "晴れです。(a) 風が強い。(b)"
    notes = [
        {
            "type": "url_citation",
            "url": f"https://example.jp/{name}",
            "title": name,
            "start_index": text.index(f"({name})"),
            "end_index": text.index(f"({name})") + 3,
        }
        for name in "ab"
    ]
    found = {
        "output": [
            {"type": "web_search_call", "status": "searching"},
            {"type": "message", "content": [{"text": text, "annotations": notes}]},
        ]
    }
    backend.answer = lambda request: (
        found if request.json.get("tools") == [{"type": "web_search"}] else model.answer(request)
    )
    model.script(call("searchWeb", search_text="天気"), say("https://example.jp/b"))
    assert new_app(SEARCH_PROVIDER="azure", OPENAI_BASE_URL=backend.url).ask()["citations"] == [
        {"title": "b", "url": "https://example.jp/b"}
    ]
    assert [page["snippet"] for page in model.requests[1].results[0]["results"]] == ["晴れです", "風が強い"]


def test_a_search_that_failed_is_not_an_empty_result(new_app, model, backend):
    app = new_app(SEARCH_PROVIDER="searxng", SEARCH_ENDPOINT=f"{backend.url}/search")
    replies = [Http(403), {"results": [], "unresponsive_engines": [["x", "timeout"]]}, {"results": []}]
    backend.answer = lambda request: replies.pop(0) if request.path == "/search" else Http(404)
    model.script(*[call("searchWeb", search_text="x")] * 2, say("Nothing."))
    [failed] = app.ask()["failed_calls"]
    assert "search.formats" in failed["message"] and model.requests[2].results[1] == {"results": []} and not replies


def test_a_long_query_is_clipped_for_tavily(new_app, model, backend):
    backend.answer = lambda request: {"results": []}
    model.script(call("searchWeb", search_text="天" * 401), say("Nothing."))
    new_app(SEARCH_PROVIDER="tavily", SEARCH_ENDPOINT=backend.url).ask()
    assert backend.received[0].json["query"] == "天" * 400


def ask_for(app, model, *skus, tool="get_inventory"):
    model.script(calls(*[(tool, {"sku": sku}) for sku in skus]), say("Done."))
    app.ask()
    return [
        result["error"]["code"] if "error" in result else list(result.values())[1]
        for result in model.requests[-1].results
    ]


def test_an_http_source(new_app, model, backend):
    stock = {
        "a%2Fb%20c": {"available_units": 7},
        "quoted": {"available_units": "1.5"},
        "null": {"available_units": None},
        "other": {"units": 1},
        "html": Http(200, b"<html>"),
        "moved": Http(302, headers={"Location": "/stock/quoted"}),
    }
    backend.answer = lambda request: stock.get(request.path.removeprefix("/stock/"), Http(404))
    app = new_app(
        INVENTORY_SOURCE=f"{backend.url}/stock/{{sku}}",
        INVENTORY_AUTH_HEADER="X-Api-Key: stock-key",
        DEMAND_SOURCE=f"{backend.url}/demand?sku={{sku}}",
        DEMAND_SCOPE="api://demand/.default",
    )
    expected = [7, 1.5, "bad_source", "bad_source", "upstream_error", "upstream_error", "unknown_sku", "unknown_sku"]
    assert ask_for(app, model, "a/b c", "quoted", "null", "other", "html", "moved", "missing", "..") == expected
    assert {request.headers["x-api-key"] for request in backend.received} == {"stock-key"}
    ask_for(app, model, "a&b=c", tool="get_demand")
    assert backend.received[-1].query == {"sku": "a&b=c"}
    assert backend.received[-1].headers["authorization"] == "Bearer fake-entra-token-for-api://demand/.default"


@pytest.fixture
def look_up(backend, monkeypatch):
    """The units that get_inventory finds in a reply, or its error's code and message."""

    def look_up(reply, sku="a", path="/items?$filter=No eq '{sku}'", **settings):
        backend.answer = lambda request: reply
        for name, value in {"SOURCE": backend.url + path, **settings}.items():
            monkeypatch.setenv(f"INVENTORY_{name}", value)
        try:
            return testing.call(get_inventory, {"sku": sku})["available_units"]
        except ToolError as error:
            return f"{error.code}: {error.message}"

    return look_up


TWO_SITES = [{"No": "a", "Qty": "40.500", "Site": "E"}, {"No": "a", "Qty": 1.5, "Site": "W"}]


@pytest.mark.parametrize(
    ("reply", "field", "settings", "units"),
    [
        ({"value": [{"inventory": 42}], "@odata.nextLink": None}, "value[].inventory", {}, 42),
        ({"d": {"results": TWO_SITES}}, "d.results[].Qty", {"REPEATS": "sum"}, 42),
        ({"d": {"Qty": " 5.000-"}}, "d.Qty", {}, -5),
        ({"value": TWO_SITES}, "value[?Site=='W'].Qty", {}, 1.5),
        ({"value": [{"Qty": 7}, {"Qty": "7"}]}, "value[].Qty", {"REPEATS": "same"}, 7),
        ({"value": [*TWO_SITES, {"No": "ab", "Qty": 9}]}, "value[].Qty", {"REPEATS": "sum", "SKU_FIELD": "No"}, 42),
        ({"No": "a", "bins": [{"No": "B1", "Qty": 4}]}, "bins[].Qty", {"SKU_FIELD": "No"}, 4),
        ({"在庫数": 3, "next": "b"}, "在庫数", {}, 3),
    ],
)
def test_erp_replies(look_up, reply, field, settings, units):
    assert look_up(reply, UNITS_FIELD=field, **settings) == units


@pytest.mark.parametrize(
    ("reply", "field", "error"),
    [
        ({"value": []}, "value[].Qty", "unknown_sku"),
        ({"value": []}, "sum(value[].Qty)", "unknown_sku"),
        ({"d": {"results": []}}, "d.results[0].Qty", "unknown_sku"),
        ({"value": TWO_SITES}, "", r"bad_source.*INVENTORY_UNITS_FIELD.*value\[\]\.Qty"),
        ({"value": TWO_SITES}, "value[].qty", "bad_source.*INVENTORY_UNITS_FIELD"),
        ({"value": TWO_SITES}, "value[].Qty", "bad_source.*INVENTORY_REPEATS"),
        ({"value": TWO_SITES}, "sum(value[].Qty)", "bad_source.*INVENTORY_UNITS_FIELD"),
        ({"value": [{"Qty": 1}, {"Qty": None}]}, "value[].Qty", "bad_source.*one or more rows"),
        ({"value": [{"Qty": 1}], "@odata.nextLink": "p2"}, "sum(value[].Qty)", "bad_source.*next page"),
        ({"value": [], "@odata.nextLink": "p2"}, "value[].Qty", "bad_source.*next page"),
        ({"d": {"results": [{"Qty": 1}], "__next": "p2"}}, "d.results[].Qty", "bad_source.*next page"),
        ({"rows": [{"Qty": 1}], "links": {"next": "p2"}}, "rows[].Qty", "bad_source.*next page"),
        (Http(200, b'[{"Qty": 1}]', headers={"Link": '<p2>; rel="next"'}), "[].Qty", "bad_source.*next page"),
        (Http(200, b"<?xml version='1.0'?><feed/>"), "d.Qty", "upstream_error.*format=json"),
        ({"value": []}, "value[.Qty", "not_configured.*INVENTORY_UNITS_FIELD"),
    ],
)
def test_erp_replies_without_a_sure_figure(look_up, reply, field, error):
    assert re.match(error, look_up(reply, UNITS_FIELD=field))


def test_the_sku_field_of_a_reply(look_up):
    assert "unknown_sku" in look_up({"value": TWO_SITES}, "b", UNITS_FIELD="value[].Qty", SKU_FIELD="No")
    assert "unknown_sku" in look_up({"d": TWO_SITES[0]}, "b", UNITS_FIELD="d.Qty", SKU_FIELD="No")
    assert "INVENTORY_SKU_FIELD" in look_up({"value": TWO_SITES}, UNITS_FIELD="value[].Qty", SKU_FIELD="Item")


@pytest.mark.parametrize(
    ("path", "query"),
    [
        ("/items?$filter=Site eq 'E' and No eq '{sku}'", {"$filter": "Site eq 'E' and No eq 'O''Ring & co'"}),
        ("/items?%24filter=No%20eq%20%27{sku}%27", {"$filter": "No eq 'O''Ring & co'"}),
        ("/items?sku={sku}", {"sku": "O'Ring & co"}),
    ],
)
def test_a_quote_in_a_sku_is_doubled_only_in_an_odata_string(look_up, backend, path, query):
    assert look_up({"available_units": 1}, "O'Ring & co", path) == 1
    assert backend.received[0].query == query


@pytest.mark.parametrize("path", ["/stock/{sku}", "/stock.xlsx"])
@pytest.mark.parametrize(
    "reply",
    [
        Http(200, b"\n<!-- x -->\n<!DOCTYPE html><html><form>"),
        Http(302, headers={"Location": "/oauth2/authorize?state=private"}),
        Http(401, b"<html>", headers={"Content-Type": "text/html"}),
    ],
)
def test_a_sign_in_page_is_called_that(look_up, reply, path):
    error = look_up(reply, path=path)
    assert "sign-in page" in error and "INVENTORY_AUTH_HEADER" in error and "private" not in error


def test_the_sql_example(tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs" / "sql-tool.md").read_text()
    schema, code = (re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1] for language in ("sql", "python"))
    with closing(sqlite3.connect(tmp_path / "orders.db")) as database:
        database.executescript(schema)
    monkeypatch.setenv("ORDERS_DATABASE", str(tmp_path / "orders.db"))
    (tmp_path / "open_orders.py").write_text(code)
    tool = runpy.run_path(str(tmp_path / "open_orders.py"))["get_open_orders"]
    orders = [{"order_id": "PO-2", "units": 5}, {"order_id": "PO-1", "units": 40}]
    assert testing.call(tool, {"sku": "sku_123"}) == {"orders": orders, "more": False}
    assert testing.call(tool, {"sku": "' OR ''='"}) == {"orders": [], "more": False}


def test_a_file_is_read_again_when_it_changes(new_app, model, tmp_path):
    file = tmp_path / "stock.csv"
    app = new_app(INVENTORY_SOURCE=file, INVENTORY_REPEATS="same")
    assert ask_for(app, model, "a") == ["not_configured"]
    file.write_text("SKU;Available Units\na;1\nb;2\nb;3\n")
    assert ask_for(app, model, "a", "b", "c") == [1, "bad_source", "unknown_sku"]
    file.write_text("SKU;Available Units\na;9\nb;2\nb;2\n")
    assert ask_for(app, model, "a", "b") == [9, 2]
    file.write_text("something,else\n1,2\n")
    assert ask_for(app, model, "a") == ["bad_source"]


def test_each_source_has_its_own_rule_for_repeats(new_app, model, backend):
    backend.answer = lambda request: Http(200, b"sku,available_units,requested_units\na,5,1\na,5,2\n")
    app = new_app(INVENTORY_SOURCE=backend.url, DEMAND_SOURCE=backend.url, INVENTORY_REPEATS="Sum")
    assert ask_for(app, model, "a") == [10]
    assert ask_for(app, model, "a", tool="get_demand") == ["bad_source"]
    assert "DEMAND_REPEATS" in model.requests[-1].results[0]["error"]["message"]
    app.restart(INVENTORY_REPEATS="first")
    assert ask_for(app, model, "a") == ["not_configured"]


def test_lookups_that_give_up_share_one_reading(backend, monkeypatch):
    body = b"sku,available_units\n" + b"".join(b"s%d,%d\n" % (number, number) for number in range(300_000))
    backend.answer = lambda request: (
        Http(304, b"") if request.headers.get("if-none-match") else Http(200, body, headers={"ETag": '"1"'})
    )
    monkeypatch.setenv("INVENTORY_SOURCE", backend.url)
    source = Source(Settings(), "INVENTORY", "available_units")

    async def give_up_and_retry():
        first = asyncio.create_task(source.units("s7"))
        while not (source._reading or first.done()):
            await asyncio.sleep(0)
        first.cancel()
        return await source.units("s7")

    with web.Http(Entra(Settings())).lent():
        assert asyncio.run(give_up_and_retry()) == 7
    assert [request.headers.get("if-none-match") for request in backend.received] == [None, '"1"']


def test_a_blob_is_read_again_when_it_changes(new_app, model, azurite):
    from azure.storage.blob import BlobServiceClient, generate_blob_sas

    service = BlobServiceClient.from_connection_string(azurite)
    blob = service.create_container("exports").upload_blob("stock.csv", b"sku,available_units\na,1\n")
    sas = generate_blob_sas(
        service.account_name,
        "exports",
        "stock.csv",
        account_key=service.credential.account_key,
        permission="r",
        expiry="2100-01-01T00:00:00Z",
    )
    app = new_app(INVENTORY_SOURCE=f"{blob.url}?{sas}")
    assert ask_for(app, model, "a") == ask_for(app, model, "a") == [1]
    blob.upload_blob(b"sku,available_units\na,2\n", overwrite=True)
    assert ask_for(app, model, "a") == [2]
