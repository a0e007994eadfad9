"""Arguments that the app supplies."""

import json

import pytest

from tests.support import openapi as support
from tests.support.openapi import INTEGER, LIST, OBJECT, TEXT, components, json_reply, parameter, ref, takes
from toolloop.errors import Accepted

running_service, service, load, tool_for, identity = support.FIXTURES

COMPANY = {"parameters": [parameter("company", "path")]}
RECORD = {"required": ["app", "note"], "properties": {"app": INTEGER, "note": TEXT}}


@pytest.fixture
def of_company(tool_for):
    return tool_for(COMPANY, route="get /companies({company})/items", fixed={"company": "{context.company}"})


def test_fixed_arguments_are_sent_unseen(service, tool_for):
    parameters = [parameter("company", "path"), parameter("$filter", "query"), parameter("X-User", "header")]
    fixed = {"Company": "C1", "filter": "owner eq '{user}'", "X_User": "{user}", "app": "{context.app}"}
    tool = tool_for({"parameters": parameters} | takes(RECORD), route="post /{company}", fixed=fixed)
    service.asked_by(user="{context.app}", context={"app": "12"})
    sent = service.sent(tool, body={"note": "a"})
    assert sent.target == "/v1/C1?$filter=owner%20eq%20%27%7Bcontext.app%7D%27"
    assert (sent.headers["X-User"], json.loads(sent.body)) == ("{context.app}", {"note": "a", "app": 12})
    assert list(tool.parameters["properties"]) == ["body"] and '"app"' not in json.dumps(tool.parameters)


@pytest.mark.parametrize(
    ("schema", "given", "sent"),
    [
        (INTEGER, "7", 7),
        (TEXT, 7, "7"),
        (TEXT, "007", "007"),
        ({"type": "boolean"}, False, False),
        (LIST, '["a"]', ["a"]),
        (LIST, "a", ["a"]),
        (ref("Number"), "7", 7),
        ({}, {"a": 1}, {"a": 1}),
    ],
)
def test_one_placeholder_takes_the_declared_type(service, tool_for, schema, given, sent):
    operation = takes({"properties": {"v": schema}})
    tool = tool_for(operation, components(Number=INTEGER), route="post /a", fixed={"v": "{context.v}"})
    service.asked_by(context={"v": given})
    assert json.loads(service.sent(tool).body) == {"v": sent}


@pytest.mark.parametrize("context", [{}, {"v": None}, {"v": " "}, {"v": []}, {"v": "[]"}, {"v": {"secret": 1}}])
def test_a_missing_or_unfit_value_sends_nothing(service, tool_for, context):
    tool = tool_for({"parameters": [parameter("v", "query", LIST)]}, fixed={"v": "{context.v}"})
    service.asked_by(context=context)
    message = service.failure(tool).message
    assert "context.v" in message and "secret" not in message and service.requests == []


@pytest.mark.parametrize("media_type", ["application/json", "application/x-www-form-urlencoded", "multipart/form-data"])
@pytest.mark.parametrize("name", ["app", "APP", "app[0]"])
def test_the_model_cannot_override(service, tool_for, media_type, name):
    operation = {"parameters": [parameter("more", "query", OBJECT)]} | takes(RECORD, media_type)
    tool = tool_for(operation, route="post /a", fixed={"app": 12})
    assert service.failure(tool, body={"note": "a", name: 1}).code == "invalid_arguments"
    assert service.failure(tool, body={"note": "a"}, more={name: 1}).code == "invalid_arguments"
    assert service.requests == []
    assert "12" in service.sent(tool, body={"note": "a"}).body


@pytest.mark.parametrize(
    ("schema", "body", "sent"),
    [
        ({"oneOf": [ref("Record")]}, {"note": "a"}, {"note": "a", "app": 12}),
        ({"type": "array", "items": ref("Record")}, [{"note": "a"}], [{"note": "a", "app": 12}]),
    ],
)
def test_members_behind_references_are_fixed(service, tool_for, schema, body, sent):
    tool = tool_for(takes(schema), components(Record=RECORD), route="post /a", fixed={"app": 12})
    assert json.loads(service.sent(tool, body=body).body) == sent and '"app"' not in json.dumps(tool.parameters)


def test_a_name_that_no_operation_has_leaves_the_api_out(service, load):
    paths = {"/a": {"get": {}}, "/{company}": {"get": COMPANY}}
    tools, (problem,) = load(paths, fixed={"compnay": "{user}"})
    assert not tools and '"compnay" in `fixed`' in problem
    (plain, _), _ = load(paths, fixed={"company": "{user}"})
    assert service.sent(plain).target == "/v1/a"


@pytest.mark.parametrize(("company", "encoded"), [("C1", "C1"), ("東京 A", "%E6%9D%B1%E4%BA%AC%20A")])
def test_a_context_value_stays_out_of_errors_links_and_handles(service, of_company, company, encoded):
    service.asked_by(context={"company": company})
    link = f"http://{service.host}/v1/companies(%27{encoded}%27)/jobs"
    service.answer({"error": f"No {company} at {link}"}, status=404)
    assert service.failure(of_company).message.count("[redacted]") == 2

    service.answer({"@odata.context": link, "value": [{"uri": f"companies({encoded})"}], "@odata.nextLink": link})
    assert encoded not in json.dumps(service.call(of_company))

    service.script = [json_reply({}, 202, Location=link), json_reply({"id": 1})]
    with pytest.raises(Accepted) as waiting:
        service.call(of_company)
    assert encoded not in waiting.value.handle
    assert service.run(of_company.poll(waiting.value.handle, service.tool_call)) == {"id": 1}
    assert link.endswith(service.requests[-1].target)


def test_further_pages_and_polls_keep_the_fixed_arguments(service, tool_for):
    operation = {"parameters": [parameter("app", "query"), parameter("X-User", "header")]}
    tool = tool_for(operation, fixed={"app": 12, "X-User": "{user}"})
    service.asked_by(user="aki")
    service.script = [json_reply({"value": [1], "nextLink": "items?APP=9&p=2"}), json_reply({"value": [2]})]
    assert service.call(tool) == {"value": [1, 2]}
    service.script = [json_reply({}, 202, Location="/job")]
    with pytest.raises(Accepted) as waiting:
        service.call(tool)
    service.run(tool.poll(waiting.value.handle, service.tool_call))
    assert service.requests[1].target == "/v1/items?p=2&app=12"
    assert [sent.headers["X-User"] for sent in service.requests] == ["aki"] * 4


def test_a_link_cannot_change_a_fixed_path(service, of_company):
    service.asked_by(context={"company": "C1"})
    service.script = [json_reply([1], Link="</v1/companies(C2)/items>; rel=next")]
    assert "path" in service.call(of_company)["incomplete"] and len(service.requests) == 1
