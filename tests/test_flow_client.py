"""The connector's actions, called the way Power Automate calls them."""

import io
import json
import re
import threading
from urllib.parse import quote, urlsplit

import httpx
import jsonschema
import openpyxl
import pytest

from tests.support.agents import write_agents
from tests.support.app import ROOT, signed_in
from tests.support.model import Turn, call, calls, say
from tests.support.server import Http, Server
from toolloop.dev.connector_access import SignIn, properties

CONNECTOR = json.loads((ROOT / "connector" / "apiDefinition.swagger.json").read_text())
ACTIONS = {
    action["operationId"]: (method, path, action)
    for path, item in CONNECTOR["paths"].items()
    for method, action in item.items()
}


class ActionFailed(Exception):
    pass


class Flow:
    def __init__(self, url, credentials=None):
        self.credentials, self.poll_credentials = credentials or {"x-functions-key": "host-key"}, {}
        self.url, self.polls, self.after_poll = url, 0, lambda: None
        self.http = httpx.Client(timeout=120, trust_env=False)

    def __call__(self, action, body=None, **values):
        method, path, operation = ACTIONS[action]
        for parameter in operation["parameters"]:
            if parameter["in"] == "body" and body is not None:
                self._validate(body, parameter["schema"])
        url = (
            self.url
            + CONNECTOR["basePath"]
            + path.format(**{name: quote(value, safe="") for name, value in values.items()})
        )
        query = {
            each["name"]: values[each["name"]]
            for each in operation["parameters"]
            if each["in"] == "query" and (each["required"] or each["name"] in values)
        }
        response = self._send(method, url, params=query, json=body, headers=self.credentials)
        while response.status_code == 202:
            self._check(response, operation)
            _, path, operation = ACTIONS["GetResult"]
            location = response.headers["Location"]
            assert urlsplit(location).path == CONNECTOR["basePath"] + path.format(run_id=response.json()["run_id"])
            assert response.headers["Retry-After"].isdigit()
            # At once, and by default without the connection's credentials.
            response = self._send("get", location, headers=self.poll_credentials)
            self.polls += 1
            self.after_poll()
        self._check(response, operation)
        if not response.is_success:
            raise ActionFailed(response.json()["error"]["code"])
        return response.json()

    def _send(self, method, url, **request):
        for _ in range(5):
            response = self.http.request(method, url, **request)
            if response.status_code not in (408, 429) and response.status_code < 500:
                break
        return response

    def _check(self, response, operation):
        declared = operation["responses"].get(str(response.status_code)) or operation["responses"]["default"]
        if "schema" in declared:
            self._validate(response.json(), declared["schema"])

    def _validate(self, value, schema):
        jsonschema.Draft4Validator({**schema, "definitions": CONNECTOR["definitions"]}).validate(value)


@pytest.fixture
def flow(shared_app):
    return Flow(shared_app("--key", "host-key").url)


def test_ask_completes_a_slow_run(flow, model):
    polled = threading.Event()
    flow.after_poll = lambda: flow.polls > 2 and polled.set()
    model.script(lambda _: polled.wait(60) and say('{"short": ["sku_010"]}'))
    schema = json.dumps({"type": "object", "properties": {"short": {"type": "array", "items": {"type": "string"}}}})
    thread = "19:meeting@thread.v2;messageid=17/x%2F"
    run = flow(
        "Ask",
        {"message": "Which?", "idempotency_key": "slow", "conversation_id": thread, "wait": 0, "output_schema": schema},
    )
    assert run["output"] == {"short": ["sku_010"]} and flow.polls > 2
    assert len(flow("GetConversation", conversation_id=thread)["turns"]) == 1
    assert flow("DeleteConversation", conversation_id=thread)["deleted"]


def test_a_retried_post_makes_one_run(flow, model):
    app_url, statuses = flow.url, [408, 429, 502]

    def gateway_that_loses_replies(request):
        reply = flow.http.post(app_url + request.path, content=request.data, headers={"x-functions-key": "host-key"})
        return Http(statuses.pop() if statuses else reply.status_code, reply.content)

    gateway = Server(gateway_that_loses_replies)
    model.script(say("Done."))
    assert Flow(gateway.url)("Ask", {"message": "Go.", "idempotency_key": "retried"})["answer"] == "Done."
    gateway.close()
    assert (len(gateway.received), len(model.requests)) == (4, 1)


def test_a_flow_gets_through_an_approval(flow, model, backend):
    model.script(call("place_order", units=3), say("Ordered."))
    run = flow("Ask", {"message": "Order.", "idempotency_key": "approval", "wait": 0, "return_on_approval": True})
    [approval] = flow("GetRun", run_id=run["run_id"])["approvals"]
    flow("DecideApproval", {"approved": True, "comment": ""}, run_id=run["run_id"], approval_id=approval["approval_id"])
    assert flow("WaitForRun", {"wait": 0}, run_id=run["run_id"])["answer"] == "Ordered." and len(backend.received) == 1


