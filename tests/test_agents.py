"""Named agents: their files, what a request may change, and their schedules."""

import json
from datetime import UTC, datetime

import pytest

from tests.support.agents import write_agents
from tests.support.app import ROOT, signed_in
from tests.support.model import call, say
from tests.support.server import eventually
from toolloop import clock
from toolloop.agents.roster import Roster
from toolloop.errors import SettingsError
from toolloop.settings import Settings

DESK = """name: Desk
description: Looks things up.
tools: ["look*", send_mail]
model_options: {temperature: 0.1}
programs: local
max_rounds: 2
time_zone: Asia/Tokyo"""


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return write_agents(
        tmp_path_factory.mktemp("agents"),
        desk=DESK,
        typed='response_example: \'{"skus": ["A-1"], "short": true}\'\ntools: false',
        payroll="role: Finance",
        fast="model: fast",
        hasty="timeout: 0.001",
        broken="name: Broken\nmax_rounds: many",
    )


@pytest.fixture
def app(shared_app, folder):
    return shared_app(TOOLLOOP_AGENTS=folder, TOOLLOOP_DEPLOYMENTS='[{"model": "fast", "deployment": "mini"}]')


def load(tmp_path, text, name="one", **settings):
    (tmp_path / f"{name}.agent.md").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Roster(Settings({"TOOLLOOP_AGENTS": str(tmp_path), **settings}), ["get_a", "get_b", "post"], ["default"])


def test_an_agent_has_its_own_instructions_tools_model_and_budget(app, model):
    model.script(otherwise=call("lookup", item="a"))
    run = app.ask(agent="desk", expect=422)
    assert (run["agent"], run["error"]["code"]) == ("desk", "max_rounds") and "desk.agent.md" in run["error"]["message"]
    [first, _] = model.requests
    assert first.instructions.startswith("You are desk.") and first.body["temperature"] == 0.1
    assert set(first.tools) == {"lookup", "send_mail", "run_program"} and "Asia/Tokyo" in first.dates[0]
    model.script(say("Quick."))
    app.ask(agent="fast")
    assert model.requests[-1].body["model"] == "mini"
    assert app.ask(agent="hasty", expect=422)["error"]["code"] == "timeout"


def test_a_tool_outside_the_agent_is_not_run(app, model, backend):
    model.script(call("direct_only"), say("No."))
    assert app.ask(agent="desk")["failed_calls"][0]["code"] == "unknown_tool" and not backend.received


def test_a_sample_gives_a_typed_answer(app, model):
    model.script(say('{"skus": 3}'), say('{"skus": ["B"], "short": false}'))
    assert app.ask(agent="typed")["output"] == {"skus": ["B"], "short": False}
    assert not model.requests[0].tools


def test_a_conversation_keeps_its_agent_and_agents_share_a_cache(app, model):
    model.script(otherwise=say("Yes."))
    first = app.ask(agent="desk")
    assert app.ask(conversation_id=first["conversation_id"], agent="")["agent"] == "desk"
    assert app.ask(conversation_id=first["conversation_id"], agent="default")["agent"] == "default"
    app.ask(agent="desk")
    keys = [seen.body["prompt_cache_key"] for seen in model.requests]
    assert keys[0] == keys[1] == keys[3] != keys[2]


def test_a_request_narrows_an_agent(app, model):
    model.script(say("Yes."))
    app.ask(agent="desk", instructions="Be brief.", tools="lookup", programs="off")
    assert model.requests[0].instructions.startswith("You are desk.\n\nBe brief.")
    assert list(model.requests[0].tools) == ["lookup"]


@pytest.mark.parametrize(
    ("fields", "status", "named"),
    [
        ({"agent": "desk", "tools": ["place_order"]}, 400, "place_order"),
        ({"agent": "desk", "programs": "hosted"}, 400, "programs"),
        ({"agent": "typed", "output_schema": {"type": "object"}}, 400, "output_schema"),
        ({"agent": "nobody"}, 400, "nobody"),
        ({"agent": "../desk"}, 400, "agent"),
        ({"agent": "payroll"}, 403, "Finance"),
        ({"agent": "broken"}, 424, "broken.agent.md, line 3"),
    ],
)
def test_a_request_cannot_widen_one(app, fields, status, named):
    assert named in app.ask(expect=status, **fields)["error"]["message"]


def test_the_list_shows_what_the_caller_may_use(new_app, model, folder):
    app = new_app(TOOLLOOP_AGENTS=folder, WEBSITE_AUTH_ENABLED="true")
    listed = app.get("/agents", headers=signed_in("clerk")).json()
    assert [agent["name"] for agent in listed["agents"]] == ["default", "desk", "hasty", "typed"]
    assert listed["agents"][1]["tools"] == ["lookup", "send_mail"] and len(listed["problems"]) == 2
    assert listed["agents"][3]["output_schema"]["required"] == ["skus", "short"]
    model.script(otherwise=call("place_order", units=1))
    run = app.ask(agent="payroll", headers=signed_in("ann", "Finance"), return_on_approval=True)
    app.post(f"/runs/{run['run_id']}/cancel", headers=signed_in("ann", "Finance"))
    assert app.post(f"/runs/{run['run_id']}/resume", json={}, headers=signed_in("ann")).status_code == 403


