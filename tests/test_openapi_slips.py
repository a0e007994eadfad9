"""Schemas that no value could meet as written."""

import json

import pytest

from tests.support import openapi as support
from tests.support.openapi import INTEGER, LIST, OBJECT, TEXT, components, parameter, ref, takes

running_service, service, load, tool_for, identity = support.FIXTURES

CLOSED = {"additionalProperties": False}
SHARED = components(
    Code=TEXT,
    A={"properties": {"a": TEXT}, "required": ["a"], **CLOSED},
    Node={"properties": {"owner": ref("Owner")}, "required": ["owner"]},
    Owner={"properties": {"nodes": {"items": ref("Node"), "minItems": 1}}, "required": ["nodes"]},
)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({**TEXT, "enum": [1, 2]}, "1", "3"),
        ({**TEXT, "enum": [True, False]}, "true", True),
        ({**INTEGER, "enum": ["1"]}, 1, "1"),
        ({**INTEGER, "enum": ["low", "high"]}, "low", 1),
        ({"type": "boolean", "enum": ["True"]}, True, False),
        ({**OBJECT, "enum": ["a"]}, "a", {}),
        ({**TEXT, "enum": [None]}, "a", 1),
        ({**TEXT, "enum": ["long"], "maxLength": 2}, "long", "a"),
        ({**LIST, "enum": ["a", 1]}, ["a", "1"], ["c"]),
        ({"items": ref("Code"), "enum": ["a"]}, ["a"], "a"),
        ({**TEXT, "enum": ["a"], "nullable": True}, None, "b"),
        ({"type": ["string", "null"], "enum": ["a"]}, None, "b"),
        ({**TEXT, "const": 2}, "2", 2),
        ({**TEXT, "const": "b", "enum": ["a"]}, "b", "a"),
        ({"properties": {"a": TEXT}, "required": ["b"], **CLOSED}, {"b": 1}, {"c": 1}),
        ({"properties": {"userId": TEXT}, "required": ["user_id"], **CLOSED}, {"userId": "1"}, {}),
        ({"properties": {"id": {"readOnly": True}}, "required": ["id"], **CLOSED}, {}, {"id": 1}),
        ({"properties": {"a": TEXT}, "minProperties": 2, **CLOSED}, {"a": "1"}, {"b": 1}),
        ({"allOf": [ref("A"), {"properties": {"b": TEXT}, **CLOSED}]}, {"a": "1", "b": "2"}, {"a": "1", "c": 1}),
        ({"properties": {"b": TEXT}, "required": ["b"], "oneOf": [ref("A")]}, {"a": "1", "b": "2"}, {"b": "2"}),
        ({**OBJECT, **CLOSED, "oneOf": [ref("A")]}, {"a": "1"}, {"a": "1", "c": 1}),
        (ref("Node"), {}, {"owner": 1}),
        ({**INTEGER, "minimum": 10, "maximum": 1}, 5, "5"),
        ({**INTEGER, "exclusiveMinimum": 0, "exclusiveMaximum": 1}, 1, "1"),
        ({**INTEGER, "minimum": 1, "maximum": 5, "multipleOf": 10}, 5, "5"),
        ({**INTEGER, "minimum": 1, "maximum": 1}, 1, 2),
        ({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}, 0.5, 1),
        ({**TEXT, "minLength": 1, "maxLength": 0}, "abc", ""),
        ({**TEXT, "minLength": 9, "maxLength": 2}, "abc", 1),
        ({**LIST, "maxItems": 0}, ["a"], [1]),
        ({**TEXT, "pattern": "/^[a-z]+$/"}, "abc", "1"),
        ({**TEXT, "pattern": "/^[a-z]+$/i"}, "ABC", 1),
        ({**TEXT, "pattern": "'^[a-z]+$'"}, "abc", "1"),
        ({**TEXT, "pattern": "^[a-z]+$\n"}, "abc", "1"),
        ({**TEXT, "pattern": r"^\\d+$"}, "12", 1),
        ({**TEXT, "pattern": "/api/"}, "/api/a", "api"),
        ({**OBJECT, "items": TEXT}, ["a"], {}),
        ({**OBJECT, "anyOf": [ref("Code"), INTEGER]}, "a", {}),
        ({**OBJECT, "allOf": [ref("Code")], "enum": ["a"]}, "a", {}),
        ({"type": "array", "oneOf": [TEXT, INTEGER]}, ["a", 1], [True]),
        ({"type": "String"}, "a", 1),
        ({"type": ["int", "null"]}, 1, "1"),
        ({"type": ["Money", "null"], "minimum": 1}, 1, 0),
    ],
)
def test_a_schema_is_read_as_meant(service, tool_for, schema, good, bad):
    tool = tool_for(takes({"properties": {"v": schema}, "required": ["v"]}), SHARED, route="post /items")
    assert json.loads(service.sent(tool, body={"v": good}).body) == {"v": good}
    assert service.failure(tool, body={"v": bad}).code == "invalid_arguments"


@pytest.mark.parametrize(
    ("schema", "shown"),
    [
        ({**INTEGER, "default": "20"}, 20),
        ({"type": "boolean", "default": "false"}, False),
        ({**TEXT, "enum": ["a"], "default": ""}, "none"),
        ({**INTEGER, "minimum": 1, "default": 0}, "none"),
        ({**LIST, "default": "a"}, "none"),
        ({**TEXT, "default": None}, "none"),
    ],
)
def test_a_default_is_shown_only_if_it_can_be_sent(tool_for, schema, shown):
    tool = tool_for({"parameters": [parameter("v", "query", schema)]})
    assert tool.parameters["properties"]["v"].get("default", "none") == shown


def test_an_internal_default_is_sent_as_written(service, tool_for):
    fixed = parameter("v", "query", {**INTEGER, "default": "v2"}, **{"x-ms-visibility": "internal"})
    assert service.sent(tool_for({"parameters": [fixed]})).target == "/v1/items?v=v2"


def test_unquoted_yaml_text_keeps_its_spelling(service, load):
    (tool,), _ = load(f"""
        openapi: 3.0.3
        servers: [{{url: "http://{service.host}"}}]
        paths: {{/a: {{get: {{parameters: [{{name: v, in: query, schema: {{type: string, enum: [1.10, True]}}}}]}}}}}}
    """)
    assert tool.parameters["properties"]["v"]["enum"] == ["1.10", "True"]