def test_a_failed_run_fails_the_action(flow, model):
    model.script(Turn(cut_short="length"), call("place_order", units=3))
    with pytest.raises(ActionFailed, match="incomplete"):
        flow("Ask", {"message": "Go.", "idempotency_key": "failing", "wait": 0})
    run = flow("Start", {"message": "Go.", "idempotency_key": "started", "return_on_approval": True})
    assert flow("WaitForRun", {}, run_id=run["run_id"])["status"] == "awaiting_approval"
    flow("Cancel", run_id=run["run_id"])
    with pytest.raises(ActionFailed, match="cancelled"):
        flow("WaitForRun", {}, run_id=run["run_id"])


ORDER = """name: Order desk
response_schema:
  type: object
  properties: {lines: {type: array, items: {$ref: "#/$defs/line"}}}
  required: [lines]
  $defs: {line: {type: object, properties: {sku: {type: [string, "null"]}}, required: [sku]}}"""
SECRET = "role: Finance\nresponse_example: {salary: 1}"


@pytest.fixture(scope="session")
def agents(tmp_path_factory):
    return write_agents(tmp_path_factory.mktemp("agents"), order=ORDER, payroll=SECRET, stock="name: Stock desk")


@pytest.fixture
def agent_flow(shared_app, agents):
    return Flow(shared_app("--key", "host-key", TOOLLOOP_AGENTS=agents).url)


def designer_outputs(flow, action, agent):
    """What the designer fetches for an action's Output once a maker has chosen `agent`, or left it empty."""
    operation = ACTIONS[action][2]
    inputs = {each["name"] for each in operation["parameters"]}
    inputs |= {
        f"body/{name}" for each in operation["parameters"] for name in each.get("schema", {}).get("properties", ())
    }
    run = CONNECTOR["definitions"][operation["responses"]["200"]["schema"]["$ref"].rpartition("/")[2]]
    newer, older = (run["properties"]["output"][f"x-ms-dynamic-{form}"] for form in ("properties", "schema"))
    [(name, source)] = newer["parameters"].items()
    assert source["parameterReference"] in inputs
    assert older == {
        "operationId": newer["operationId"],
        "parameters": {name: {"parameter": source["parameterReference"].removeprefix("body/")}},
        "value-path": newer["itemValuePath"],
    }
    return flow(newer["operationId"], **({} if agent is None else {name: agent}))[newer["itemValuePath"]]


@pytest.mark.parametrize("action", ["Ask", "WaitForRun", "GetRun", "SendCallResult", "Resume"])
def test_the_chosen_agent_types_the_output(agent_flow, action):
    lines = designer_outputs(agent_flow, action, "order")["properties"]["lines"]
    assert lines["items"]["properties"] == {"sku": {"type": "string", "x-ms-summary": "sku"}}
    for agent in (None, "", "stock"):
        assert designer_outputs(agent_flow, action, agent) == {"type": "object", "x-ms-summary": "Output"}


def test_a_flow_picks_an_agent_and_sends_the_other_fields_as_text(agent_flow, model):
    listed = {agent["title"]: agent["name"] for agent in agent_flow("ListAgents")["agents"]}
    assert listed == {"Default": "default", "Order desk": "order", "Stock desk": "stock"}
    model.script(say('{"lines": [{"sku": "a"}]}'))
    fields = {"user": "planner", "context": '{"plant": "P1"}', "labels": '{"team": "sales"}', "time_zone": "Asia/Tokyo"}
    run = agent_flow("Start", {"message": "Go.", "idempotency_key": "typed", "agent": listed["Order desk"], **fields})
    run = agent_flow("WaitForRun", {}, run_id=run["run_id"], agent="order")
    assert (run["agent"], run["user"], run["labels"]) == ("order", "planner", {"team": "sales"})
    assert run["output"] == {"lines": [{"sku": "a"}]} and "Asia/Tokyo" in model.requests[0].dates[0]
    jsonschema.validate(run["output"], designer_outputs(agent_flow, "WaitForRun", "order"))
    with pytest.raises(ActionFailed, match="invalid_request"):
        agent_flow("GetAgentSchema", agent="nobody")


def connection(principal):
    """What reaches the app from a connection that signs in: its policy's header, and the platform's principal."""
    declared = properties(SignIn("tenant", "app", "connector"))["properties"]
    [policy] = (each["parameters"] for each in declared["policyTemplateInstances"])
    source = re.fullmatch(r"@connectionParameters\('(\w+)'\)", policy["x-ms-apimTemplateParameter.value"])[1]
    assert declared["connectionParameters"][source]["type"] == "securestring"
    return {policy["x-ms-apimTemplateParameter.name"]: "host-key", **principal}


