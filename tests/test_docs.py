"""The examples in the docs run, and the docs name what the code has."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.app import ROOT, clean_environment
from tests.support.model import call, say
from toolloop.api.documents import RunDocument, RunRequest

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/ja/README.md"])
def test_the_first_command_prints_what_the_page_shows(page, tmp_path):
    program, *arguments = shlex.split(blocks(page, "sh")[0].partition("uv run ")[2])
    command = [Path(sys.executable).with_name(program), *arguments]
    done = subprocess.run(command, cwd=tmp_path, env=clean_environment(), capture_output=True, text=True, check=True)
    shown = [line for line in blocks(page, "text")[0].splitlines() if line.strip() != "…"]
    assert set(shown[:-1]) <= set(done.stderr.splitlines()) and shown[-1:] == done.stdout.splitlines()


@pytest.mark.parametrize("page", ["README.md", "docs/ja/README.md"])
def test_the_curl_example_is_answered(page, shared_app):
    [(_, url, _, body)] = [shlex.split(block) for block in blocks(page, "sh") if block.startswith("curl")]
    app = shared_app(OPENAI_MODEL="")
    run = app.post(url.replace("http://127.0.0.1:7071", app.url), content=body).json()
    assert "20 of 200 SKUs are short" in run["answer"]


def test_the_example_tools_work(new_app, model, backend, tmp_path):
    for name, page in (("email", "README.md"), ("orders", "docs/tools.md")):
        (tmp_path / f"{name}.py").write_text(blocks(page, "python")[0])
    backend.answer = lambda request: {"id": request.headers["idempotency-key"]}
    asked = [call("get_lead_time", supplier=name) for name in ("south", "west")]
    model.script(*asked, call("order_stock", sku="a", units=100), call("order_stock", sku="a", units=101), say("Done."))
    app = new_app(TOOLLOOP_TOOLS=tmp_path, ORDERS_URL=backend.url)
    assert app.ask(return_on_approval=True)["approvals"][0]["arguments"] == '{"sku":"a","units":101}'
    found, missing, order = model.requests[-1].results
    assert (found, missing["error"]["code"], len(order["order_id"])) == ({"days": 10}, "unknown_supplier", 32)


def test_every_setting_and_field_is_documented():
    source = "".join(path.read_text() for name in ("toolloop", "activities") for path in (ROOT / name).rglob("*.py"))
    # The local host sets the journal's folder from --data.
    settings = set(re.findall(r'"(TOOLLOOP_[A-Z_]+)"', source)) - {"TOOLLOOP_JOURNAL_FOLDER"}
    assert settings == set(re.findall(r"`(TOOLLOOP_\w+)`", (ROOT / "docs" / "settings.md").read_text()))
    assert all(f"| `{name}` |" in (ROOT / "docs" / "http-api.md").read_text() for name in RunRequest.__struct_fields__)
    assert tuple(json.loads(blocks("docs/http-api.md", "json")[0])) == RunDocument.__struct_fields__


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
