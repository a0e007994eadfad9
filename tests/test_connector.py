"""The OpenAPI description, the Power Platform connector, the example flows and host.json, as documents."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import msgspec
import pytest
from openapi_spec_validator import OpenAPIV2SpecValidator, OpenAPIV31SpecValidator

from toolloop.api import documents
from toolloop.api.description import openapi
from toolloop.api.operations import OPERATIONS
from toolloop.dev.connector import definition

ROOT = Path(__file__).parents[1]
SCHEMAS = ROOT.parent / "shared" / "reference" / "schemas"
FLOWS = sorted((ROOT / "connector" / "flows").glob("*.json"))
HOST = "your-app.azurewebsites.net"
CONNECTOR = definition(HOST)
DESCRIPTION = openapi()


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def operations(description):
    return {each["operationId"]: each for methods in description["paths"].values() for each in methods.values()}


def objects(node):
    """Every JSON object in a document."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from objects(child)


def body_schema(action):
    bodies = [parameter["schema"] for parameter in action["parameters"] if parameter["in"] == "body"]
    return bodies[0] if bodies else {"properties": {}}


ACTIONS = operations(CONNECTOR)


def test_the_description_is_valid_openapi_3_1():
    OpenAPIV31SpecValidator(DESCRIPTION).validate()


def test_the_description_has_every_route_with_its_statuses_and_security():
    described = operations(DESCRIPTION)
    assert described.keys() == OPERATIONS.keys()
    for name, operation in OPERATIONS.items():
        assert described[name]["responses"].keys() == {*map(str, operation.responses), "4XX"}
        assert described[name].get("security", DESCRIPTION["security"]) == ([] if operation.open else [{"key": []}])


def test_the_description_gives_headers_optional_bodies_and_the_console_type():
    described = operations(DESCRIPTION)
    assert [(each["in"], each["name"]) for each in described["start_run"]["parameters"]] == [
        ("header", "Idempotency-Key")
    ]
    assert described["start_run"]["responses"]["202"]["headers"].keys() == {"Location", "Retry-After"}
    optional = {name for name, each in described.items() if each.get("requestBody", {}).get("required") is False}
    assert optional == {"wait_for_run", "resume_run"}
    assert described["get_console"]["responses"]["200"]["content"].keys() == {"text/html"}


def test_the_committed_connector_is_the_generated_one():
    assert read(ROOT / "connector" / "apiDefinition.swagger.json") == CONNECTOR, (
        f"Run: toolloop connector {HOST} --out connector/apiDefinition.swagger.json"
    )


