"""OpenAPI operations as tools, called against a real service on the loopback address."""

import asyncio
import base64
import gzip
import json
from urllib.parse import parse_qsl

import pytest
from aiohttp import web as server

from tests.support import openapi as support
from tests.support.openapi import (
    CALL,
    INTEGER,
    KEY,
    LIST,
    OBJECT,
    TEXT,
    components,
    gives,
    parameter,
    ref,
    secured,
    takes,
    token_for,
)
from toolloop import limits, redaction, schemas
from toolloop.errors import SettingsError, ToolUnavailable
from toolloop.settings import Settings
from toolloop.tools import openapi

running_service, service, load, tool_for, identity = support.FIXTURES


def test_a_3x_operation_is_called_with_its_path_query_header_and_body(service, load):
    base = {"properties": {"id": {**INTEGER, "readOnly": True}, "pin": {**TEXT, "writeOnly": True}}}
    count = {**INTEGER, "minimum": 0, "exclusiveMinimum": True, "example": 3, "x-unit": "box"}
    order = {"allOf": [ref("Base"), {"properties": {"count": count}, "required": ["id", "pin", "count"]}]}
    parameters = [parameter("dry-run", "query", {"type": "boolean"}), parameter("X-Note", "header")]
    post = {"operationId": "orders.create", "summary": "Order", "tags": ["Orders"], "parameters": parameters}
    item = {"parameters": [parameter("shop", "path")], "post": post | takes(ref("Order")) | gives(ref("Order"))}
    (tool,), _ = load({"/shops/{shop}/orders": item}, components(Base=base, Order=order))
    service.answer({"id": 7, "count": 2})

    assert service.call(tool, shop="東", dry_run=False, X_Note=None, body={"pin": "鍵", "count": 2})["id"] == 7
    (sent,) = service.requests
    assert (sent.method, sent.target) == ("POST", "/v1/shops/%E6%9D%B1/orders?dry-run=false")
    assert (sent.headers["Idempotency-Key"], sent.headers["Content-Type"]) == ("call-1", "application/json")
    assert json.loads(sent.body) == {"pin": "鍵", "count": 2} and "X-Note" not in sent.headers
    assert (tool.name, tool.description, tool.group) == ("orders_create", "Order", "Orders")
    assert tool.parameters["properties"]["body"]["properties"] == {
        "pin": TEXT,
        "count": INTEGER | {"exclusiveMinimum": 0},
    }
    assert list(tool.returns["properties"]) == ["id", "count"]
    assert schemas.strict(tool.parameters)
    assert service.failure(tool, shop="a", body={"pin": "1", "count": 0}).code == "invalid_arguments"
    assert service.failure(tool, shop="a", body={"pin": "1", "count": 1}, other=1).code == "invalid_arguments"


def test_a_connector_sends_its_internal_defaults_unseen(service, tool_for):
    internal = {"type": "string", "x-ms-visibility": "internal"}
    parameters = [
        {"name": "site", "in": "path", "type": "string", "x-ms-url-encoding": "double"},
        {"name": "api-version", "in": "query", "required": True, "default": "2024-01-01", **internal},
        {"name": "Accept", "in": "header", "default": "application/json;v=2", **internal},
        {"name": "debug", "in": "query", **internal},
        {"name": "item", "in": "body", "schema": {"$ref": "#/definitions/Item"}},
    ]
    root = {
        "definitions": {"Item": {"properties": {"note": {**TEXT, "x-nullable": True}}}},
        "securityDefinitions": {"key": {"type": "apiKey", "in": "header", "name": "X-Key"}},
        "security": [],
    }
    operation = {"parameters": parameters, "responses": {"200": {"schema": LIST}}}
    tool = tool_for(operation, root, route="post /{site}", version=2, key_setting="SHOP_ACCESS")
    service.answer(["a"])

    assert service.call(tool, site="a/b", body={"note": None}) == {"result": ["a"]}
    (sent,) = service.requests
    assert (sent.target, sent.body) == ("/v1/a%252Fb?api-version=2024-01-01", '{"note":null}')
    assert (sent.headers["X-Key"], sent.headers["Accept"]) == (KEY, "application/json;v=2")
    assert (set(tool.parameters["properties"]), tool.group) == ({"site", "body"}, "Shop")


