"""A service's own OpenAPI file as tools, through the whole app, and finding one among 1,000 in small requests."""

import itertools
import json

import httpx
import pytest

from tests.support.model import Turn, call, calls, error, run_program, say
from tests.support.server import Http, Server
from toolloop import schemas
from toolloop.context.exchanges import Exchange
from toolloop.context.outline import outline
from toolloop.journal.entries import Call, Result, Step, Usage, Window

AREAS = ["invoice", "shipment", "customer", "supplier", "contract", "ticket", "asset", "budget", "lead", "visit"]
ASPECTS = [
    f"{what}_{when}"
    for what in ("status", "owner", "notes", "totals", "risks", "files")
    for when in ("now", "daily", "weekly", "monthly", "yearly")
]
KEY = "service-key-0123456789"


def describe(url):
    reply = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
    responses = {"200": {"description": "It.", "content": {"application/json": {"schema": reply}}}}
    identifier = {"name": "id", "in": "path", "required": True, "schema": {"type": "string"}, "description": "Its id."}
    paths = {
        f"/{area}/{{id}}/{aspect}": {
            "get": {
                "operationId": f"get_{area}_{aspect}",
                "summary": f"Read the {aspect.replace('_', ', ')}, of one {area}."
                + " 請求書の状態。" * (area + aspect == "invoicestatus_now"),
                "tags": [area],
                "parameters": [identifier],
                "responses": responses,
            }
        }
        for area in AREAS
        for aspect in ASPECTS
    }
    free_form = {"required": True, "content": {"application/json": {"schema": {"type": "object", "maxProperties": 1}}}}
    paths["/orders"] = {"post": {"operationId": "create_order", "requestBody": free_form, "responses": responses}}
    upload = {"required": True, "content": {"multipart/mixed": {}}}
    paths["/scans"] = {"post": {"operationId": "upload_scan", "requestBody": upload, "responses": responses}}
    schemes = {"key": {"type": "apiKey", "in": "header", "name": "X-Key"}}
    return {
        "openapi": "3.0.3",
        "info": {"title": "ERP", "version": "1"},
        "servers": [{"url": url}],
        "paths": paths,
        "components": {"securitySchemes": schemes},
    }


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    def answer(request):
        if request.path == "/openapi.json":
            return describe(server.url)
        return {"path": request.path} if request.headers.get("x-key") == KEY else Http(401)

    server = Server(answer)
    file = tmp_path_factory.mktemp("service") / "erp.json"
    file.write_bytes(httpx.get(f"{server.url}/openapi.json", trust_env=False).content)
    server.settings = {
        "ERP_KEY": KEY,
        "TOOLLOOP_OPENAPI": json.dumps({"file": str(file), "operations": ["*"], "key_setting": "ERP_KEY"}),
    }
    yield server
    server.close()


@pytest.fixture
def erp(shared_app, service, api):
    service.received.clear()
    return shared_app(TOOLLOOP_API=api, TOOLLOOP_TOOL_SEARCH="local", **service.settings)


def test_a_tool_is_found_loaded_and_called(erp, model, new_app, service, api):
    model.script(
        call("search_tools", query="weekly shipments risk"), call("get_shipment_risks_weekly", id="a/b?c"), say("Done.")
    )
    assert erp.ask(programs="off")["failed_calls"] == []
    first, second, third = model.requests
    assert second.results[0]["tools"][0]["name"] == "get_shipment_risks_weekly"
    assert "get_shipment_risks_weekly" in second.tools.keys() - first.tools.keys()
    assert third.results[1] == {"path": "/shipment/a%2Fb%3Fc/risks_weekly"}

    model.script(say("Hello."))
    new_app(TOOLLOOP_TOOL_SEARCH="off", **service.settings).ask(programs="off")
    assert len(json.dumps(first.body["tools"])) < len(json.dumps(model.requests[-1].body["tools"])) / 10


def test_search_works_with_programs_and_in_japanese(erp, model):
    model.script(
        call("search_tools", query="請求書"), run_program("await get_invoice_status_now(id='7')"), say("Done.")
    )
    erp.ask(programs="local")
    found, program = model.requests[2].results
    assert found == {"tools": [{"name": "get_invoice_status_now"}]}
    parameters = model.requests[1].tools["get_invoice_status_now"]["parameters"]
    assert parameters["required"] == ["id"] and 'In run_program it returns {"path": str}' in parameters["description"]
    assert program["result"] == {"path": "/invoice/7/status_now"}


