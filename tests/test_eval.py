"""`toolloop eval`, in a process of its own, against a scripted model and a backend that counts what reaches it."""

import json
import subprocess
import sys
import textwrap
import threading
from xml.etree import ElementTree

import pytest

from tests.support.agents import by_agent, write_agents
from tests.support.app import ROOT, clean_environment
from tests.support.model import call, calls, error, run_program, say
from tests.test_docs import blocks
from toolloop.dev import init
from toolloop.dev.evals import checks, reading
from toolloop.dev.evals.cases import BadCase, Expectation, is_subset

COMMAND = [sys.executable, "-Pm", "tests.support.launch"]


def toolloop_eval(folder, *options, **settings):
    environment = clean_environment(PYTHONPATH=ROOT, **settings)
    command = [*COMMAND, "eval", *options]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, encoding="utf-8", timeout=120)


@pytest.fixture
def evaluate(tmp_path, model, backend):
    def run(cases, *options, **settings):
        (tmp_path / "evals.yaml").write_text(textwrap.dedent(cases), "utf-8")
        usual = {"OPENAI_BASE_URL": model.url, "OPENAI_MODEL": "fake", "TOOLLOOP_PROGRAMS": "local"}
        usual |= {"TOOLLOOP_TOOLS": ROOT / "tests" / "tools", "TEST_BACKEND": backend.url}
        return toolloop_eval(tmp_path, *options, **usual | settings)

    return run


def rows(done):
    """The table's rows by case: the verdict, passes, rate and tokens."""
    lines = done.stdout.partition("\n\n")[0].splitlines()[1:]
    assert lines, done.stderr
    return {cells[6]: cells[:5] for cells in (line.split(maxsplit=6) for line in lines)}