@pytest.mark.parametrize("version", [2, 3])
def test_a_form_is_the_argument_body(service, tool_for, version):
    fields = [
        {"name": "to", "in": "formData", **TEXT},
        {"name": "cc", "in": "formData", "collectionFormat": "multi", **LIST},
    ]
    form = takes({"properties": {"to": TEXT, "cc": LIST}}, "application/x-www-form-urlencoded")
    tool = tool_for({"parameters": fields} if version == 2 else form, route="post /mail", version=version)
    sent = service.sent(tool, body={"to": "a&b=c", "cc": ["x", "y"]})
    assert parse_qsl(sent.body) == [("to", "a&b=c"), ("cc", "x"), ("cc", "y")]
    assert sent.headers["Content-Type"] == "application/x-www-form-urlencoded"


@pytest.mark.parametrize(
    ("fields", "value", "target"),
    [
        ({"in": "query", "schema": LIST}, ["a", "b&c"], "?v=a&v=b%26c"),
        ({"in": "query", "schema": LIST, "explode": False}, ["a", "b"], "?v=a,b"),
        ({"in": "query", "schema": LIST, "explode": False}, [], ""),
        ({"in": "query", "schema": LIST, "style": "pipeDelimited"}, ["a", "b"], "?v=a%7Cb"),
        ({"in": "query", "schema": OBJECT}, {"a": True}, "?a=true"),
        ({"in": "query", "schema": OBJECT, "style": "deepObject"}, {"a": 1}, "?v%5Ba%5D=1"),
        ({"in": "query", "content": {"application/json": {"schema": LIST}}}, ["a"], "?v=%5B%22a%22%5D"),
        ({"in": "query", "schema": INTEGER}, 5.0, "?v=5"),
        ({"in": "query", **LIST}, ["a", "b"], "?v=a,b"),
        ({"in": "query", **LIST, "collectionFormat": "ssv"}, ["a", "b"], "?v=a%20b"),
        ({"in": "query", **LIST, "collectionFormat": "multi"}, ["a", "b"], "?v=a&v=b"),
        ({"in": "path", "schema": LIST}, ["a,b", "c"], "a%2Cb,c"),
        ({"in": "path", "schema": LIST, "style": "label", "explode": True}, ["a", "b"], ".a.b"),
        ({"in": "path", "schema": LIST, "style": "matrix", "explode": True}, ["a", "b"], ";v=a;v=b"),
        ({"in": "path", "schema": TEXT}, "//a@b\\?c#%2e{v}", "%2F%2Fa%40b%5C%3Fc%23%252e%7Bv%7D"),
    ],
)
def test_values_are_written_in_their_style(service, tool_for, fields, value, target):
    tool = tool_for({"parameters": [{"name": "v", **fields}]}, route="get /{v}" if fields["in"] == "path" else "get /")
    assert service.sent(tool, v=value).target == f"/v1/{target}"


@pytest.mark.parametrize(
    "arguments",
    [{"id": value} for value in ("", ".", "..", "../admin", "a\\..\\b", [], [".."])]
    + [{"note": value} for value in ("a\r\nHost: b", "a\0", "a\x7f", "é")]
    + [{"filter": {"Code": "mine"}}, {"filter": {"version": "1"}}],
)
def test_arguments_that_would_be_more_than_data_are_refused(service, tool_for, arguments):
    fixed = parameter("version", "query", {"default": "2"}, **{"x-ms-visibility": "internal"})
    parameters = [parameter("id", "path", {}), parameter("note", "header"), parameter("filter", "query", OBJECT), fixed]
    root = secured({"type": "apiKey", "in": "query", "name": "code"})
    tool = tool_for({"parameters": parameters}, root, route="get /items/{id}", key_setting="SHOP_ACCESS")
    assert service.failure(tool, **{"id": "1", **arguments}).code == "invalid_arguments"
    assert service.requests == []