def test_search_never_reveals_a_tool_that_the_caller_may_not_use(erp, model, service):
    narrowed = [f"get_{area}_{aspect}" for area in AREAS[:2] for aspect in ASPECTS]
    model.script(
        call("search_tools", query="salaries payroll budget"), call("get_budget_notes_now", id="1"), say("No.")
    )
    assert erp.ask(tools=narrowed)["failed_calls"][0]["code"] == "unknown_tool"
    missed = model.requests[1].results[0]
    assert missed["tools"] == [] and [line.split()[0] for line in missed["areas"]] == ["invoice", "shipment"]
    assert "get_shipment_" in model.requests[0].text
    assert not any(f"get_{area}_" in model.requests[0].text for area in AREAS[2:])
    model.script(call("search_tools", query="salaries payroll"), say("No."))
    erp.ask()
    assert model.requests[-1].results[0]["tools"] == [] and not service.received


def test_an_operation_with_side_effects_waits_for_approval_and_is_validated_though_not_strict(erp, model, service):
    model.script(
        call("search_tools", query="create_order"),
        call("create_order", body={"a": 1, "b": 2}),
        call("create_order", body={"a": 1}),
        say("Done."),
    )
    run = erp.ask(return_on_approval=True)
    assert run["approvals"][0]["arguments"] == '{"body":{"a":1}}' and not service.received
    assert not model.requests[1].tools["create_order"]["strict"]
    erp.decide(run)
    assert [failed["code"] for failed in erp.finish(run)["failed_calls"]] == ["invalid_arguments"]
    assert [request.json for request in service.received] == [{"a": 1}]


def test_an_unsupported_operation_is_named(erp):
    [problem] = erp.get("/tools").json()["problems"]
    assert "upload_scan" in problem and "multipart" in problem


def test_hosted_search_is_used_until_the_deployment_rejects_it(new_app, model, service):
    app = new_app(**service.settings)
    few = ["get_inventory", *(f"get_{area}_{aspect}" for area in ("lead", "visit") for aspect in ASPECTS)]
    model.script(call("get_lead_owner_now", id="1"), say("Done."))
    assert app.ask(tools=few)["failed_calls"] == []
    tools = model.requests[0].tools
    namespaces = [tool for tool in tools.values() if tool["type"] == "namespace"]
    assert tools.keys() >= {"tool_search", "programmatic_tool_calling", "get_inventory"} and "search_tools" not in tools
    assert sum(len(namespace["tools"]) for namespace in namespaces) == 60
    assert all(len(one["tools"]) < 10 and all(tool["defer_loading"] for tool in one["tools"]) for one in namespaces)

    rejections = [
        error(400, f"Tool '{name}' is not supported with gpt-4.1")
        for name in ("programmatic_tool_calling", "tool_search")
    ]
    model.script(*rejections, say("Done."))
    app.ask(tools=few)
    assert model.requests[-2].tools.keys() >= {"tool_search", "run_program"}
    assert model.requests[-1].tools.keys() >= {"search_tools", "run_program"}


def large_api(folder, url, operations):
    """Shaped like Business Central's file: wide entities that lead to one another, so each schema holds dozens."""
    count, entities, paths = operations // 5, {}, {}
    for number in range(count):
        entity = f"{AREAS[number % 10]}{number}"
        about = f"(v2.0) A property of the {entity} entity, as the ledger last posted it."
        fields = {f"postedField{n}": {"type": "string", "maxLength": 50, "description": about} for n in range(60)}
        for step in (1, 2, 3):
            other = {"$ref": f"#/components/schemas/E{(number // 40 * 40 + (number + step) % 40) % count}"}
            fields[f"lines{step}"] = {"type": "array", "items": other}
        entities[f"E{number}"] = {"type": "object", "properties": {"number": {"type": "integer"}} | fields}
        content = {"content": {"application/json": {"schema": {"$ref": f"#/components/schemas/E{number}"}}}}
        verbs = {"get": "read", "post": "create", "patch": "update", "put": "replace", "delete": "delete"}
        paths[f"/{entity}"] = {
            method: {
                "operationId": f"{verb}_{entity}",
                "summary": f"{verb.title()} an object of type {entity} in the ledger.",
                "tags": [entity],
                "responses": {"200": {"description": "It.", **content}},
            }
            | ({"requestBody": {"required": True, **content}} if method.startswith("p") else {})
            for method, verb in verbs.items()
        }
    file = folder / f"ledger{operations}.json"
    document = {"openapi": "3.0.3", "info": {"title": "Ledger"}, "paths": paths, "components": {"schemas": entities}}
    file.write_text(json.dumps(document))
    api = {"file": str(file), "operations": ["*"], "no_approval": ["*"], "base_url": url}
    return {"TOOLLOOP_OPENAPI": json.dumps(api)}


