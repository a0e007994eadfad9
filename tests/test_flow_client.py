"""The connector's actions, called the way Power Automate calls them."""

import json
import threading
from urllib.parse import quote, urlsplit

import httpx
import jsonschema
import pytest

from tests.support.app import ROOT
from tests.support.model import Turn, call, say
from tests.support.server import Http, Server

CONNECTOR = json.loads((ROOT / "connector" / "apiDefinition.swagger.json").read_text())
ACTIONS = {
    action["operationId"]: (method, path, action)
    for path, item in CONNECTOR["paths"].items()
    for method, action in item.items()
}


class ActionFailed(Exception):
    pass


class Flow:
    def __init__(self, url):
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
            if each["in"] == "query" and each["required"]
        }
        response = self._send(method, url, params=query, json=body, headers={"x-functions-key": "host-key"})
        while response.status_code == 202:
            self._check(response, operation)
            _, path, operation = ACTIONS["GetResult"]
            location = response.headers["Location"]
            assert urlsplit(location).path == CONNECTOR["basePath"] + path.format(run_id=response.json()["run_id"])
            assert response.headers["Retry-After"].isdigit()
            # At once, and without the connection's key.
            response = self._send("get", location)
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
