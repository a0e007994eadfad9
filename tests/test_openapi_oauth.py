"""OAuth client credentials, with the token service beside the API."""

import asyncio
import base64
from urllib.parse import parse_qsl

import pytest

from tests.support import openapi as support
from tests.support.openapi import CALL, json_reply
from toolloop import redaction
from toolloop.errors import ToolUnavailable

running_service, service, load, tool_for, identity = support.FIXTURES

CLIENT = {"client_id_setting": "SHOP_CLIENT", "client_secret_setting": "SHOP_ACCESS"}
ROOT = {
    "components": {
        "securitySchemes": {"main": {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": "/token"}}}}
    },
    "security": [{"main": ["orders"]}],
}


def token(number, seconds=3600):
    return json_reply({"access_token": f"granted-{number}-abcdef", "expires_in": seconds})


def bearers(service):
    return [sent.headers["Authorization"][15] for sent in service.requests if sent.target != "/token"]


@pytest.fixture
def tools(load, monkeypatch):
    monkeypatch.setenv("SHOP_CLIENT", "app")
    tools, problems = load({"/a": {"get": {}, "post": {}}}, ROOT, oauth=CLIENT, timeout=2)
    assert problems == []
    return tools


def test_concurrent_calls_share_one_masked_token(service, tools):
    async def together():
        await asyncio.gather(*(tool.invoke({}, CALL) for tool in tools * 3))

    service.script = [token(1)]
    service.run(together())
    asked = service.requests[0]
    assert dict(parse_qsl(asked.body)) == {"grant_type": "client_credentials", "scope": "orders"}
    assert base64.b64decode(asked.headers["Authorization"][6:]).decode() == f"app:{support.KEY}"
    assert bearers(service) == ["1"] * 6 and len(service.requests) == 7
    assert redaction.without_secrets("granted-1-abcdef") == redaction.MASK


def test_the_client_goes_in_the_form_where_basic_is_refused(service, tools):
    service.script = [json_reply({}, 401), token(1)]
    service.call(tools[0])
    assert dict(parse_qsl(service.requests[1].body))["client_secret"] == support.KEY and bearers(service) == ["1"]


def test_an_expired_or_refused_token_is_renewed(service, tools):
    service.script = [token(1, "0"), json_reply({}), token(2), json_reply({}, 401), token(3), json_reply({"id": 1})]
    assert [service.call(tools[0]) for _ in range(2)] == [{}, {"id": 1}]
    service.script = [json_reply({}, 401), token(4)]
    assert service.failure(tools[1]).may_have_run is False
    service.call(tools[1])
    assert bearers(service) == ["1", "2", "3", "3", "4"]


@pytest.mark.parametrize("fault", ["refused", "empty", "outage", "slow"])
def test_without_a_token_the_call_did_not_run(service, tools, fault):
    async def slow(request):
        await asyncio.sleep(1.3)
        return token(1)

    replies = {"empty": [json_reply({})], "outage": [json_reply({}, 503)], "slow": [slow]}
    service.script = replies.get(fault) or [json_reply({"error": support.KEY}, 401) for _ in range(2)]
    error = service.failure(tools[1])
    service.run(asyncio.sleep(0.6 if fault == "slow" else 0))
    assert error.may_have_run is False if isinstance(error, ToolUnavailable) else error.code == "not_configured"
    assert isinstance(error, ToolUnavailable) == (fault in ("outage", "slow"))
    assert bearers(service) == [] and support.KEY not in error.message


def test_asking_for_a_token_is_not_the_calls_write(service, tools):
    service.script = [token(1), json_reply({}, 429)]
    assert service.failure(tools[1]).may_have_run is False


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ({"oauth": CLIENT}, "set `token_url`"),
        ({"oauth": CLIENT | {"token_url": "http://shop.invalid/token"}}, "plain http"),
        ({"oauth": CLIENT | {"token_url": "https://shop.invalid/{tenant}/token"}}, "placeholder"),
        ({"oauth": CLIENT, "base_url": "http://shop.invalid"}, "plain http"),
        ({"oauth": CLIENT, "scope": "a"}, "both want"),
    ],
)
def test_a_bad_setting_is_a_problem(load, setting, reason):
    tools, (problem,) = load({"/a": {"get": {}}}, **setting)
    assert tools == [] and reason in problem