@pytest.fixture(scope="module")
def ledger(tmp_path_factory, servers):
    return large_api(tmp_path_factory.mktemp("ledger"), servers[1].url, 1000)


@pytest.fixture
def ledger_app(shared_app, ledger):
    return shared_app(TOOLLOOP_API="responses", TOOLLOOP_TOOL_SEARCH="auto", TOOLLOOP_MAX_ROUNDS=30, **ledger)


def search(query):
    return call("search_tools", query=query)


def size(value):
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode())


@pytest.mark.parametrize("mode", ["auto", "local"])
def test_requests_stay_small_with_a_thousand_large_operations(shared_app, model, ledger, api, mode):
    app = shared_app(TOOLLOOP_API=api, TOOLLOOP_TOOL_SEARCH=mode, TOOLLOOP_MAX_ROUNDS=30, **ledger)
    model.script(*(search(f"create {AREAS[number % 10]} {number}") for number in range(20)), say("Done."))
    app.ask("Hello.")
    assert len(model.requests) == 21 and not any(request.is_summary for request in model.requests)
    assert model.requests[0].size < 30_000 and max(request.size for request in model.requests) < 100_000
    for request in model.requests[1:]:
        hits = [found["name"] for found in request.results[-1]["tools"]]
        assert len(hits) == 8 and request.tools.keys() >= set(hits)
        assert "postedField59" in request.tools[hits[0]]["parameters"]["properties"]["body"]["properties"]
        assert "postedField" not in json.dumps(request.results)


def test_a_dropped_tool_can_be_called_and_found_again(ledger_app, model, backend):
    backend.answer = lambda request: {"number": 1}
    away = [search("create lead"), search("create visit")]
    model.script(
        search("create_invoice0"),
        *away,
        call("create_invoice0", body={"number": 1}),
        *away,
        search("create_invoice0"),
        say("Done."),
    )
    assert ledger_app.ask()["failed_calls"] == []
    offered = ["create_invoice0" in request.tools for request in model.requests]
    assert [offered[place] for place in (0, 1, 3, 4, 6, 7)] == [False, True, False, True, False, True]
    assert "exact name" in model.requests[3].tools["search_tools"]["description"]


def test_a_brief_definition_says_how_to_see_more(ledger_app, model):
    def last_hit(request):
        return request.results[0]["tools"][-1]["name"]

    model.script(search("create lead"), lambda request: search(last_hit(request)), say("Done."))
    ledger_app.ask()
    brief, full = (request.tools[last_hit(request)] for request in model.requests[1:])
    assert "exact name" in brief["parameters"]["description"] and size(brief) <= 2100 < size(full) <= 12_400


def test_arguments_are_checked_against_the_part_of_a_schema_that_is_not_shown(ledger_app, model, backend):
    def nested(number):
        return {"lines1": [{"lines1": [{"lines1": [{"number": number}]}]}]}

    backend.answer = lambda request: {"number": 1}
    attempts = [("create_invoice0", {"body": nested(number)}) for number in ("seven", 7)]
    model.script(search("create_invoice0"), calls(*attempts), say("Done."))
    assert [failed["code"] for failed in ledger_app.ask()["failed_calls"]] == ["invalid_arguments"]
    assert [request.json for request in backend.received] == [nested(7)]
    shown = model.requests[1].tools["create_invoice0"]
    outer = shown["parameters"]["properties"]["body"]["properties"]["lines1"]["items"]
    inner = outer["properties"]["lines1"]["items"]
    assert not shown["strict"] and "lines1" not in inner.get("properties", {})
    assert "postedField0" in shown["output_schema"]["properties"] and "error" in shown["output_schema"]["properties"]


def test_what_a_local_program_calls_stays_loaded(ledger_app, model, backend):
    backend.answer = lambda request: {"number": 1}
    model.script(run_program("await create_invoice0(body={'number': 1})"), say("Done."))
    ledger_app.ask(programs="local")
    assert 'returns {"number": int' in model.requests[1].tools["create_invoice0"]["parameters"]["description"]


