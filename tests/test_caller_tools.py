"""Tools that a request defines, and that its caller runs."""

import json

import pytest

from tests.support.app import signed_in
from tests.support.model import Turn, call, calls, run_program, say
from tests.support.server import eventually

TOOLS = [
    {
        "name": "ask_person",
        "description": "Ask the user.",
        "parameters": {"properties": {"question": {"type": "string"}}, "required": ["question"]},
    },
    {"type": "function", "function": {"name": "ping", "strict": True}},
]
ASK = call("ask_person", question="Which?")


def send(app, run, place=0, headers=None, **body):
    path = f"/runs/{run['run_id']}/calls/{run['pending_calls'][place]['call_id']}"
    return app.post(path, json={"wait": 60, **body}, headers=headers)


def test_the_run_waits_for_each_result(each_app, model, backend):
    asked = [("ask_person", {"question": "Which?"}), ("lookup", {"item": "a"}), ("ping", {}), ("ask_person", {})]
    model.script(calls(*asked), say("Thanks."))
    run = each_app.ask(client_tools=json.dumps(TOOLS))
    assert run["status"] == "awaiting_input" and run["ended_at"] == ""
    assert run["pending_calls"] == [
        {"call_id": "0-0", "tool": "ask_person", "arguments": '{"question":"Which?"}'},
        {"call_id": "0-2", "tool": "ping", "arguments": "{}"},
    ]
    assert send(each_app, run, result="The blue one.").json()["pending_calls"] == run["pending_calls"][1:]
    done = send(each_app, run, 1, result="", error={"message": "It is down."}).json()
    assert (done["answer"], done["pending_calls"], done["usage"]["tool_calls"]) == ("Thanks.", [], 4)
    assert model.requests[1].results[:2] == [{"result": "The blue one."}, {"value": "a"}]
    assert [failed["code"] for failed in done["failed_calls"]] == ["caller_error", "invalid_arguments"]
    assert send(each_app, run, result="The blue one.").json()["answer"] == "Thanks."
    assert send(each_app, run, result="The red one.").json()["error"]["code"] == "already_answered"


@pytest.mark.parametrize(
    ("sent", "seen"),
    [('{"a": 1}', {"a": 1}), ([1], {"result": [1]}), ("", {"result": ""}), (None, {"result": None}), ({}, {})],
)
def test_any_value_is_a_result(app, model, sent, seen):
    model.script(ASK, say("Thanks."))
    assert send(app, app.ask(client_tools=TOOLS), result=sent, error="").status_code == 200
    assert model.requests[1].results == [seen]


@pytest.mark.parametrize("programs", ["local", "hosted"])
def test_a_program_calls_them(app, model, programs):
    local = run_program("(await ask_person(question='Which?'))['result'] + 1")
    hosted = Turn(code="await tools.ask_person()", calls=ASK.calls)
    model.script(*((local, say("42")) if programs == "local" else (hosted, Turn(program_output="42", text="42"))))
    assert send(app, app.ask(client_tools=TOOLS, programs=programs), result=41).json()["answer"] == "42"
    assert model.requests[1].results[0]["result"] == (42 if programs == "local" else 41)


def test_a_huge_wave_is_cut_at_the_limit(app, model):
    model.script(run_program("import asyncio\nawait asyncio.gather(*[ping() for _ in range(600)])"))
    run = app.ask(client_tools=TOOLS, programs="local")
    assert len(run["pending_calls"]) == 500
    app.post(f"/runs/{run['run_id']}/cancel")


def test_a_kill_while_a_call_is_pending_loses_nothing(new_app, model, backend):
    app = new_app()
    model.script(calls(("send_mail", {}), *ASK.calls), say("Thanks."))
    run = app.ask(client_tools=TOOLS)
    eventually(lambda: app.get(f"/runs/{run['run_id']}/steps").json()["next"] == 2)
    app.restart()
    assert app.get(f"/runs/{run['run_id']}").json()["pending_calls"] == run["pending_calls"]
    assert send(app, run, result="Blue.").json()["answer"] == "Thanks."
    assert (len(backend.received), len(model.requests)) == (1, 2)


def test_the_deadline_fails_the_call(new_app, model):
    app = new_app(TOOLLOOP_APPROVAL_HOURS="0.0005")
    model.script(ASK, say("Nobody answered."))
    run = app.ask(client_tools=TOOLS)
    done = eventually(lambda: (found := app.get(f"/runs/{run['run_id']}").json())["answer"] and found)
    assert done["failed_calls"][0]["code"] == "input_expired"
    assert send(app, run, result=1).json()["error"]["code"] == "too_late"


def test_cancel_resume_and_delete(app, model):
    model.script(ASK, say("Thanks."), ASK, say("Next."))
    run = app.ask(client_tools=TOOLS)
    assert app.post(f"/runs/{run['run_id']}/cancel").json()["pending_calls"] == []
    assert send(app, run, result=1).json()["error"]["code"] == "too_late"
    assert app.post(f"/runs/{run['run_id']}/resume", json={}).json()["pending_calls"] == run["pending_calls"]
    assert send(app, run, result=1).json()["answer"] == "Thanks."
    run = app.ask(client_tools=TOOLS)
    app.post(f"/runs/{run['run_id']}/cancel")
    app.ask(conversation_id=run["conversation_id"])
    assert model.requests[-1].results[0]["error"]["code"] == "outcome_unknown"
    app.delete(f"/conversations/{run['conversation_id']}")
    assert send(app, run, result=1).status_code == 404


def test_the_callback_hears_of_a_pending_call(app, model, backend):
    model.script(ASK, say("Thanks."))
    app.begin(client_tools=TOOLS, callback_url=backend.url)
    send(app, eventually(lambda: backend.received)[0].json, result=1)
    eventually(lambda: len(backend.received) == 2)
    assert [request.json["status"] for request in backend.received] == ["awaiting_input", "completed"]


def test_only_the_owner_answers_and_only_a_pending_call(shared_app, model, backend):
    app, ann = shared_app(WEBSITE_AUTH_ENABLED="true"), signed_in("ann")
    model.script(calls(*ASK.calls, ("place_order", {"units": 1})))
    run = app.ask(client_tools=TOOLS, headers=ann)
    assert send(app, run, headers=signed_in("bob"), result=1).status_code == 404
    assert app.post(f"/runs/{run['run_id']}/calls/0-1", json={"result": 1}, headers=ann).status_code == 404
    assert (
        send(app, run, headers=ann).status_code == send(app, run, headers=ann, result=1, error="x").status_code == 400
    )
    app.post(f"/runs/{run['run_id']}/cancel", headers=ann)


@pytest.mark.parametrize(
    "tools",
    [
        [{"name": "lookup"}],
        [{"name": "run_program"}],
        [{"name": "a"}, {"name": "a"}],
        [{"name": "two words"}],
        [{"name": "a", "parameters": {"type": "string"}}],
        [{"name": "a", "parameters": {"properties": {"b": {"$ref": "http://127.0.0.1:1/b"}}}}],
        [{"name": f"a{number}"} for number in range(65)],
        [{"name": "a", "description": "x" * 200_000}],
        "ping",
    ],
    ids=lambda tools: str(tools)[:40],
)
def test_a_bad_definition_is_refused(app, tools):
    assert app.ask(client_tools=tools, expect=400)["error"]["message"].startswith("client_tools")