@pytest.fixture(scope="session")
def guarded_agents(tmp_path_factory):
    return write_agents(tmp_path_factory.mktemp("agents"), default=SECRET, stock="name: Stock desk")


@pytest.fixture
def sign_in_url(shared_app, guarded_agents):
    return shared_app("--key", "host-key", TOOLLOOP_AGENTS=guarded_agents, WEBSITE_AUTH_ENABLED="true").url


@pytest.mark.parametrize("polls_signed_in", [False, True])
def test_a_connection_that_signs_in_completes_a_slow_run(sign_in_url, model, polls_signed_in):
    question = {"message": "Go.", "idempotency_key": f"{polls_signed_in}", "wait": 0, "agent": "stock", "user": "other"}
    for half, refusal in ((connection({}), "not_signed_in"), (signed_in("maker"), "unauthorized")):
        with pytest.raises(ActionFailed, match=refusal):
            Flow(sign_in_url, half)("Ask", question)
    flow, polled = Flow(sign_in_url, connection(signed_in("maker"))), threading.Event()
    flow.after_poll, flow.poll_credentials = polled.set, flow.credentials if polls_signed_in else {}
    model.script(lambda _: polled.wait(60) and say("Done."))
    run = flow("Ask", question)
    assert (run["answer"], run["user"]) == ("Done.", "maker") and flow.polls > 1


def test_only_a_holder_of_the_role_sees_an_agents_outputs(sign_in_url):
    holder, other = (Flow(sign_in_url, connection(signed_in("maker", role))) for role in ("Finance", "Sales"))
    for agent in (None, "default"):
        assert designer_outputs(holder, "Ask", agent)["properties"].keys() == {"salary"}
    assert "properties" not in designer_outputs(other, "Ask", None)
    with pytest.raises(ActionFailed, match="role_required"):
        designer_outputs(other, "Ask", "default")


@pytest.mark.parametrize(
    ("name", "sent", "seen"),
    [("connector-as-tool", '[{"Mail": "a@example.com"}]', [{"Mail": "a@example.com"}]), ("ask-a-person", "2", "2")],
)
def test_an_example_flows_loop_answers_every_call(agent_flow, model, name, sent, seen):
    steps = json.loads((ROOT / "connector" / "flows" / f"{name}.json").read_text())["actions"]
    start = {key.removeprefix("body/"): value for key, value in steps["Start"]["inputs"]["parameters"].items()}
    loop, [tool] = steps["Until_the_run_ends"], start["client_tools"]
    parsed = loop["actions"]["For_each_call"]["actions"]["Arguments"]["inputs"]["schema"]
    assert parsed == json.loads(tool["parameters"])
    asked = (tool["name"], dict.fromkeys(parsed["required"], "Which?"))
    model.script(calls(asked, asked), calls(asked), say("Done."))
    results = [{"result": sent, "error": ""}, {"result": "", "error": "It failed."}, {"result": sent, "error": ""}]
    run_id = agent_flow("Start", start | {"message": "Go.", "idempotency_key": name})["run_id"]
    while f"'{(run := agent_flow('WaitForRun', {}, run_id=run_id))['status']}'" in loop["expression"]:
        for pending in run["pending_calls"]:
            jsonschema.validate(json.loads(pending["arguments"]), parsed)
            agent_flow("SendCallResult", results.pop(0) | {"wait": 0}, run_id=run_id, call_id=pending["call_id"])
    assert (run["answer"], results) == ("Done.", []) and model.requests[1].results[0] == {"result": seen}
    assert [failed["message"] for failed in run["failed_calls"]] == ["It failed."]


def test_the_mail_flow_gets_order_lines_and_a_report(app, model):
    steps = json.loads((ROOT / "connector" / "flows" / "order-from-mail.json").read_text())["actions"]
    asked = {key.removeprefix("body/"): value for key, value in steps["Ask"]["inputs"]["parameters"].items()}
    order = dict(
        zip(steps["Order_files"]["inputs"]["select"], ("order.csv", "c2t1LHVuaXRzCnNrdV8xMjMsNQo="), strict=True)
    )
    code = """
rows = [row | await get_inventory(sku=row["sku"]) for row in await read_table(name="order.csv")]
await write_file(name="report.xlsx", rows=rows)
"""
    model.script(call("run_program", code=code), say('{"lines": [{"sku": "sku_123", "units": 5}]}'))
    run = Flow(app.url)("Ask", asked | {"idempotency_key": "mail", "attachments": [order]})
    report = openpyxl.load_workbook(io.BytesIO(httpx.get(run["files"][0]["url"], trust_env=False).content))
    assert list(report.active.values)[1] == ("sku_123", 5, 42) and run["output"]["lines"][0]["units"] == 5
