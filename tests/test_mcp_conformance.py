"""The app against the MCP project's own server-everything and conformance suite. .ci/run installs both."""

import json
import re
import shlex
import subprocess
import sys
import threading
from contextlib import ExitStack

import pytest

from tests.conftest import is_listening, program_on_path
from tests.support.app import ROOT, clean_environment
from tests.support.mcp_servers import write_servers
from tests.support.model import call, calls, say
from tests.support.server import Server, eventually, free_port

pytestmark = pytest.mark.xdist_group("mcp_conformance")
CURRENT, EARLIER = "2026-07-28", "2025-11-25"
ON_LOOPBACK = f'--require "{ROOT / "tests" / "support" / "loopback.cjs"}"'
# The suite starts a client for each scenario. This one hands the scenario to the test's one app, and waits.
RELAY = """
import json, os, sys, urllib.request
url = sys.argv[2].replace("localhost", "127.0.0.1")
body = {"url": url, **json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))}
urllib.request.urlopen(sys.argv[1], json.dumps(body).encode())
"""
MRTR = ["test_mrtr_echo_state", "test_mrtr_unrelated", "test_mrtr_no_state", "test_mrtr_no_result_type"]
# Each scenario, its revision, and the calls that it expects, unless it names them itself.
SCENARIOS = [
    ("initialize", EARLIER, {}),
    ("tools_call", EARLIER, {"add_numbers": {"a": 2, "b": 3}}),
    ("tools_call", CURRENT, {"add_numbers": {"a": 2, "b": 3}}),
    ("request-metadata", CURRENT, {}),
    ("sep-2322-client-request-state", CURRENT, {name: {} for name in MRTR}),
    ("http-standard-headers", CURRENT, {"test_headers": {}}),
    ("http-custom-headers", CURRENT, {}),
    ("http-invalid-tool-headers", CURRENT, {"valid_tool": {"region": "us-west1"}}),
    ("json-schema-ref-no-deref", CURRENT, {}),
    ("json-schema-2020-12-preservation", CURRENT, {}),
    ("sse-retry", EARLIER, {"test_reconnection": {}}),
]


def started(stack, *command, **settings):
    environment = clean_environment(NODE_OPTIONS=ON_LOOPBACK, **settings)
    process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def test_server_everything_works_as_tools(new_app, model, tmp_path):
    port = free_port()
    with ExitStack() as stack:
        started(stack, program_on_path("mcp-server-everything"), "streamableHttp", PORT=port)
        rules = {"url": f"http://127.0.0.1:{port}/mcp", "tools": ["*"], "read_only": ["*"]}
        app = new_app(TOOLLOOP_MCP=write_servers(tmp_path, all=rules))
        eventually(lambda: is_listening(port))
        asked = calls(
            ("all_echo", {"message": "こんにちは"}),
            ("all_get_structured_content", {"location": "Chicago"}),
            ("all_get_tiny_image", {}),
            ("all_get_resource_reference", {"resourceType": "Text", "resourceId": 1}),
            ("all_get_resource_links", {"count": 2}),
            ("all_trigger_elicitation_request", {}),
        )
        model.script(asked, say("Done."))
        assert app.ask()["failed_calls"] == [] and app.get("/tools").json()["problems"] == []
    echo, weather, image, resource, links, declined = model.requests[-1].results
    assert echo == {"text": "Echo: こんにちは"} and "temperature" in weather
    assert image["added_files"][0].endswith(".png") and resource["added_files"][0].endswith(".txt")
    assert len(links["resource_links"]) == 2 and "was declined" in declined["input_declined"]


def test_the_client_scenarios_pass(new_app, model, tmp_path):
    conformance, finished = program_on_path("conformance"), threading.Event()
    relay = Server(lambda _: finished.wait(180))
    (tmp_path / "relay.py").write_text(RELAY)
    with ExitStack() as stack:
        stack.callback(relay.close)
        suites = []
        for number, (scenario, revision, _) in enumerate(SCENARIOS):
            client = shlex.join([sys.executable, "-S", str(tmp_path / "relay.py"), f"{relay.url}/s{number}"])
            options = ["--scenario", scenario, "--spec-version", revision, "--timeout", "180000"]
            suites.append(started(stack, conformance, "client", "--command", client, *options))
        stack.callback(finished.set)
        eventually(lambda: len(relay.received) == len(SCENARIOS), 120)
        given = {request.path[1:]: request.json for request in relay.received}
        servers = {name: {"url": one["url"], "tools": ["*"], "no_approval": ["*"]} for name, one in given.items()}
        app = new_app(TOOLLOOP_MCP=write_servers(tmp_path, **servers), TOOLLOOP_TOOL_SEARCH="off")
        tools = {tool["name"]: tool for tool in app.get("/tools").json()["tools"]}
        for number, (_, _, expected) in enumerate(SCENARIOS):
            server = f"s{number}"
            wanted = expected | {one["name"]: one["arguments"] for one in given[server].get("toolCalls", ())}
            if rich := tools.get(f"{server}_json_schema_2020_12_tool"):
                wanted["json_schema_echo"] = {"schema": rich["parameters"]}
            for name, arguments in wanted.items():
                model.script(call(f"{server}_{name}", **arguments), say("Done."))
                run = app.ask()
                for pending in run["pending_calls"]:
                    filled = dict.fromkeys(json.loads(pending["arguments"])["schema"]["properties"], True)
                    run = app.post(f"/runs/{run['run_id']}/calls/{pending['call_id']}", json={"result": filled}).json()
                assert (run["answer"], run["failed_calls"]) == ("Done.", []), name
        finished.set()
        for suite in suites:
            report = suite.communicate(timeout=60)[0]
            assert suite.returncode == 0 and re.search(r"Passed: [1-9].*, 0 failed, 0 warnings", report), report