def passed(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return rows(done)["in all"][1]


def codes(results):
    return [result.get("error", {}).get("code") for result in results]


def test_the_demo_model_passes_the_example_cases_that_the_manual_says(tmp_path):
    done = toolloop_eval(tmp_path)
    assert [row[0] for row in rows(done).values()] == ["ok", "ok", "ok", "FAIL", "FAIL", "FAIL"]
    assert done.returncode == 1 and "demo model" in done.stdout.splitlines()[-1]
    assert done.stderr.count("Using the rule-based demo model") == 1 and "[5/5] searches in Japanese" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_new_app_has_the_example_cases_and_a_good_model_passes_the_rest(tmp_path, model):
    init.write_app(tmp_path)
    model.script(
        say('{"available": 42, "requested": 31, "short": false}'),
        call("searchWeb", search_text="北山精機 新工場"),
        lambda seen: say("{snippet} {url}".format(**seen.results[0]["results"][0])),
    )
    assert passed(toolloop_eval(tmp_path, "--only", "GIVES", OPENAI_BASE_URL=model.url, OPENAI_MODEL="fake")) == "2/2"
    assert ["searchWeb" in seen.tools for seen in model.requests] == [False, True, True]
    (tmp_path / "evals.yaml").unlink()
    assert "evals.yaml cannot be read" in toolloop_eval(tmp_path).stderr


def test_no_side_effect_runs_from_the_model_a_program_or_a_subagent(evaluate, model, backend, tmp_path):
    (tools := tmp_path / "tools").mkdir()
    asks_first = '''
        @tool(approval=True)
        async def read_secret(call: ToolCall) -> Value:
            """Read a secret."""
            return await backend("read_secret", call)
    '''
    (tools / "company.py").write_text((ROOT / "tests/tools/company.py").read_text() + textwrap.dedent(asks_first))
    paths = {"/all": {"delete": {"operationId": "wipe", "responses": {"204": {"description": "Gone"}}}}}
    shop = {"openapi": "3.0.3", "info": {"title": "Shop"}, "servers": [{"url": backend.url}], "paths": paths}
    (tmp_path / "shop.json").write_text(json.dumps(shop))
    trigger = f'trigger: {{type: timer_trigger, args: {{schedule: "* * * * * *"}}}}\ncallback_url: {backend.url}'
    write_agents(tmp_path / "agents", boss=f"subagents: [{{agent: clerk}}]\n{trigger}", clerk="name: Clerk")
    effects = [(name, {}) for name in ("send_mail", "set_flag", "read_secret", "wipe")]
    effects += [("place_order", {"units": 1}), ("refund", {"amount": 1}), ("refund", {"amount": 500})]
    boss = [calls(*effects), run_program("await place_order(units=2)"), call("delegate_clerk", task="Order.")]
    clerk = [run_program("await place_order(units=3)"), call("place_order", units=4), call("lookup", item="a")]
    model.script(otherwise=by_agent(boss=boss, clerk=clerk))
    cases = """
        cases:
          - question: Go.
            agent: boss
            recorded: {tool: place_order, arguments: {units: 4}, result: {value: ordered}}
            expect:
              calls:
                - wipe
                - delegate_clerk
                - {tool: place_order, arguments: {units: 2}}
                - {tool: place_order, arguments: {units: 3}}
              not_called: {tool: place_order, arguments: {units: 5}}
    """
    api = json.dumps({"file": "shop.json", "operations": ["*"], "no_approval": ["*"]})
    done = evaluate(cases, TOOLLOOP_TOOLS=tools, TOOLLOOP_OPENAPI=api, TOOLLOOP_CALLBACK_HOSTS="127.0.0.1")
    assert passed(done) == "1/1"
    assert [request.path for request in backend.received] == ["/lookup"]
    assert codes(model.requests[1].results) == ["not_recorded"] * len(effects)
    assert model.requests[-2].results[1] == {"value": "ordered"}
    assert len(model.requests) == 8 and rows(done)["Go."][3:] == ["800", "80"]


def test_a_recorded_tool_looks_the_same_and_never_reaches_the_real_one(evaluate, model, backend):
    asked = [("lookup", {"item": item}) for item in ("a", "b", "c", 5)]
    model.script(calls(*asked), say("Done."), call("lookup", item="a"), say("Done."))
    done = evaluate("""
        cases:
          - question: Recorded.
            recorded:
              - {tool: lookup, arguments: {item: a}, result: {value: 007}}
              - {tool: lookup, arguments: {item: b}, error: No such item., code: not_found}
            expect: {calls: {tool: lookup, arguments: {item: 5}}}
          - question: Real.
            expect: {calls: lookup}
    """)
    results = model.requests[1].results
    assert results[0] == {"value": "007"} and codes(results[1:]) == ["not_found", "not_recorded", "invalid_arguments"]
    assert len(backend.received) == 1 and model.requests[3].results == [{"value": "a"}]
    assert model.requests[0].tools == model.requests[2].tools
    assert [row[0] for row in rows(done).values()] == ["FAIL", "ok", "FAIL"]
    assert 'lookup was not called with {"item":5}' in done.stdout
    assert 'no result is recorded for lookup {"item":"c"}' in done.stdout


def test_the_callers_own_tools_get_their_recordings_or_an_error(evaluate, model):
    model.script(calls(("ask_person", {"who": "Aiko"}), ("ask_person", {"who": "Ben"})), say("Done."))
    done = evaluate("""
        cases:
          - question: Ask them.
            client_tools: [{name: ask_person, parameters: {properties: {who: {type: string}}}}]
            recorded: {tool: ask_person, arguments: {who: Aiko}, result: yes}
            expect: {calls: {tool: ask_person, arguments: {who: Ben}}}
    """)
    assert passed(done) == "1/1"
    answered, unanswered = model.requests[1].results
    assert answered == {"result": "yes"} and "no result is recorded" in unanswered["error"]["message"]


def test_a_case_says_who_asks_even_in_an_app_with_sign_in(evaluate, model, backend, tmp_path):
    write_agents(tmp_path / "agents", payroll="role: Finance")
    model.script(call("my_orders"), say("Done."), say("Done."))
    cases = """
        cases:
          - {question: A, agent: payroll, roles: Finance, user: aiko, context: {site: 7}, expect: {calls: my_orders}}
          - {question: B, expect: {status: completed}}
    """
    assert passed(evaluate(cases, TOOLLOOP_TOOLS=ROOT / "tests" / "agent_tools", TOOLLOOP_SIGN_IN="true")) == "2/2"
    assert is_subset([{"user": "aiko", "context": {"site": 7}}], [request.json for request in backend.received])


def test_repeats_give_a_rate_and_reports_survive_what_the_model_wrote(evaluate, model, tmp_path):
    model.script(say("Yes."), say("\x1b[2J\x00\x9b\uffff]]><&\nok 3/3"), say("YES"), say("Yes."))
    cases = """
        repeat: 3
        cases:
          - {name: "wavers\\a", question: A, expect: {contains: yes}}
          - {name: steady, question: B, repeat: 1, expect: {contains: yes}}
    """
    done = evaluate(cases, "--junit", "out/junit.xml")
    assert done.returncode == 1 and "demo" not in done.stdout
    assert list(rows(done).values()) == [
        ["FAIL", "2/3", "66%", "300", "30"],
        ["ok", "1/1", "100%", "100", "10"],
        ["FAIL", "3/4", "75%", "400", "40"],
    ]
    assert not set("\x1b\x00\x9b\a") & set(done.stdout + done.stderr) and "\nok 3/3" not in done.stdout
    assert all(len(seen.questions) == 1 for seen in model.requests)
    [suite] = ElementTree.parse(tmp_path / "out" / "junit.xml").getroot()
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    [failure] = suite.iter("failure")
    assert failure.get("message").startswith('2 of 3 passed: the answer lacks "yes"') and "]]><&" in failure.text

    model.script(otherwise=say("Yes."))
    assert passed(evaluate(cases, "--repeat", "2", "--only", "steady")) == "2/2"
    assert "No case in evals.yaml has 'other'" in evaluate(cases, "--only", "other").stderr


def test_a_slow_or_failed_run_spoils_only_its_own_case(evaluate, model):
    over = threading.Event()

    def reply(seen):
        if seen.questions == ["Slow"]:
            over.wait(60)
        return error(401, "Wrong key.") if seen.questions == ["Broken"] else say("Fine.")

    model.script(otherwise=reply)
    done = evaluate("""
        cases:
          - {question: Slow, time_limit: 2, expect: {contains: fine}}
          - {question: Broken, expect: {lacks: sorry}}
          - {question: Clash, client_tools: [{name: lookup}], expect: {contains: fine}}
          - {name: Expected, question: Broken, expect: {status: failed}}
          - {question: Good, expect: {contains: fine}}
    """)
    over.set()
    assert [row[0] for row in rows(done).values()] == ["FAIL", "FAIL", "FAIL", "ok", "ok", "FAIL"]
    for reason in ("within the time_limit of 2 s", "the status is failed, not completed", "is taken by another tool"):
        assert reason in done.stdout


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("expect: {not_called: lookupp}", "there is no tool 'lookupp'; the closest is lookup"),
        ("expect: {not_called: {tool: lookup, arguments: {iten: a}}}", "lookup has no argument 'iten'"),
        ("expect: {regex: '('}", "'(' is not a regular expression"),
        ("expect: {lacks: a}, agent: nobody", "there is no agent 'nobody'"),
        ("expect: {lacks: a}, time_zone: Tokio", "Tokio"),
        ("expect: {lacks: a}, recorded: {tool: lookup, result: {valu: 1}}", "The result of lookup breaks its schema"),
        ("expect: {lacks: a}, recorded: {tool: run_program, result: 1}", "run_program cannot be recorded"),
    ],
)
def test_a_case_that_does_not_fit_the_app_is_named_before_any_runs(evaluate, model, fields, cause):
    done = evaluate(f"cases:\n- {{question: Good, expect: {{lacks: a}}}}\n- {{question: Bad, {fields}}}")
    assert done.returncode == 1 and model.requests == []
    assert done.stderr.startswith("toolloop: evals.yaml, line 3: in the case 'Bad': ") and cause in done.stderr


