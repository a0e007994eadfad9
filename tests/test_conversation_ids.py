"""A request reaches the conversation that it names and no other, whatever the ID holds."""

import uuid
from urllib.parse import quote

import pytest

from tests.support.model import say
from toolloop.api import paths

AWKWARD = ["a", "a/b", "a%2Fb", "a%2fb", "a%252Fb", "a//b", "a/b/", "/a", "a/", " a", "a ", "a+b", "a b", "a/../b", "b"]


@pytest.fixture
def start(app, model):
    model.script(otherwise=say("Done."))
    return lambda *ids: [app.ask(f"In [{name}]", conversation_id=name) for name in ids]


def by_query(app, method, name):
    return app.http.request(method, "/conversations", params={"conversation_id": name})


def by_path(app, method, name):
    return app.http.request(method, f"/conversations/{quote(name, safe='')}")


def test_the_query_names_any_conversation(app, start):
    ids = [*AWKWARD, ".", "..", "a&b=c#d?", "会話/" * 300]
    start(*ids)
    for name in ids:
        assert [turn["message"] for turn in by_query(app, "GET", name).json()["turns"]] == [f"In [{name}]"]
        assert by_query(app, "DELETE", name).json() == {"conversation_id": name, "deleted": True}
        assert by_query(app, "DELETE", name).status_code == 404


def test_the_path_names_a_conversation_once_no_twin_is_left(app, start):
    start(*AWKWARD)
    for name in sorted(AWKWARD, key=lambda name: "%" not in name):
        assert [turn["message"] for turn in by_path(app, "GET", name).json()["turns"]] == [f"In [{name}]"]
        assert by_path(app, "DELETE", name).json() == {"conversation_id": name, "deleted": True}
        assert by_path(app, "DELETE", name).status_code == 404


@pytest.mark.parametrize("twin", ["%2Fb%2Fc", "/b%2Fc"])
def test_a_path_that_may_mean_another_conversation_is_refused(app, start, twin):
    stem = uuid.uuid4().hex
    start(f"{stem}/b/c", stem + twin)
    for method in ("GET", "DELETE"):
        refused = by_path(app, method, f"{stem}/b/c")
        assert refused.status_code == 409 and "?conversation_id=" in refused.json()["error"]["message"]
    assert by_query(app, "DELETE", f"{stem}/b/c").status_code == 200
    assert by_path(app, "DELETE", f"{stem}/b/c").status_code == 409
    assert by_query(app, "GET", stem + twin).status_code == 200


@pytest.mark.parametrize("path", ["", "/", "?conversation_id=", "/a?conversation_id=b"])
def test_a_request_must_name_exactly_one_conversation(app, path):
    refused = app.delete(f"/conversations{path}")
    assert refused.status_code == 400 and "conversation_id" in refused.json()["error"]["message"]


@pytest.mark.parametrize(
    ("value", "in_url", "ids"),
    [
        ("a%2Fb", "a%252Fb", ["a%2Fb"]),
        ("a%2Fb", "a%2Fb", ["a/b", "a%2Fb"]),
        # The caller sent a%25252Fb, and the host rebuilt the URL from the decoded path.
        ("a%252Fb", "a%252Fb", ["a%252Fb"]),
        ("%2F" * 9, "%2F" * 9, []),
    ],
)
def test_only_the_callers_own_url_settles_what_a_path_means(value, in_url, ids):
    assert paths.conversation_ids(value, f"https://app/api/conversations/{in_url}?code=key") == ids