def test_a_paused_hosted_program_keeps_its_tools(ledger_app, model, backend):
    backend.answer = lambda request: {"number": 1}

    def program(request):
        return Turn(code="…", calls=[(hit["name"], {"body": {}}) for hit in request.results[0]["tools"][4:]])

    model.script(search("create lead"), program, Turn(program_output="1", text="Done."))
    assert ledger_app.ask()["failed_calls"] == []
    assert model.requests[2].body["tools"] == model.requests[1].body["tools"]


def test_finding_and_calling_tools_leaves_the_earlier_definitions_as_they_were(erp, model):
    model.script(search("shipment"), search("budget"), call("get_shipment_notes_now", id="1"), say("Done."))
    erp.ask(programs="local")
    lists = [request.body["tools"] for request in model.requests]
    assert len(lists[2]) == len(lists[0]) + 16
    assert all(later[: len(earlier)] == earlier for earlier, later in itertools.pairwise(lists))


@pytest.mark.parametrize("programs", ["hosted", "local", "off"])
@pytest.mark.parametrize("count", [1, 30])
def test_a_few_huge_tools_are_bounded_too(ledger_app, model, programs, count):
    names = [f"create_{AREAS[number % 10]}{number}" for number in range(count)]
    model.script(say("Hello."))
    ledger_app.ask(tools=names, programs=programs)
    [request] = model.requests
    assert request.size < 75_000 and "search_tools" not in request.tools
    assert all("number" in request.tools[name]["parameters"]["properties"]["body"]["properties"] for name in names)


def test_the_model_is_told_what_to_search_for_and_in_which_language(erp, model):
    model.script(search("出荷のリスク"), say("No."))
    erp.ask("出荷のリスクは?")
    told, missed = model.requests[0].tools["search_tools"], model.requests[1].results[0]
    assert told["description"].endswith(": English.") and missed["hint"].endswith(": English.")
    for listing in (told["parameters"]["description"], "\n".join(missed["areas"])):
        assert all(area in listing for area in AREAS)
    assert 'shipment (30, English): get_shipment_files_daily "Read the files' in told["parameters"]["description"]


def test_searches_that_find_nothing_stay_small_however_many_groups_there_are(ledger_app, model):
    model.script(*[search("在庫")] * 20, say("No."))
    ledger_app.ask()
    assert model.requests[-1].size < 50_000 and model.requests[-1].results[0]["areas"][-1].endswith("more")


def test_definitions_count_towards_the_context(new_app, model, ledger):
    app = new_app(TOOLLOOP_CONTEXT_TOKENS=30_000, **ledger)
    for first, is_summed_up in ((search("在庫"), False), (search("create lead"), True)):
        model.reset()
        model.script(first, otherwise=say("Done."))
        run = app.ask("word " * 5000)
        app.ask("word " * 5000, conversation_id=run["conversation_id"])
        assert any(request.is_summary for request in model.requests) == is_summed_up


def test_search_results_of_the_previous_release_are_read():
    found = {"name": "get_lead", "description": "Read a lead.", "signature": "async def get_lead() -> dict"}
    made = [Call(id="call_1", name="search_tools", arguments='{"query":"lead"}')]
    step = Step(kind="model", attempt=0, at=0, usage=Usage(), window=Window(), model="", programs="off", calls=made)
    result = Result(output=json.dumps({"tools": [found], "areas": []}))
    assert Exchange((1, 0), step=step, results=[result]).loaded == ["get_lead"]


@pytest.mark.parametrize("room", [100, 300, 600, 1000, 5000])
def test_a_cut_schema_fits_and_allows_what_the_whole_one_does(room):
    def variant(name):
        return {
            "type": "object",
            "properties": {name: {"type": "string", "description": "説明" * 200}},
            "required": [name],
        }

    fields = {
        "parent": {"anyOf": [{"$ref": "#"}, {"type": "null"}]},
        "payment": {"oneOf": [variant("card"), variant("account")]},
        "pair": {"type": "array", "prefixItems": [{"type": "string"}], "items": {"type": "integer"}},
        "country": {"type": "string", "enum": [f"C{number}" for number in range(500)]},
        "anything": True,
        "id": {"type": "integer"},
    }
    schema = {"type": "object", "properties": fields, "required": ["id"], "additionalProperties": False}
    value = {"id": 1, "parent": {"id": 2}, "payment": {"card": "1"}, "pair": ["a", 1], "country": "C499", "anything": 1}
    cut = outline(schema, room)
    assert size(cut) <= room and schemas.checker(schema)(value) == schemas.checker(cut)(value) == ""
    assert room < 300 or next(iter(cut["properties"])) == "id"
