"""What a model or a caller is told of a value that breaks a schema."""

import functools

import pytest

from toolloop import schemas


def branch(kind):
    return {
        "type": "object",
        "properties": {"kind": {"const": kind}, "of": {"$ref": "#/$defs/node"}},
        "required": ["kind"],
    }


TREE = {"$ref": "#/$defs/node", "$defs": {"node": {"anyOf": [{"type": "integer"}, *map(branch, "abcd")]}}}


def test_a_wrong_leaf_deep_in_a_recursive_union_is_named():
    value = functools.reduce(lambda inner, _: {"kind": "c", "of": inner}, range(30), "leaf")
    assert schemas.checker(TREE)(value) == f'{".".join(["of"] * 30)}: "leaf" is not of type "integer"'


def test_a_million_wrong_items_give_five_messages():
    assert schemas.checker({"items": {"type": "integer"}})(["x"] * 1_000_000).count("integer") == 5


@pytest.mark.parametrize(
    ("schema", "value", "words"),
    [
        (
            {"properties": {"a/b": {"anyOf": [{"type": "null"}, {"type": "string", "maxLength": 1}]}}},
            {"a/b": "xy"},
            'a/b: "xy" is longer',
        ),
        ({"properties": {"a": {}}, "additionalProperties": False}, {"a": 1, "b": 2}, "'b' was unexpected"),
        ({"additionalProperties": {"type": "string"}}, {"b": 2}, "b: 2 is not"),
        ({"allOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"a": 1}, '"b" is a required'),
        ({"prefixItems": [{"type": "string"}], "items": {"type": "null"}}, ["a", 1], "1: 1 is not"),
        ({"properties": {"a": {"not": {"const": 1}}}}, {"a": 1}, "a: 1 is not allowed"),
        ({"$defs": {"a": {"$anchor": "a", "type": "null"}}, "items": {"$ref": "#a"}}, [1], "does not fit"),
    ],
)
def test_the_place_and_the_cause_are_named(schema, value, words):
    assert words in schemas.checker(schema)(value)