def test_reserved_headers_are_not_arguments(tool_for):
    headers = [parameter(name, "header") for name in ("Host", "authorization", "Cookie", "x-key", "X-Note")]
    tool = tool_for({"parameters": headers}, key_setting="SHOP_ACCESS", key_header="X-Key")
    assert list(tool.parameters["properties"]) == ["X_Note"]


@pytest.mark.parametrize(
    ("scheme", "header", "value"),
    [
        ({"type": "apiKey", "in": "header", "name": "X-Key"}, "X-Key", KEY),
        ({"type": "apiKey", "in": "cookie", "name": "session"}, "Cookie", f"session={KEY}"),
        ({"type": "http", "scheme": "Bearer"}, "Authorization", f"Bearer {KEY}"),
        ({"type": "oauth2"}, "Authorization", f"Bearer {KEY}"),
        ({"type": "http", "scheme": "basic"}, "Authorization", f"Basic {base64.b64encode(KEY.encode()).decode()}"),
    ],
)
def test_the_key_goes_where_the_scheme_says_and_stays_out_of_errors(service, tool_for, scheme, header, value):
    tool = tool_for({}, secured(scheme), key_setting="SHOP_ACCESS")
    assert (service.sent(tool).headers[header], tool.policy.needs) == (value, "SHOP_ACCESS")
    service.answer(f"Refused {value[-16:] if value.endswith(KEY) else value}", status=401)
    assert redaction.MASK in service.failure(tool).message


def test_a_token_and_a_key_go_together(service, tool_for, identity):
    root = secured({"type": "apiKey", "in": "query", "name": "code"})
    sent = service.sent(tool_for({}, root, key_setting="SHOP_ACCESS", scope="api://shop/.default"))
    assert (sent.target, sent.headers["Authorization"]) == (f"/v1/items?code={KEY}", "Bearer for-api://shop/.default")


def test_policy_follows_the_method_and_the_setting(service, load):
    paths = {
        "/a": {"get": {}, "post": {"operationId": "search"}, "put": {"operationId": "save"}},
        "/search": {"delete": {"operationId": "searchDelete"}, "patch": {"operationId": "hidden"}},
    }
    setting = {"no_approval": ["save"], "read_only": ["search*"], "role": "a", "approver_role": "b", "timeout": 5}
    tools, problems = load(paths, operations=["GET /a", "*s*", "gone"], prefix="shop", **setting)
    assert {tool.name: (tool.policy.side_effects, tool.policy.needs_approval({})) for tool in tools} == {
        "shop_get_a": (False, False),
        "shop_search": (False, False),
        "shop_save": (True, False),
        "shop_searchDelete": (True, True),
    }
    assert {(tool.policy.role, tool.policy.approver_role, tool.policy.timeout) for tool in tools} == {("a", "b", 5)}
    assert problems == ['"gone" in `operations` matches no operation in shop.json.']
    assert "Idempotency-Key" not in service.sent(tools[0]).headers


def test_names_are_usable_in_programs_and_unique(service, load):
    ids = ["a-b", "a.b", "import", "2fa", "在庫", "x" * 70, "x" * 71]
    tools, _ = load({f"/p{number}": {"get": {"operationId": name}} for number, name in enumerate(ids)})
    assert [tool.name for tool in tools] == ["a_b", "a_b_2", "import_", "op_2fa", "get_p4", "x" * 64, "x" * 62 + "_2"]
    parameters = [parameter(name, "query") for name in ("from", "$top", "top", "1st", "body", "品名")]
    (tool,), _ = load({"/": {"post": {"parameters": parameters, **takes(OBJECT)}}})
    assert list(tool.parameters["properties"]) == ["body", "from_", "top", "top_2", "arg_1st", "body_2", "品名"]
    assert service.sent(tool, body={}, from_="a", top="1", body_2="b").target == "/v1/?from=a&$top=1&body=b"


ITEM = {
    "required": ["id"],
    "additionalProperties": False,
    "properties": {"id": INTEGER, "state": {**TEXT, "enum": ["new"]}, "parent": ref("Item")},
}


