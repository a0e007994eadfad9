"""Uploads from attachments, and downloads into the run's files."""

import json
from email import message_from_bytes, policy

import pytest
from aiohttp import web as server

from tests.support import openapi as support
from tests.support.openapi import OBJECT, TEXT, components, gives, ref, takes
from toolloop import limits
from toolloop.settings import Settings
from toolloop.tools import openapi
from toolloop.tools.base import FileData

running_service, service, load, tool_for, identity = support.FIXTURES

BYTES = {"type": "string", "format": "binary"}
PDF = FileData("注文.pdf", b"%PDF\xff\x00\r\n", "application/pdf")


async def attachment(name):
    return {PDF.name: PDF}[name]


def parts(sent):
    head = f"Content-Type: {sent.headers['Content-Type']}\r\n\r\n".encode()
    return [
        (part.get_param("name", header="content-disposition"), part.get_filename(), part.get_payload(decode=True))
        for part in message_from_bytes(head + sent.data, policy=policy.HTTP).iter_parts()
    ]


@pytest.mark.parametrize(
    ("declared", "sent_as"),
    [("application/octet-stream",) * 2, ("application/pdf",) * 2, ("*/*", "application/pdf")],
)
def test_a_binary_body_is_an_attachment(service, tool_for, declared, sent_as):
    service.asked_by(attachment=attachment)
    sent = service.sent(tool_for(takes(BYTES, declared), route="put /a"), body=PDF.name)
    assert (sent.data, sent.headers["Content-Type"]) == (PDF.data, sent_as)


def test_a_missing_or_unfit_attachment_sends_nothing(service, tool_for):
    tool = tool_for(takes(BYTES, "image/*"), route="put /a")
    assert service.failure(tool, body=PDF.name).code == "not_found"
    service.asked_by(attachment=attachment)
    assert "takes image/*" in service.failure(tool, body=PDF.name).message and service.requests == []


@pytest.mark.parametrize("file", [BYTES, ref("File"), {"contentMediaType": "application/pdf"}])
def test_a_multipart_form_has_fields_and_files(service, tool_for, file):
    form = {"properties": {"files": {"type": "array", "items": file}, "one": file, "note": TEXT, "meta": OBJECT}}
    tool = tool_for(takes(form, "multipart/form-data"), components(File=BYTES), route="post /a")
    service.asked_by(attachment=attachment)
    sent = service.sent(tool, body={"files": [PDF.name], "one": PDF.name, "note": "急", "meta": {"a": 1}})
    fields = [("note", None, "急".encode()), ("meta", None, b'{"a":1}')]
    assert parts(sent) == [*fields, ("files", PDF.name, PDF.data), ("one", PDF.name, PDF.data)]


def test_a_swagger_file_parameter_is_multipart(service, tool_for):
    tool = tool_for({"parameters": [{"name": "f", "in": "formData", "type": "file"}]}, route="post /a", version=2)
    service.asked_by(attachment=attachment)
    assert parts(service.sent(tool, body={"f": PDF.name})) == [("f", PDF.name, PDF.data)]


@pytest.mark.parametrize(
    "operation", [gives(BYTES, "application/pdf"), {"responses": {"200": {"schema": {"type": "file"}}}}, {}]
)
def test_a_download_becomes_a_file(service, tool_for, operation):
    data = PDF.data * limits.MB + b"."
    disposition = "attachment; filename=\"a.pdf\"; filename*=UTF-8''..%2F%E6%B3%A8%E6%96%87.pdf"
    service.script = [
        server.Response(body=data, content_type=PDF.content_type, headers={"Content-Disposition": disposition})
    ]
    assert service.call(tool_for(operation)) == {
        "file": {"name": PDF.name, "content_type": PDF.content_type, "size": len(data)}
    }
    assert service.tool_call.files == [PDF._replace(data=data)]


def test_a_download_without_a_name_gets_one(service, tool_for):
    service.answer(PDF.data, PDF.content_type)
    assert service.call(tool_for(gives(BYTES, "application/pdf")))["file"]["name"] == "download-call-1.pdf"


def test_a_sign_in_page_or_too_much_is_no_file(service, tool_for):
    read, write = (tool_for(gives(BYTES, "application/pdf"), route=f"{method} /a") for method in ("get", "post"))
    service.answer(b"<html>Sign in", "text/html")
    assert "web page" in service.failure(read).message
    service.answer(b"\xff" * (limits.FILE_BYTES + 1), "application/pdf")
    assert (service.failure(read).code, service.call(write)["outcome"]) == ("too_large", "succeeded")
    assert service.tool_call.files == []


def test_an_operation_with_files_takes_no_name_from_another(load, monkeypatch):
    download = {"operationId": "a-b", **gives(BYTES, "application/pdf")}
    load({"/file": {"get": download}, "/data": {"get": {"operationId": "a.b"}}})
    monkeypatch.setenv("TOOLLOOP_OPENAPI", json.dumps([{"file": "shop.json", "operations": ["*"]}] * 2))
    tools, _ = openapi.load(Settings())
    assert [tool.name for tool in tools if tool.description == "GET /data"] == ["a_b", "a_b_2"]
    assert len({tool.name for tool in tools}) == 4
