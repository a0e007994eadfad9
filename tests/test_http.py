"""The routes, as flows and apps use them."""

import json
import threading

import pytest

from tests.support.model import call, error, say
from tests.support.server import eventually
from toolloop import limits


def shape(value):
    assert value is not None
    return (
        {name: shape(item) for name, item in value.items() if name != "output"}
        if isinstance(value, dict)
        else type(value)
    )


@pytest.fixture
def gate(model):
    """The model answers once this is set."""
    opened = threading.Event()
    model.script(otherwise=lambda _: opened.wait(60) and say("Done."))
    yield opened
    opened.set()


def test_a_slow_run_is_polled_at_its_location(shared_app, model, gate):
    app, key = shared_app("--key", "host-key"), {"x-functions-key": "host-key"}
    accepted = app.post("/runs?code=host-key", json={"message": "Go.", "wait": 0.1})
    location, run = accepted.headers["Location"], accepted.json()
    assert (accepted.status_code, run["status"]) == (202, "running") and location.startswith(app.url)
    again = app.get(location, headers={"x-functions-key": "some-other-key"})
    assert (again.status_code, again.headers["Location"]) == (202, location) and int(again.headers["Retry-After"]) >= 1
    assert app.post(f"/runs/{run['run_id']}/wait", headers=key, json={"wait": "0"}).status_code == 202
    gate.set()
    assert app.finish(run, key)["answer"] == "Done."
    assert app.get(location).status_code == 200 and shape(app.get(location).json()) == shape(run)

    other = app.ask(headers=key)["run_id"]
    for wrong in (location[:-1], location.partition("?")[0], location.replace(run["run_id"], other)):
        assert app.get(wrong).status_code == 404


def test_a_failed_run_is_422_except_where_it_is_only_read(app, model):
    model.script(error(401))
    started = app.post("/runs", json={"message": "Go.", "detach": "True"})
    path = f"/runs/{started.json()['run_id']}"
    assert started.status_code == 201
    assert (app.post(f"{path}/wait").status_code, app.get(started.headers["Location"]).status_code) == (422, 422)
    assert app.get(path).status_code == 200 and shape(app.get(path).json()) == shape(started.json())


def test_the_location_is_https_behind_azures_front_end(app, model):
    model.script(say("Done."))
    started = app.post("/detached-runs", json={"message": "Go."}, headers={"X-Forwarded-Proto": "https"})
    assert started.status_code == 201 and started.headers["Location"].startswith("https://")
    app.finish(started.json())


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('\ufeff{"message": "在庫は？"}', "在庫は？"),
        ('{"message": "one\r\ntwo\tthree"}', "one\r\ntwo\tthree"),
        (
            '{"message": "Hi", "wait": " 30 ", "detach": "False", "programs": "Off", "tools": "lookup, get_demand"}',
            "Hi",
        ),
        (
            '{"message": "Hi", "conversation_id": "", "wait": "", "output_schema": "", "tools": null}',
            "Hi",
        ),
        ('{"message": 123, "conversation_id": 4567, "tools": "[\\"lookup\\"]", "output_schema": {}}', "123"),
        (json.dumps(json.dumps({"message": "Hi"})), "Hi"),
    ],
)
@pytest.mark.parametrize("content_type", ["text/plain", "application/x-www-form-urlencoded"])
def test_bodies_as_flows_send_them(app, model, body, message, content_type):
    model.script(say("Done."))
    assert app.post("/runs", content=body.encode(), headers={"Content-Type": content_type}).status_code == 200
    assert model.requests[0].questions[-1] == message


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "message is required"),
        (b"message=hi", "not usable JSON"),
        ('{"message": "Hi"}'.encode("utf-16"), "UTF-8"),
        (b"[]", "JSON object"),
        (b'{"message": "Hi", "wait": NaN}', "NaN"),
        (b"[" * 100_000, "64 levels"),
        ({"message": " "}, "message"),
        ({"message": ["Hi"]}, "message"),
        ({"conversationId": "x"}, "conversationId"),
        ({"conversation_id": "x" * 2000}, "conversation_id"),
        ({"wait": 91}, "wait"),
        ({"wait": "soon"}, "wait"),
        ({"wait": "nan"}, "wait"),
        ({"detach": "maybe"}, "detach"),
        ({"programs": "cloud"}, "programs"),
        ({"tools": ["salaries"]}, "tools: 'salaries'"),
        ({"tools": [1]}, "tools"),
        ({"output_schema": "{oops"}, "output_schema"),
        ({"output_schema": {"type": "array"}}, "output_schema"),
        ({"output_schema": {"type": "object", "properties": {"a": {"type": "word"}}}}, "output_schema"),
        ({"output_schema": {"type": "object", "description": "x" * 200_000}}, "100 KB"),
        ({"callback_url": "https://example.com/hook"}, "TOOLLOOP_CALLBACK_HOSTS"),
    ],
)
def test_a_bad_body_is_refused_with_its_cause(app, model, body, words):
    response = app.post("/runs", content=body if isinstance(body, bytes) else json.dumps({"message": "Hi", **body}))
    assert response.status_code == 400 and words in response.json()["error"]["message"]
    assert not model.requests