@pytest.mark.parametrize("route", ["get /items", "post /items"])
@pytest.mark.parametrize(
    "reply",
    [{"id": "100"}, {"id": None}, {"id": 1, "state": "added later", "extra": 1}, {"parent": {}}, [{"id": 1}], 7, None],
)
def test_data_that_strays_from_the_file_is_passed_on(service, tool_for, route, reply):
    tool = tool_for(gives(ref("Item")), components(Item=ITEM), route=route)
    service.answer(reply)
    assert service.call(tool) == (reply if isinstance(reply, dict) else {"result": reply})


PAGE = "<!DOCTYPE html><title>Sign in</title>"


@pytest.mark.parametrize("body", ["Created", '{"id":NaN}', '{"id":', "[" * 99 + "]" * 99, PAGE], ids=range(5))
def test_a_body_that_is_not_json_fails_a_read_but_not_a_write(service, tool_for, body):
    service.answer(body.encode())
    result = service.call(tool_for(gives(OBJECT), route="post /items"))
    assert (result["outcome"], result["result"]) == ("succeeded", body)
    assert service.failure(tool_for(gives(OBJECT))).code in ("upstream_error", "invalid_result")


@pytest.mark.parametrize("fault", ["binary", "large", "large once escaped", "bad gzip", "broken", "stalled"])
def test_a_write_whose_body_is_lost_has_succeeded(service, tool_for, fault):
    async def half_a_reply(request):
        response = server.StreamResponse(headers={"Content-Length": "100"})
        await response.prepare(request)
        await response.write(b"{")
        if fault == "broken":
            request.transport.close()
        await asyncio.Event().wait()

    bodies = {
        "binary": {"body": b"\xff\xfe\x00"},
        "large": {"body": b"1" * (limits.TOOL_RESPONSE_BYTES + 1)},
        "large once escaped": {"body": b"\x01" * (2 * limits.MB)},
        "bad gzip": {"body": gzip.compress(b"{}")[:-9], "headers": {"Content-Encoding": "gzip"}},
    }
    service.script = [server.Response(**bodies[fault]) if fault in bodies else half_a_reply]
    result = service.call(tool_for({}, route="post /items", timeout=1 if fault == "stalled" else 30))
    assert (result["outcome"], list(result)) == ("succeeded", ["outcome", "note"])


@pytest.mark.parametrize("operation", [gives(OBJECT), gives(LIST), gives(TEXT), gives({}), gives(TEXT, "text/csv")])
@pytest.mark.parametrize("page", [PAGE, "<form>Sign in</form>"])
def test_a_sign_in_page_is_not_the_result_of_a_read(service, tool_for, operation, page):
    service.answer(page.encode(), "text/html")
    assert "web page" in service.failure(tool_for(operation)).message


def test_a_prepared_call_does_not_wait_for_a_token(service, tool_for, identity):
    asked = []
    identity.get_token = lambda scope: asked.append(scope) or token_for(scope, seconds=200)
    tool = tool_for({}, scope="shop")
    service.run(tool.prepare())
    assert (asked, service.requests) == (["shop"], [])
    assert (service.sent(tool).headers["Authorization"], asked) == ("Bearer for-shop", ["shop"])


@pytest.mark.parametrize("worked_before", [False, True])
def test_a_failure_to_prepare_is_reported_by_the_call(service, tool_for, identity, worked_before):
    from azure.core.exceptions import ClientAuthenticationError

    def refuse(scope):
        raise ClientAuthenticationError("No.")

    if worked_before:
        service.run(tool_for({}, scope="other").prepare())
    tool = tool_for({}, route="post /items", scope="shop")
    identity.get_token = refuse
    service.run(tool.prepare())
    identity.get_token = token_for
    with pytest.raises(ToolUnavailable if worked_before else SettingsError) as caught:
        service.run(tool.invoke({}, CALL))
    assert service.requests == [] and not getattr(caught.value, "may_have_run", False)
    service.run(tool.prepare())
    assert service.call(tool) == {}


def test_a_reference_may_lead_through_lists_and_escapes(service, load):
    shared = {"$ref": "#/paths/~1a~0%20b/get/parameters/0"}
    paths = {"/a~ b": {"get": {"parameters": [parameter("v", "query")]}}, "/c": {"get": {"parameters": [shared]}}}
    (_, tool), _ = load(paths)
    assert service.sent(tool, v="1").target == "/v1/c?v=1"