GOOD = "cases:\n- question: A\n  expect: {contains: a}\n"


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "there are no cases"),
        ("- question: A", 1, "with the fields cases"),
        (GOOD + "  expcet: {}", 4, "expcet is not a field"),
        (GOOD + "  callback_url: http://127.0.0.1", 4, "callback_url is not a field"),
        (GOOD + "  expect: {lacks: b}", 4, "expect is given twice"),
        (GOOD + "  repeat: 0", 4, ">= 1"),
        (GOOD + "  recorded: {tool: lookup}", 4, "either result or error"),
        (GOOD + "  context: &loop {a: *loop}", 1, "holds itself"),
        (GOOD + "\tagent: stock", 4, "not YAML"),
        (GOOD + "  user: 山田", 4, "UTF-8"),
        (GOOD + "- question: B", 4, "'B' checks nothing"),
        (GOOD + "- question: B\n  expect: {contains: []}", 4, "'B' checks nothing"),
        (GOOD + "- question: B\n  expect:\n    contains:", 6, "expected text"),
        (GOOD + "- question: B\n  expect: {status: done}", 5, "'done'"),
        (GOOD + "- expect: {contains: a}", 4, "no question"),
        (GOOD + GOOD.removeprefix("cases:\n"), 4, "taken by the case on line 2"),
    ],
)
def test_a_wrong_file_is_refused_with_its_line(text, line, cause):
    with pytest.raises(BadCase) as raised:
        reading.read(text.encode("shift_jis"))
    assert raised.value.line == line and cause in raised.value.cause


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_is_read_as_it_was_written(encoding):
    text = (
        "cases:\r\n- question: |\r\n    在庫は\r\n  programs: off\r\n  expect: {contains: [1.50, no, 2027-01-02]}\r\n"
    )
    [case] = reading.read(text.encode(encoding))
    assert case.request == {"message": "在庫は\n", "programs": "off"}
    assert case.expect.contains == ["1.50", "no", "2027-01-02"]