def test_a_huge_body_is_refused(app):
    assert "2 MB" in app.ask("x" * limits.BODY_BYTES, expect=413)["error"]["message"]


def test_an_output_schema_never_makes_the_app_fetch(app, model, backend):
    for outside in (f"{backend.url}/schema.json", (app.folder / "log").as_uri()):
        for schema in ({"properties": {"a": {"$ref": outside}}}, {"$schema": outside}):
            assert (
                "output_schema" in app.ask(output_schema={"type": "object", **schema}, expect=400)["error"]["message"]
            )
    assert not backend.received


def test_steps_arrive_by_long_poll(app, model, gate):
    model.script(call("lookup", item="a"), otherwise=model.otherwise)
    path = f"/runs/{app.begin()['run_id']}/steps"
    eventually(lambda: len(model.requests) == 2)
    page = app.get(path).json()
    assert [(step["number"], step["kind"], step["name"]) for step in page["steps"]] == [
        (1, "model", "fake-1"),
        (2, "tool", "lookup"),
    ]
    assert (page["steps"][1]["result"], page["done"], page["run"]["usage"]["tool_calls"]) == ('{"value":"a"}', False, 1)
    assert app.get(path, params={"after": 2, "wait": 0.1}).json()["steps"] == []
    threading.Timer(0.2, gate.set).start()
    [last] = app.get(path, params={"after": page["next"], "wait": 60}).json()["steps"]
    assert (last["number"], last["text"], last["input_tokens"]) == (3, "Done.", 100)
    assert app.get(path, params={"after": 3, "wait": 60}).json()["done"]
    assert app.get(path, params={"after": "x"}).status_code == 400


def test_tools_lists_what_is_offered(app):
    tools = {tool["name"]: tool for tool in app.get("/tools").json()["tools"]}
    assert not tools.keys() & {"searchWeb", "salaries", "search_tools"}
    assert [tools[name]["approval"] for name in ("get_demand", "place_order", "refund")] == [
        "never",
        "always",
        "by_rule",
    ]
    assert tools["get_demand"]["returns"]["required"] == ["sku", "requested_units"]


@pytest.mark.parametrize("run_id", ["nope", "0" * 24 + "-1", "..%2F..%2Fheads", "0" * 24 + "-" + "9" * 50])
def test_an_unknown_run_is_404(app, run_id):
    assert app.get(f"/runs/{run_id}").json()["error"]["code"] == "not_found"


@pytest.mark.parametrize(
    "setting",
    [
        {"TOOLLOOP_API": "soap"},
        {"TOOLLOOP_MAX_ROUNDS": "many"},
        {"TOOLLOOP_MODEL_OPTIONS": '{"stream":true}'},
        {"AZURE_OPENAI_ENDPOINT": "mine.openai.azure.com"},
    ],
)
def test_a_bad_setting_is_refused_by_name(new_app, setting):
    assert next(iter(setting)) in new_app(**setting).ask(expect=424)["error"]["message"]


def test_a_chunked_body_is_refused_with_the_reason(app, model):
    model.script(say("Done."))
    run = f"/runs/{app.ask()['run_id']}"
    for path in ("/runs", f"{run}/wait"):
        refused = app.post(path, content=iter([b'{"message": "Go."}']))
        assert (refused.status_code, refused.json()["error"]["code"]) == (411, "length_required")
        assert "Content-Length" in refused.json()["error"]["message"]
    assert len(model.requests) == 1


def test_a_post_that_needs_no_body_needs_no_length(app, model):
    model.script(say("Done."))
    run = f"/runs/{app.ask()['run_id']}"
    for path, status in ((f"{run}/wait", 200), (f"{run}/resume", 200), (f"{run}/cancel", 200), ("/runs", 411)):
        request = app.http.build_request("POST", path)
        del request.headers["content-length"]
        assert app.http.send(request).status_code == status
    assert app.post(f"{run}/cancel", content=iter([])).status_code == 200


def test_the_console_tells_only_its_own_origin_where_a_request_comes_from(app):
    assert app.get("/console").headers["Referrer-Policy"] == "same-origin"
