"""Calls that a service accepts and finishes later."""

import json
import socket
from urllib.parse import quote

import pytest
from aiohttp import web as server

from tests.support import openapi as support
from tests.support.openapi import CALL, KEY, OBJECT, gives, secured
from toolloop.errors import Accepted, ToolError, ToolUnavailable

running_service, service, load, tool_for, identity = support.FIXTURES


def reply(status, location=None, body=None, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    headers |= {"Location": location} if location else {}
    return server.Response(status=status, headers=headers, text=None if body is None else json.dumps(body))


def accepted(service, step):
    with pytest.raises(Accepted) as caught:
        service.run(step)
    return caught.value


def finish(service, tool, *replies):
    service.script = list(replies)
    step = tool.invoke({}, CALL)
    for _ in replies:
        try:
            return service.run(step)
        except Accepted as waiting:
            step = tool.poll(waiting.handle, CALL)
    step.close()
    pytest.fail("The call is still waiting.")


def targets(service):
    return [request.target for request in service.requests[1:]]


@pytest.fixture
def write(tool_for):
    return tool_for(gives(OBJECT), route="post /orders", key_setting="SHOP_ACCESS", key_header="X-Key")


def test_a_call_is_polled_with_its_credentials_until_it_ends(service, tool_for, identity):
    tool = tool_for({}, route="post /orders", key_setting="SHOP_ACCESS", key_header="X-Key", scope="shop")
    service.script = [reply(202, "jobs/1", Retry_After="7"), reply(202), reply(202, "2"), reply(200, body={"id": 5})]
    waiting = accepted(service, tool.invoke({}, CALL))
    assert waiting.retry_after == 7
    for _ in range(2):
        waiting = accepted(service, tool.poll(waiting.handle, CALL))
    assert service.run(tool.poll(waiting.handle, CALL)) == {"id": 5}
    assert targets(service) == ["/v1/jobs/1", "/v1/jobs/1", "/v1/jobs/2"]
    polls = {(sent.method, sent.headers["X-Key"], sent.headers["Authorization"]) for sent in service.requests[1:]}
    assert polls == {("GET", KEY, "Bearer for-shop")}


@pytest.mark.parametrize("status", [201, 302, 303])
def test_the_final_location_holds_the_result(service, write, status):
    final = reply(status, f"http://{service.host}/orders/5")
    assert finish(service, write, reply(202, "/job"), final, reply(200, body={"id": 5})) == {"id": 5}
    assert targets(service) == ["/job", "/orders/5"]


def test_a_write_that_created_something_stands_though_it_cannot_be_fetched(service, write):
    assert finish(service, write, reply(202, "/job"), reply(201, "/orders/5", {"id": 5}), reply(403)) == {"id": 5}


@pytest.mark.parametrize("earlier_polls", [0, 1])
@pytest.mark.parametrize(
    "location", ["//localhost:{port}/job", "https://{host}/job", "http://127.0.0.1:{spare}/job", "http://["]
)
def test_another_origin_is_not_asked(service, write, location, earlier_polls):
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        location = location.format(host=service.host, port=service.host.partition(":")[2], spare=spare.getsockname()[1])
        result = finish(service, write, *[reply(202, "/job")] * earlier_polls, reply(202, location, {"job": 1}))
    assert (result["outcome"], result["result"], targets(service)) == ("accepted", {"job": 1}, ["/job"] * earlier_polls)
    assert "not known to have finished" in result["note"]


def test_a_redirect_to_another_origin_is_not_followed(service, write):
    elsewhere = f"http://{service.host.replace('127.0.0.1', 'localhost')}/result"
    assert finish(service, write, reply(202, "/job"), reply(303, elsewhere))["outcome"] == "accepted"
    assert targets(service) == ["/job"]


def test_a_202_without_a_location_is_not_finished(service, write):
    assert finish(service, write, reply(202))["outcome"] == "accepted"


@pytest.mark.parametrize(
    ("location", "polled"),
    [
        ("/job", "/job?code={new}"),
        ("/job?a=1&code=old%2bkey%2F01=", "/job?a=1&code={new}"),
        ("/old+key/01=/job", "/{new}/job?code={new}"),
        ("/job?code=for-this-job", "/job?code=for-this-job"),
    ],
)
def test_the_handle_does_not_hold_the_key(service, tool_for, monkeypatch, location, polled):
    def with_key(key):
        monkeypatch.setenv("SHOP_ACCESS", key)
        return tool_for({}, secured({"type": "apiKey", "in": "query", "name": "code"}), key_setting="SHOP_ACCESS")

    service.script = [reply(202, location)]
    handle = accepted(service, with_key("old+key/01=").invoke({}, CALL)).handle
    assert "old" not in handle
    service.run(with_key("new+key/02=").poll(handle, CALL))
    assert targets(service) == [polled.format(new=quote("new+key/02=", safe=""))]


@pytest.mark.parametrize(("status", "header"), [(202, "Operation_Location"), (201, "Azure_AsyncOperation")])
def test_a_monitor_is_read_until_it_reports_success(service, write, status, header):
    reports = [reply(200, body={"status": state}) for state in ("Running", "Succeeded")]
    start = reply(status, "/orders/5", **{header: "/monitor"})
    assert finish(service, write, start, *reports, reply(200, body={"id": 5})) == {"id": 5}
    assert targets(service) == ["/monitor", "/monitor", "/orders/5"]


def test_a_monitor_may_hold_the_result_or_a_failure(service, write):
    report = {"status": "succeeded", "pages": 3}
    assert finish(service, write, reply(202, Operation_Location="/m"), reply(200, body=report)) == report
    with pytest.raises(ToolError, match="No stock") as caught:
        failed = reply(200, body={"status": "Failed", "error": "No stock"})
        finish(service, write, reply(202, Operation_Location="/m"), failed)
    assert caught.value.code == "operation_failed"


def test_a_poll_that_fails_is_not_a_success(service, write):
    with pytest.raises(ToolUnavailable):
        finish(service, write, reply(202, "/job"), reply(503))
    with pytest.raises(ToolError, match="web page"):
        finish(service, write, reply(202, "/job"), reply(302, "/login"), server.Response(text="<html>Sign in"))
    with pytest.raises(ToolError, match="redirected more than"):
        finish(service, write, reply(202, "/job"), *(reply(302, "/job") for _ in range(6)))


def test_a_handle_is_not_used_once_the_api_has_moved(service, write, tool_for):
    service.script = [reply(202, "/job")]
    handle = accepted(service, write.invoke({}, CALL)).handle
    moved = tool_for({}, base_url=f"http://{service.host.replace('127.0.0.1', 'localhost')}")
    with pytest.raises(ToolError, match="has moved"):
        service.run(moved.poll(handle, CALL))
    assert targets(service) == []