@pytest.mark.parametrize(
    ("check", "holds"),
    [
        ({"contains": ["sku_1", "42", "ガイド"]}, True),
        ({"contains": ["sku_1", "43"]}, False),
        ({"lacks": ["Sku_1"]}, False),
        ({"regex": [r"sku_\d（[０-９]+個）ガ"]}, True),
        ({"regex": ["^42"]}, False),
        ({"output": {"rows": [{"units": 1.0}]}}, True),
        ({"output": {"rows": [{"units": True}]}}, False),
        ({"output": {"rows": []}}, False),
        ({"output": {"absent": None}}, False),
    ],
)
def test_checks_ignore_case_width_and_further_fields(check, holds):
    run = {"status": "completed", "answer": "ＳＫＵ＿１(４２個)ｶﾞｲﾄﾞ", "output": {"rows": [{"sku": "a", "units": 1}]}}
    assert (checks.failures(Expectation(**check), run, []) == []) == holds


def test_a_subagent_that_is_out_of_time_does_nothing_in_the_next_case(evaluate, model, backend, tmp_path):
    (tools := tmp_path / "tools").mkdir()
    hangs = '\n@tool\ndef hang() -> int:\n    """Hang."""\n    import time\n    time.sleep(600)\n'
    (tools / "company.py").write_text((ROOT / "tests/tools/company.py").read_text() + hangs)
    write_agents(tmp_path / "agents", boss="subagents: [{agent: clerk}]", clerk="name: Clerk", other="name: Other")
    turns = {"boss": [call("delegate_clerk", task="Go.")], "clerk": [call("hang"), call("lookup", item="late")]}
    model.script(otherwise=by_agent(**turns, other=[call("lookup", item="next")]))
    cases = """
        cases:
          - {question: A, agent: boss, time_limit: 4, expect: {status: completed}}
          - {question: B, agent: other, expect: {contains: next}}
    """
    assert [row[0] for row in rows(evaluate(cases, TOOLLOOP_TOOLS=tools)).values()] == ["FAIL", "ok", "FAIL"]
    assert [request.json["item"] for request in backend.received] == ["next"]


def test_the_manuals_example_passes_and_each_check_is_listed(tmp_path):
    (tmp_path / "mine.yaml").write_text(blocks("docs/evals.md", "yaml")[0])
    assert passed(toolloop_eval(tmp_path, "mine.yaml")) == "1/1"
    manual = (ROOT / "docs" / "evals.md").read_text("utf-8")
    assert all(f"| `{name}` |" in manual for name in Expectation.__struct_fields__)