def test_a_run_whose_agent_is_removed_fails_and_can_be_resumed(new_app, model, backend, tmp_path):
    app = new_app(TOOLLOOP_AGENTS=write_agents(tmp_path, buyer="name: Buyer"))
    model.script(call("place_order", units=1), say("Ordered."))
    run = app.ask(agent="buyer", return_on_approval=True)
    (tmp_path / "buyer.agent.md").unlink()
    app.restart()
    app.decide(run)
    assert "buyer" in app.finish(run)["error"]["message"] and not backend.received
    write_agents(tmp_path, buyer="name: Buyer")
    app.restart()
    assert app.post(f"/runs/{run['run_id']}/resume", json={"wait": 60}).json()["answer"] == "Ordered."
    assert len(backend.received) == 1


def test_a_timer_delivered_three_times_gives_one_run(new_app, model, backend, tmp_path):
    timer = "trigger: {type: timer_trigger, args: {schedule: '0 0 1 1 *'}}\nrole: Finance\ncallback_url: $REPORT_URL"
    app = new_app(TOOLLOOP_AGENTS=write_agents(tmp_path, yearly=f"{timer}\nmessage: Report."), REPORT_URL=backend.url)
    model.script(otherwise=say("All is well."))
    app.run_timer("schedule_yearly")
    app.run_timer("schedule_yearly")
    [delivered] = eventually(lambda: backend.received)
    write_agents(tmp_path, yearly=f"{timer}\nmessage: Changed.")
    app.restart()
    app.run_timer("schedule_yearly")
    assert (delivered.json["answer"], delivered.json["agent"]) == ("All is well.", "yearly")
    key = f"schedule/yearly/{datetime.now(UTC).year}-01-01T00:00:00Z"
    assert len(app.get("/conversations", params={"conversation_id": key}).json()["turns"]) == 1
    assert [seen.questions for seen in model.requests] == [["Report."]] and "ERROR" not in app.log


def test_each_due_time_gets_its_run(new_app, model, tmp_path):
    model.script(otherwise=say("Tick."))
    app = new_app(
        TOOLLOOP_AGENTS=write_agents(tmp_path, tick="trigger: {type: timer_trigger, args: {schedule: '* * * * * *'}}")
    )
    eventually(lambda: len(model.requests) >= 3)
    app.kill()


def test_a_day_and_a_weekday_must_both_match():
    assert next(clock.due_times("0 0 9 1-7 * Mon", datetime(2027, 1, 5, tzinfo=UTC))).day == 1


MICROSOFT = """---
name: Daily report
description: Reports on $TEAM, for $$5 or $$HOME.
model: default
timeout: 900
logger: true
substitute_variables: true
trigger:
  type: timer_trigger
  args:
    schedule: "%WHEN%"
    run_on_startup: false
builtin_endpoints:
  debug_chat_ui: true
system_tools:
  dynamic_sessions_code_interpreter: false
mcp: false
skills:
  exclude: [billing]
workflows: {enabled: true}
tools:
  exclude: [post]
subagents:
  - agent: other_one
    when: For the rest.
input_schema: {type: object}
response_schema:
  type: object
  properties: {total: {type: number}}
metadata: {owner: ops, since: 2026-01-01}
---
Report to %TEAM%, not $UNSET.
"""


