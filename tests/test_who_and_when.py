"""`user`, `context`, `labels` and the time of each message."""

import json
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from tests.support.agents import by_agent, write_agents
from tests.support.app import ROOT, signed_in
from tests.support.model import call, calls, error, run_program, say

TOOLS = ROOT / "tests" / "agent_tools"


def test_a_context_value_is_in_no_model_request_history_or_log(new_app, model, backend, tmp_path):
    app = new_app(TOOLLOOP_TOOLS=TOOLS, TOOLLOOP_AGENTS=write_agents(tmp_path, a="subagents: [{agent: b}]", b=""))
    work = calls(("my_orders", {}), ("crash", {}), ("refuse", {}))
    model.script(otherwise=by_agent(a=[call("delegate_b", task="Go."), work], b=[work]))
    context = {"ticket": "planted/value 7", "deep": {"pins": ["pl4nt", 987654321]}}
    run = app.ask(agent="a", user="ann@example.com", context=json.dumps(context), return_on_approval=True)
    for _ in range(2):
        app.decide(run)
        run = app.post(f"/runs/{run['run_id']}/wait", json={"wait": 60}).json()
    assert run["status"] == "completed" and len(run["failed_calls"]) == 4
    told = {"user": "ann@example.com", "context": context, "run": run["run_id"]}
    assert [request.json for request in backend.received] == [told, told]
    assert {(record["user"], record["context"]) for record in app.audit(run)} == {("ann@example.com", "ticket,deep")}
    histories = [data.decode("latin-1") for path, data in app.stored().items() if "journal" not in path.parts]
    assert any(run["run_id"] in history for history in histories) and "KeyError" in app.log
    shown = [json.dumps(run), app.get(f"/runs/{run['run_id']}/steps").text, app.log, *histories]
    for text in (*shown, *(seen.text for seen in model.requests)):
        assert not any(planted in text for planted in ("planted", "pl4nt", "987654321"))
    assert not any("ann@" in seen.text for seen in model.requests)


@pytest.mark.parametrize(
    ("claims", "user"),
    [({}, "id-1"), ({"sub": "other", "scp": "use"}, "id-1"), ({"sub": "id-1"}, "bob"), ({"idtyp": "app"}, "bob")],
)
def test_a_person_cannot_claim_to_be_another(shared_app, model, backend, claims, user):
    model.script(call("my_orders"), say("Done."))
    app = shared_app(TOOLLOOP_TOOLS=TOOLS, WEBSITE_AUTH_ENABLED="true")
    assert app.ask(user="bob", headers=signed_in("id-1", **claims))["user"] == backend.received[0].json["user"] == user


def test_labels_and_times_come_back(app, model):
    model.script(say("Done."))
    run = app.ask(labels='{"team": "buyers", "cost centre": 41}', user=7)
    assert (run["labels"], run["user"], run["agent"]) == ({"team": "buyers", "cost centre": "41"}, "7", "default")
    assert datetime.fromisoformat(run["created_at"]) <= datetime.fromisoformat(run["ended_at"])


@pytest.mark.parametrize(
    "fields",
    [
        {"context": "words"},
        {"context": {"a": "x" * 70_000}},
        {"labels": {str(number): "a" for number in range(21)}},
        {"labels": {"a": ["b"]}},
        {"time_zone": "Tokyo Standard Time"},
        {"time_zone": "../../etc/passwd"},
        {"time_zone": "Asia"},
    ],
    ids=lambda fields: str(fields)[:30],
)
def test_a_bad_field_is_named(app, fields):
    assert app.ask(expect=400, **fields)["error"]["message"].startswith(next(iter(fields)))


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])
def test_the_model_and_its_programs_have_the_same_time(each_app, model, zone):
    model.script(run_program("import datetime\ndatetime.datetime.now().isoformat()[:16]"), say("Now."), say("Later."))
    run = each_app.ask(time_zone=zone, programs="local")
    each_app.ask(conversation_id=run["conversation_id"], programs="local")
    asked = datetime.fromisoformat(run["created_at"]).astimezone(ZoneInfo(zone))
    first, second, later = model.requests
    assert first.dates == [f"The next message was sent on {asked:%A %Y-%m-%d at %H:%M}, {zone} time."]
    assert second.results[0]["result"] == asked.isoformat()[:16]
    assert later.instructions == first.instructions and later.items[: len(second.items)] == second.items
    assert later.dates[0] == first.dates[0] and later.dates[1].endswith("UTC time.")


@pytest.mark.parametrize(
    "refusal",
    [
        error(500, "Jinja Exception: System message must be at the beginning."),
        error(400, "Conversation roles must alternate user/assistant/user/assistant/..."),
        error(400, "Unexpected role 'system' after role 'assistant'"),
    ],
    ids=["first", "alternate", "after"],
)
def test_a_server_that_takes_no_later_system_message_gets_the_time_with_the_users(new_app, model, api, refusal):
    model.script(refusal, say("Yes."), say("Yes."))
    app = new_app(TOOLLOOP_API=api)
    for _ in range(2):
        app.ask("Today?")
        [question] = model.requests[-1].questions
        assert not model.requests[-1].dates and question.endswith("UTC time.)\nToday?")