def test_the_command_writes_the_connector_in_utf_8(tmp_path):
    command = [sys.executable, "-m", "toolloop.dev", "connector", HOST, "--out"]
    done = subprocess.run([*command, "c.json"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, read(tmp_path / "c.json")) == (0, "", CONNECTOR)
    done = subprocess.run([*command, "missing/c.json"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "missing/c.json cannot be written" in done.stderr


def test_the_connector_is_valid_openapi_2():
    OpenAPIV2SpecValidator(CONNECTOR).validate()


@pytest.mark.parametrize(
    ("document", "schema"),
    [
        ("connector/apiDefinition.swagger.json", "apiDefinition.swagger.schema.json"),
        ("connector/apiProperties.json", "paconn-apiProperties.schema.json"),
        ("host.json", "host.schema.json"),
    ],
)
def test_a_platform_file_passes_its_published_schema(document, schema):
    if not (SCHEMAS / schema).exists():
        pytest.skip(f"{schema} is not ours to ship, and ../shared/reference/schemas has no copy")
    published = read(SCHEMAS / schema)
    jsonschema.validators.validator_for(published)(published).validate(read(ROOT / document))


@pytest.mark.parametrize("given", ["a.example.net", "https://a.example.net", "https://a.example.net/api/?code=secret"])
def test_a_pasted_url_serves_as_the_host(given):
    assert definition(given)["host"] == "a.example.net"


def test_makers_see_nine_actions_and_not_the_polling_route():
    visible = {name for name, action in ACTIONS.items() if action.get("x-ms-visibility") != "internal"}
    assert visible == {
        *("Ask", "Start", "WaitForRun", "GetRun", "DecideApproval", "Cancel", "Resume"),
        *("GetConversation", "DeleteConversation"),
    }
    assert CONNECTOR["paths"]["/runs/{run_id}/result"]["get"]["x-ms-visibility"] == "internal"


def test_every_connector_field_has_one_type_and_a_friendly_name():
    for node in objects(CONNECTOR):
        assert not node.keys() & {"anyOf", "oneOf", "allOf"}
        assert None not in node.values()
        for name, field in node.get("properties", {}).items():
            assert "$ref" in field or (field["type"] != "null" and field["x-ms-summary"]), name
        if node.get("in") == "path":
            assert node["x-ms-summary"]
            assert node["x-ms-url-encoding"] == "single"


@pytest.mark.parametrize(("name", "statuses"), [("Ask", {"200", "202", "422"}), ("Start", {"201"})])
def test_starting_a_run_needs_an_idempotency_key(name, statuses):
    body = body_schema(ACTIONS[name])
    assert body["required"] == ["message", "idempotency_key"]
    assert "workflow().run.name" in body["properties"]["idempotency_key"]["description"]
    assert "detach" not in body["properties"]
    assert ACTIONS[name]["responses"].keys() == statuses | {"default"}


def test_wait_sends_no_default_that_would_override_the_run():
    assert "default" not in body_schema(ACTIONS["WaitForRun"])["properties"]["return_on_approval"]


def test_the_connection_parameter_is_the_key_that_the_connector_sends():
    parameters = read(ROOT / "connector" / "apiProperties.json")["properties"]["connectionParameters"]
    assert parameters.keys() == CONNECTOR["securityDefinitions"].keys()


def test_a_run_document_fits_the_connectors_schema():
    run = documents.RunDocument(
        *("run", "conversation", "awaiting_approval", "", {"any": [1]}),
        [documents.Citation("title", "https://example.com")],
        [documents.PendingApproval("approval", "tool", "{}")],
        [documents.FailedCall("tool", "code", "message")],
        *(documents.Error("", ""), "model", documents.Usage(1, 2, 3, 4, 5)),
    )
    schema = {"$ref": "#/definitions/RunDocument", "definitions": CONNECTOR["definitions"]}
    jsonschema.Draft4Validator(schema).validate(msgspec.to_builtins(run))


def steps(flow):
    return {name: step for node in objects(flow) for name, step in node.get("actions", {}).items()}


def connector_calls(flow):
    """The inputs of a flow's steps that use our connector, by step name."""
    return {
        name: step["inputs"]
        for name, step in steps(flow).items()
        if step["type"] == "OpenApiConnection" and step["inputs"]["host"]["connectionName"] == "shared_toolloop"
    }


def resolved(schema):
    return CONNECTOR["definitions"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema


_REFERENCE = re.compile(r"(body|items|outputs)\('(\w+)'\)((?:\??\['[^']+'\])*)")


def referenced_schema(flow, reference):
    """The schema of what an expression reads from our connector, else None. Raises KeyError for an unknown name."""
    function, name, fields = reference.groups()
    step = steps(flow)[name]
    if function == "items":
        source = _REFERENCE.search(step["foreach"])
        array = source and referenced_schema(flow, source)
        schema = array and resolved(array["items"])
    elif call := connector_calls(flow).get(name):
        responses = ACTIONS[call["host"]["operationId"]]["responses"]
        schema = resolved(responses[min(responses)]["schema"])
        if output := call["parameters"].get("body/output_schema"):
            schema = {"properties": schema["properties"] | {"output": json.loads(output)}}
    else:
        schema = None
    for field in re.findall(r"'([^']+)'", fields) if schema else ():
        schema = resolved(schema["properties"][field])
    return schema


def test_the_three_example_flows_are_there():
    assert [path.stem for path in FLOWS] == ["approval", "ask-from-teams", "shortage-report"]


@pytest.mark.parametrize("path", FLOWS, ids=lambda path: path.stem)
def test_a_flow_sends_only_what_the_connector_takes(path):
    calls = connector_calls(read(path))
    assert calls
    for call in calls.values():
        action = ACTIONS[call["host"]["operationId"]]
        body = body_schema(action)
        in_path = {each["name"]: {"type": "string"} for each in action["parameters"] if each["in"] == "path"}
        known = in_path | {f"body/{name}": field for name, field in body["properties"].items()}
        required = in_path.keys() | {f"body/{name}" for name in body.get("required", [])}
        assert required <= call["parameters"].keys() <= known.keys()
        for name, value in call["parameters"].items():
            if not str(value).startswith("@"):
                jsonschema.Draft4Validator(known[name]).validate(value)


@pytest.mark.parametrize("path", FLOWS, ids=lambda path: path.stem)
def test_a_flow_reads_only_what_the_connector_gives(path):
    flow = read(path)
    schemas = [referenced_schema(flow, reference) for reference in _REFERENCE.finditer(json.dumps(flow))]
    assert any(schemas)


@pytest.mark.parametrize("path", FLOWS, ids=lambda path: path.stem)
def test_a_flows_steps_run_after_their_siblings(path):
    for node in objects(read(path)):
        for step in node.get("actions", {}).values():
            assert step["runAfter"].keys() <= node["actions"].keys()
