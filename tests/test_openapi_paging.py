"""Next-page links and reply headers."""

import asyncio

import pytest

from tests.support import openapi as support
from tests.support.openapi import INTEGER, KEY, LIST, gives, json_reply, parameter, secured
from toolloop import limits

running_service, service, load, tool_for, identity = support.FIXTURES


def page(rows, link=None, **headers):
    return json_reply({"value": rows} | ({"@odata.nextLink": link} if link else {}), **headers)


@pytest.mark.parametrize(
    "shape",
    [
        lambda rows, link: {"value": rows} | ({"@odata.nextLink": link} if link else {}),
        lambda rows, link: {"orders": rows, "nextLink": link},
        lambda rows, link: {"d": {"results": rows} | ({"__next": link} if link else {})},
    ],
)
def test_pages_become_one_result(service, tool_for, shape):
    tool = tool_for({}, secured({"type": "apiKey", "in": "query", "name": "code"}), key_setting="SHOP_ACCESS")
    pages = [([1], f"http://{service.host}/v1/items?p=2"), ([], "?p=3"), ([2, 3], None)]
    service.script = [json_reply(shape(*entry), ETag='"1"') for entry in pages]
    assert service.call(tool) == shape([1, 2, 3], None)
    assert [sent.target for sent in service.requests[1:]] == [f"/v1/items?p={p}&code={KEY}" for p in (2, 3)]


def test_a_link_header_is_followed(service, tool_for):
    link = '</last>; rel="last"; title="a, rel=next", </shops/1/items?f=a,b>; rel="next"'
    service.script = [json_reply(["a"], Link=link), json_reply(["b"], Link="</first>; rel=prev")]
    assert service.call(tool_for(gives(LIST))) == {"result": ["a", "b"]}
    assert service.requests[1].target == "/shops/1/items?f=a,b"


@pytest.mark.parametrize(
    ("link", "reason"),
    [
        ("//localhost:{port}/v1/items?p=2", "own scheme"),
        ("https://{host}/v1/items?p=2", "own scheme"),
        ("/v1/admin", "path"),
        ("/v1/items/%2e%2e/admin", "path"),
        ("/v1/items", "leads back"),
    ],
)
def test_a_bad_link_is_not_followed(service, tool_for, link, reason):
    service.script = [page([1], link.format(host=service.host, port=service.host.partition(":")[2]))]
    result = service.call(tool_for({}))
    assert reason in result["incomplete"] and result["value"] == [1] and len(service.requests) == 1


@pytest.mark.parametrize("reason", ["answered 503", "time ran out", "8 MB", "same list", "repeats", "at most 2 pages"])
def test_a_partial_result_says_so_first(service, tool_for, reason):
    async def stall(request):
        await asyncio.Event().wait()

    third = {
        "answered 503": json_reply({}, 503),
        "time ran out": stall,
        "8 MB": page(["x" * (limits.TOOL_RESPONSE_BYTES - 100)]),
        "same list": json_reply({"error": "busy"}),
        "repeats": page([1], "?p=2"),
    }
    service.script = [page([1], "?p=2"), page([2], "?p=3"), third.get(reason)]
    tool = tool_for({}, timeout=2 if "time" in reason else 30, max_pages=2 if "pages" in reason else 9)
    result = service.call(tool)
    assert reason in next(iter(result.values()))
    assert (result["value"], result["@odata.nextLink"]) == ([1, 2], "?p=3")


@pytest.mark.parametrize(("arguments", "rows"), [({"page": 1}, [1]), ({"top": 2}, [1, 2])])
def test_a_call_that_pages_by_itself_gets_what_it_asked_for(service, tool_for, arguments, rows):
    tool = tool_for({"parameters": [parameter(name, "query", INTEGER) for name in ("page", "$top")]})
    service.script = [page([1], "?p=2"), page([2], "?p=3")]
    result = service.call(tool, **arguments)
    assert result["value"] == rows and "incomplete" in result


def test_a_post_is_not_followed(service, tool_for):
    service.script = [page([1], "?p=2")]
    assert "incomplete" in service.call(tool_for({}, route="post /items")) and len(service.requests) == 1


def test_declared_headers_and_the_etag_reach_the_model(service, load):
    sent = dict.fromkeys(("X-Total", "X-Next-Token", "Set-Cookie", "X-Auth-Token", "X-Api-Key", "X-Pass"), "1")
    get = {"responses": {"200": {"headers": {name: {} for name in sent}}}}
    put = {"parameters": [parameter("If-Match", "header")]}
    (read, write), _ = load({"/a": {"get": get, "put": put}}, key_setting="SHOP_ACCESS", key_header="X-Pass")
    service.script = [json_reply({"id": 1}, **sent, ETag='W/"7"', X_Other="1")]
    result = service.call(read)
    assert result == {"reply_headers": {"X-Total": "1", "X-Next-Token": "1", "ETag": 'W/"7"'}, "id": 1}
    assert list(read.returns["properties"]["reply_headers"]["properties"]) == ["X-Total", "X-Next-Token"]
    assert service.sent(write, If_Match=result["reply_headers"]["ETag"]).headers["If-Match"] == 'W/"7"'