@pytest.mark.parametrize("saved", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_file_for_microsofts_runtime_loads_and_names_what_is_unsupported(tmp_path, saved):
    load(tmp_path, "---\nname: Other\ntrigger: {type: queue_trigger, args: {queue_name: q}}\n---\n", "other-one")
    roster = load(tmp_path, saved(MICROSOFT), TEAM="buyers", WHEN="0 0 7 * * *")
    agent = roster.find("one")
    assert (agent.title, agent.instructions, agent.timeout) == ("Daily report", "Report to buyers, not $UNSET.", 900)
    assert agent.description == "Reports on buyers, for $$5 or $HOME."
    assert agent.tools == {"get_a", "get_b", "delegate_other_one"} and agent.output_schema["properties"]
    named = ["builtin_endpoints", "system_tools", "skills", "workflows", "input_schema", "logger", "run_on_startup"]
    for name, problem in zip([*named, "queue_trigger"], roster.problems, strict=True):
        assert f"{name} is not supported" in problem
    assert roster.problems[0].startswith("one.agent.md, line 13:")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("No fields.", "line 1: it must begin"),
        (b"---\nname: \xff\n---\n", "line 1: it cannot be read as UTF-8"),
        ("---\nname: a\n  tools: [\n---\n", "line 3: this is not YAML"),
        ("\n\n---\nname: a\nrol: Buyer\n---\n", "line 5: rol is not a field"),
        ("---\nrole: a\nrole: b\n---\n", "line 3: role is given twice"),
        ("---\nname: a\nrole:\n---\n", "line 3: role has no value"),
        ("---\nname: a\ntools:\n---\n", "line 3: tools has no value"),
        ("---\n- a\n---\n", "line 2: the fields must be"),
        ("---\nname: a\ntools: {only: [a]}\n---\n", "line 3: tools"),
        ("---\ncallback_url: $UNSET\n---\n", "line 2: callback_url"),
        ("---\nmax_tokens: 0\n---\n", "line 2: max_tokens"),
        ("---\nmodel: gpt-x\n---\n", "line 2: model 'gpt-x' is not in TOOLLOOP_DEPLOYMENTS"),
        ("---\nmodel_options: {store: true}\n---\n", "line 2: model_options: it cannot set store"),
        ("---\ntime_zone: Tokyo Standard Time\n---\n", "line 2: time_zone"),
        ("---\nsubagents: [{agent: nobody}]\n---\n", "line 2: there is no nobody.agent.md"),
        ("---\nresponse_schema: {type: string}\n---\n", "line 2: response_schema"),
        ("---\nresponse_example: some words\n---\n", "line 2: response_example"),
        ("---\ntrigger: {type: timer_trigger, args: {schedule: daily}}\n---\n", "line 2: trigger"),
        ("---\ntrigger: {type: timer_trigger, args: {schedule: 0 0 9 * * 7}}\n---\n", "line 2: trigger"),
        ("---\ntrigger: {type: http_trigger, args: {http_auth: entra}}\n---\n", "line 2: http_auth"),
        ("---\nmetadata: &a {b: *a}\n---\n", "no value may hold itself"),
    ],
)
def test_a_bad_file_is_reported_and_spoils_only_itself(tmp_path, text, said):
    load(tmp_path, "---\nprograms: off\ntools: get_a, post\n---\nFine.", "good")
    roster = load(tmp_path, text)
    assert list(roster.agents) == ["default", "good"] and said in roster.problems[0]
    with pytest.raises(SettingsError, match=r"one\.agent\.md"):
        roster.find("one")


def test_a_broken_default_file_leaves_no_default_agent(tmp_path):
    with pytest.raises(SettingsError):
        load(tmp_path, "---\nrole: [\n---\n", "Default").find("default")


def test_the_example_ships_two_agents(shared_app):
    listed = shared_app(TOOLLOOP_AGENTS=ROOT / "agents").get("/agents").json()
    assert [agent["name"] for agent in listed["agents"]] == ["default", "research", "stock"], json.dumps(listed)
    assert listed["problems"] == []


def test_a_schedules_run_belongs_to_those_who_hold_its_agents_role(new_app, model, backend, tmp_path):
    timer = "trigger: {type: timer_trigger, args: {schedule: '0 0 1 1 *'}}\nrole: Buyer\ncallback_url: $REPORT_URL"
    agents = write_agents(tmp_path, yearly=f"{timer}\ndescription: Uses $ERP_API_KEY.")
    app = new_app(
        TOOLLOOP_AGENTS=agents, REPORT_URL=backend.url, WEBSITE_AUTH_ENABLED="true", ERP_API_KEY="k3y-0f-the-erp"
    )
    model.script(call("place_order", units=1), say("Ordered."))
    app.run_timer("schedule_yearly")
    run, buyer = eventually(lambda: backend.received)[0].json, signed_in("ann", "Buyer", "Finance")
    assert app.decide(run, headers=signed_in("bob", "Finance")).status_code == 404
    assert app.post(f"/runs/{run['run_id']}/cancel", headers=buyer).is_success
    assert app.post(f"/runs/{run['run_id']}/resume", json={}, headers=buyer).json()["approvals"]
    assert app.decide(run, headers=signed_in("max", "Buyer")).is_success
    assert app.finish(run, buyer)["answer"] == "Ordered." and "salaries" not in model.requests[-1].tools
    assert "k3y" not in app.get("/agents", headers=buyer).text


def test_names_that_can_be_of_no_mcp_server_are_reported(tmp_path):
    write_agents(tmp_path, one="tools: ['erp_get_*', 'crm_*']\nmcp: {exclude: [wiki, hr]}")
    roster = Roster(Settings({"TOOLLOOP_AGENTS": str(tmp_path)}), [], ["default"], ["erp", "wiki"])
    unmatched, unknown = roster.problems
    assert "no tool matches 'crm_*'" in unmatched and "there is no MCP server 'hr'" in unknown
    assert [roster.find("one").mcp.needs(server) for server in ("erp", "wiki")] == [True, False]