@pytest.mark.parametrize(
    ("operation", "reply", "result"),
    [
        ({"responses": {**gives(ref("Item"))["responses"], "204": {}}}, (b"", "", 204), {}),
        (gives(LIST), (b"", "", 204), {}),
        (gives(TEXT, "text/csv"), ("在庫".encode("shift_jis"), "text/csv; charset=shift_jis"), {"result": "在庫"}),
        (gives(TEXT, "text/plain"), (b"12", "text/plain"), {"result": "12"}),
        (gives(ref("Item")), (b'{"id":1}', "text/plain"), {"id": 1}),
        (gives(LIST), ({"a": 1},), {"result": {"a": 1}}),
        (gives(OBJECT), (b'{"a":"\xe9"}', "application/json; charset=latin-1"), {"a": "é"}),
        (gives(OBJECT), (b'{"id":1}', "text/html"), {"id": 1}),
        (gives(TEXT, "text/html"), (PAGE.encode(), "text/html"), {"result": PAGE}),
        ({}, ([1],), {"result": [1]}),
        ({}, ({"a": 1},), {"a": 1}),
    ],
)
def test_every_result_is_an_object(service, tool_for, operation, reply, result):
    tool = tool_for(operation, components(Item=ITEM))
    service.answer(*reply)
    assert (service.call(tool), tool.returns["type"]) == (result, "object")


def test_error_statuses_become_tool_errors(service, tool_for):
    tool = tool_for({})
    service.answer(b"", status=404)
    assert service.failure(tool).code == "not_found"
    service.answer(b"", status=503)
    assert isinstance(service.failure(tool), ToolUnavailable)


@pytest.mark.parametrize("method", ["patch", "post", "put"])
def test_an_operation_that_can_clear_fields_is_not_strict(service, tool_for, method):
    tool = tool_for(takes({"properties": {"a": {**TEXT, "nullable": True}, "b": TEXT}}), route=f"{method} /item")
    assert tool.strict_parameters is None
    assert service.sent(tool, body={"a": None}).body == '{"a":null}'


def test_shared_and_recursive_schemas_stay_small(service, tool_for):
    levels = {f"L{n}": {"properties": {"a": ref(f"L{n + 1}"), "b": ref(f"L{n + 1}")}} for n in range(500)}
    last = {"properties": {"next": {"allOf": [ref("L500"), {"properties": {"n": INTEGER}}]}}}
    tool = tool_for(takes(ref("L499")) | gives(ref("L0")), components(**levels, L500=last), route="post /tree")
    assert len(json.dumps(tool.returns)) < 100_000 and schemas.strict(tool.parameters)
    assert service.call(tool, body={"a": {"next": {"next": {"next": {"n": 1}}}}}) == {}
    assert service.failure(tool, body={"a": {"next": {"next": {"next": {"n": "1"}}}}}).code == "invalid_arguments"


def test_a_subtype_does_not_inherit_the_union_that_lists_it(service, tool_for):
    pet = {"properties": {"name": TEXT}, "oneOf": [ref("Cat")]}
    cat = {"allOf": [ref("Pet"), {"properties": {"lives": INTEGER}}]}
    tool = tool_for(gives(ref("Pet")), components(Pet=pet, Cat=cat))
    assert schemas.checker(tool.returns)({"name": "Tama", "lives": "nine"})
    assert "anyOf" not in tool.returns["$defs"]["Cat"]


def test_slips_in_a_schema_are_dropped(service, tool_for):
    sloppy = {"type": "int", "required": True, "pattern": "(", "minLength": "1", "maximum": None}
    assert service.sent(tool_for({"parameters": [parameter("v", "query", sloppy)]}), v=1).target == "/v1/items?v=1"


