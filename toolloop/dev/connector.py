"""The Power Platform custom connector: the routes that flows use, in the subset of OpenAPI 2.0 that it imports."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from toolloop.api import description
from toolloop.api.operations import OPERATIONS, Operation
from toolloop.jsontext import Json


@dataclass(frozen=True)
class _Action:
    operation: str
    # Flows refer to an action by this name, less its spaces: renaming one breaks them.
    name: str
    description: str
    visibility: str = ""
    without: tuple[str, ...] = ()


_ACTIONS = (
    _Action("start_run", "Ask", "Ask a question and wait for the answer.", "important", without=("detach",)),
    _Action("detach_run", "Start", "Start a run and move on without its answer.", without=("detach", "wait")),
    _Action("wait_for_run", "Wait for run", "Wait for a run's answer. Fails if the run fails or is cancelled."),
    _Action("get_run", "Get run", "Read a run as it stands now, whatever its status."),
    _Action("decide_approval", "Decide approval", "Approve or deny a tool call that a run is waiting on."),
    _Action("cancel_run", "Cancel", "Stop a run."),
    _Action("resume_run", "Resume", "Continue a failed or cancelled run and wait for the answer."),
    _Action("get_conversation_by_query", "Get conversation", "Read the messages and answers of a conversation."),
    _Action("delete_conversation_by_query", "Delete conversation", "Erase a conversation and its runs."),
    # The connector gateway passes on only declared paths, and a 202 sends the flow to this one.
    _Action("get_result", "Get result", "Poll a run on behalf of an action that waits.", "internal"),
)
# The designer has no good editor for a list or a free-form object, so the API takes these as text too.
_TEXT_FIELDS = {
    "tools": "Offer only these tools: their names, separated by commas.",
    "output_schema": "JSON Schema of a structured answer, as text. The answer is then in Output.",
}
_PROMINENT_FIELDS = {"conversation_id", "comment"}
_DEFINITIONS = "#/definitions/"


def definition(host: str) -> Json:
    """The connector's apiDefinition.swagger.json. `host` is the app's host name, or any URL of the app."""
    schemas = description.schemas(_DEFINITIONS)
    paths: Json = {}
    for action in _ACTIONS:
        operation = OPERATIONS[action.operation]
        methods = paths.setdefault(description.path(operation), {})
        methods[operation.method.lower()] = _operation(action, operation, schemas)
    return {
        "swagger": "2.0",
        "info": description.INFO,
        "host": urlsplit(host if "//" in host else f"//{host}").netloc,
        "basePath": "/api",
        "schemes": ["https"],
        "consumes": ["application/json"],
        "produces": ["application/json"],
        "securityDefinitions": {"api_key": description.KEY_SCHEME},
        "security": [{"api_key": []}],
        "paths": paths,
        "definitions": {name: _simplified(schemas[name]) for name in sorted(_referenced(paths, schemas))},
    }


def _operation(action: _Action, operation: Operation, schemas: Json) -> Json:
    parameters = [_parameter(parameter) for parameter in description.parameters(operation)]
    if operation.body:
        body = _body(action, _simplified(schemas[operation.body.__name__]))
        parameters.append({"name": "body", "in": "body", "required": "required" in body, "schema": body})
    responses: Json = {}
    for status, document in operation.responses.items():
        if status == 201 and 200 in operation.responses:
            continue  # Only `detach` leads to it, and Start stands in for that field.
        response: Json = {"description": description.STATUS_MEANINGS[status]}
        if document:
            response["schema"] = {"$ref": _DEFINITIONS + document.__name__}
        if status == 202:
            response["headers"] = description.POLLING_HEADERS
        responses[str(status)] = response
    return {
        "operationId": action.name.title().replace(" ", ""),
        "summary": action.name,
        "description": action.description,
        **({"x-ms-visibility": action.visibility} if action.visibility else {}),
        "parameters": parameters,
        "responses": responses | {"default": {"description": description.REFUSAL_MEANING}},
    }


def _parameter(parameter: Json) -> Json:
    flat = {key: parameter[key] for key in ("name", "in", "required")} | _simplified(parameter["schema"])
    return flat | {"x-ms-url-encoding": "single"} if parameter["in"] == "path" else flat


def _body(action: _Action, schema: Json) -> Json:
    fields = {name: field for name, field in schema["properties"].items() if name not in action.without}
    required = schema.get("required", [])
    if "idempotency_key" in fields:
        # A flow retries a POST by itself, which without a key would ask twice.
        required = [*required, "idempotency_key"]
        fields["idempotency_key"]["minLength"] = 1
    for name, field in fields.items():
        if name in _TEXT_FIELDS:
            field.pop("items", None)
            field.update(type="string", description=_TEXT_FIELDS[name])
        field["x-ms-visibility"] = "important" if name in required or name in _PROMINENT_FIELDS else "advanced"
    return {"type": "object", "properties": fields} | ({"required": required} if required else {})


def _simplified(schema: Json) -> Json:
    """A copy with no null, a type on every field, and titles where the designer looks for them."""
    if "anyOf" in schema:
        [schema] = [option for option in schema["anyOf"] if option.get("type") != "null"]
    simple = dict(schema)
    # The designer would fill in an empty default, and OpenAPI 2.0 forbids an empty `required`.
    for keyword in ("default", "required"):
        if not simple.get(keyword):
            simple.pop(keyword, None)
    title = simple.pop("title", "")
    if "properties" in simple:
        simple["properties"] = {name: _simplified(field) for name, field in simple["properties"].items()}
    elif title:
        simple["x-ms-summary"] = title
    if "enum" in simple:
        simple["type"] = "string"
    return simple


def _referenced(node: object, schemas: Json) -> set[str]:
    """The names of the schemas that `node` uses, directly or through others."""
    if not isinstance(node, dict):
        return set()
    if "$ref" in node:
        name = node["$ref"].removeprefix(_DEFINITIONS)
        return {name} | _referenced(schemas[name], schemas)
    return {name for child in node.values() for name in _referenced(child, schemas)}