def test_yaml_has_only_the_types_of_json(service, load):
    (tool,), _ = load(f"""
        openapi: 3.1.0
        servers: [{{url: "http://{{host}}/v2", variables: {{host: {{default: "{service.host}"}}}}}}]
        x-query: &query {{in: query, required: true}}
        paths:
          /days:
            get:
              parameters:
                - {{<<: *query, name: on, schema: {{type: string, enum: [2024-01-01, NO, 12:30]}}}}
              responses:
                200:
                  content: {{application/json: {{schema: {{properties: {{1: {{type: [integer, "null"]}}}}}}}}}}
    """)
    assert tool.parameters["properties"]["on"]["enum"] == ["2024-01-01", "NO", "12:30"]
    assert (tool.parameters["required"], list(tool.returns["properties"])) == (["on"], ["1"])
    assert service.sent(tool, on="NO").target == "/v2/days?on=NO"


@pytest.mark.parametrize(
    ("path", "operation", "reason"),
    [
        ("/a", takes(OBJECT, "multipart/mixed"), "multipart/mixed"),
        ("/a", takes(OBJECT, "application/xml"), "application/xml"),
        ("/a", gives(OBJECT, "text/xml"), "text/xml"),
        ("/a", gives({"items": ref("Outside")}), "other.json#/Item points outside"),
        ("/a", takes({"items": ref("Missing")}), "points at nothing"),
        ("/a", takes({"items": ref("Loop")}), "leads back to itself"),
        ("/a", {"parameters": [parameter("session", "cookie", required=True)]}, "cookie parameter session"),
        ("/a", {"security": [{"oauth": []}]}, "set `key_setting` or `scope`"),
        ("/a", {"x-ms-trigger": "single"}, "trigger"),
        ("/a", {"servers": [{"url": "/relative"}]}, "set `base_url`"),
        ("/a", {"parameters": [7]}, "malformed"),
        ("/{connectionId}/a", {}, "only inside Power Platform"),
        ("/{id}", {}, "{id}"),
        (".invalid/a", {}, "does not start with /"),
    ],
)
def test_an_unsupported_operation_is_named_and_the_rest_loads(load, path, operation, reason):
    root = components(Outside={"properties": {"a": {"$ref": "other.json#/Item"}}}, Loop=ref("Loop"))
    tools, (problem,) = load({path: {"post": {"operationId": "odd", **operation}}, "/fine": {"get": {}}}, root)
    assert [tool.name for tool in tools] == ["get_fine"]
    assert problem.startswith("odd in shop.json") and reason in problem


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ({"operation": []}, "unknown field `operation`"),
        ({"operations": []}, "operations"),
        ({"file": "gone.json"}, "gone.json is left out: it cannot be read"),
        ({"key_header": "X-Key"}, "needs `key_setting`"),
        ({"key_setting": "SHOP_ACCESS"}, "set `key_header`"),
        ({"base_url": "https://user:word@shop.invalid"}, "`base_url` must be"),
        ({"base_url": "http://shop.invalid", "scope": "api://shop/.default"}, "plain http"),
        ({"base_url": "HTTP://127.0.0.1.invalid", "key_setting": "SHOP_ACCESS", "key_header": "K"}, "plain http"),
    ],
)
def test_a_bad_setting_is_a_problem(load, setting, reason):
    tools, (problem,) = load({"/a": {"get": {}}}, **setting)
    assert tools == [] and reason in problem


@pytest.mark.parametrize("text", ["", "{", "a: [", "[1]", "openapi: 3.0.0\npaths: 7", "a: !!python/name:os.getcwd"])
def test_a_bad_file_is_a_problem(load, text):
    tools, (problem,) = load(text)
    assert tools == [] and problem.startswith("shop.json is left out")


def test_entries_load_independently(load, monkeypatch):
    load({"/a": {"get": {}}})
    entry = {"file": "shop.json", "operations": ["*"]}
    monkeypatch.setenv("TOOLLOOP_OPENAPI", json.dumps([entry, 7, entry]))
    tools, (problem,) = openapi.load(Settings())
    assert [tool.name for tool in tools] == ["get_a", "get_a_2"] and problem.startswith("Entry 2")
    monkeypatch.setenv("TOOLLOOP_OPENAPI", "shop.json")
    assert "is not JSON" in openapi.load(Settings())[1][0]
