"""What users get: the files that are published to Azure, and the package."""

import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pathspec
import pytest

from tests.conftest import is_listening, running_azurite, uv_command
from tests.support.app import ROOT, clean_environment
from tests.support.model import call, run_program, say
from tests.test_docs import blocks

AZURITE_PORT = 10000
# One worker, so that the packages are installed once.
pytestmark = pytest.mark.xdist_group("shipping")


def uv(*arguments, cwd=ROOT):
    subprocess.run([uv_command(), "--quiet", *arguments], check=True, cwd=cwd)


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """The working tree as a git repository of its own."""
    folder = tmp_path_factory.mktemp("checkout")
    listed = subprocess.check_output(
        ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=ROOT, text=True
    )
    for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    for command in ("init -q", "add -A", "-c user.name=test -c user.email=test@example.com commit -qm test"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def published(checkout, tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    for private in (".env", ".toolloop/engine.db", "local.settings.json"):
        (checkout / private).parent.mkdir(exist_ok=True)
        (checkout / private).touch()
    ignored = pathspec.GitIgnoreSpec.from_lines((ROOT / ".funcignore").read_text().splitlines())
    for name in ignored.match_tree_files(checkout, negate=True):
        (folder / "app" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(checkout / name, folder / "app" / name)
    packages = folder / "app" / ".python_packages" / "lib" / "site-packages"
    uv(
        "pip",
        "install",
        "--python",
        sys.executable,
        "--link-mode=copy",
        "--target",
        packages,
        "-r",
        folder / "app" / "requirements.txt",
    )
    # As when the package was zipped on Windows.
    (packages / "bin" / "monty").chmod(0o644)
    uv(
        "pip",
        "install",
        "--python",
        sys.executable,
        "--target",
        folder / "worker",
        "--no-deps",
        "azure-functions-runtime==1.3.0",
        "azurefunctions-extensions-base",
    )
    shutil.copytree(ROOT / "toolloop" / "dev", folder / "host" / "dev")
    return folder


@contextmanager
def deployed(published, data, app=None, **settings):
    """The published files with their own packages and no others, started from the example settings."""
    example = json.loads((ROOT / "local.settings.example.json").read_text())["Values"]
    app = app or published / "app"
    path = f"{app}/.python_packages/lib/site-packages{os.pathsep}{published}/worker"
    environment = clean_environment(**example | settings, PYTHONPATH=path, PATH="")
    command = [sys.executable, "-S", "-P", ROOT / "tests" / "support" / "worker.py", published / "host", data]
    with subprocess.Popen(command, cwd=app, env=environment, stdout=subprocess.PIPE, text=True) as worker:
        try:
            functions, url = json.loads(worker.stdout.readline()), worker.stdout.readline().strip()
            with httpx.Client(base_url=f"{url}/api", timeout=120, trust_env=False) as http:
                yield functions, http
        finally:
            worker.kill()


def test_the_published_files_index_in_azures_worker_and_answer(published, tmp_path, model):
    # Where the example's UseDevelopmentStorage=true points.
    if is_listening(AZURITE_PORT):
        pytest.skip(f"port {AZURITE_PORT} is in use")
    assert not {path.name for path in (published / "app").iterdir()} & {
        "tests",
        "bench",
        ".env",
        ".toolloop",
        ".git",
        "local.settings.json",
    }
    model.script(run_program("await get_inventory(sku='sku_123')"), lambda seen: say(str(seen.results[0]["result"])))
    azure = {"AZURE_OPENAI_ENDPOINT": model.url, "AZURE_OPENAI_DEPLOYMENT": "mine", "AZURE_OPENAI_API_KEY": "key"}
    with running_azurite(AZURITE_PORT), deployed(published, tmp_path, **azure) as (functions, http):
        run = http.post("/runs", json={"message": "Stock?", "programs": "local", "wait": 90}).json()
        assert run["answer"] == "{'sku': 'sku_123', 'available_units': 42}"
        assert http.get("/console").is_success and http.get("/openapi.json").is_success
    assert {functions[name] for name in ("searchWeb", "get_inventory", "get_demand", "call_model")} == {
        "activityTrigger"
    }
    assert functions["tool_loop"] == "orchestrationTrigger"


def test_a_deployed_app_fills_no_gaps(published, tmp_path):
    with deployed(published, tmp_path, INVENTORY_SOURCE="", DEMAND_SOURCE="") as (_, http):
        refusal = http.post("/runs", json={"message": "Stock?"})
        assert refusal.status_code == 424 and "AZURE_OPENAI_ENDPOINT" in refusal.json()["error"]["message"]
        assert http.get("/tools").json()["tools"] == []


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, checkout, tmp_path_factory):
    """Runs a program of a clean environment that has toolloop and pytest."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "wheel":
        uv("build", "--wheel", "--out-dir", folder, checkout)
    uv("venv", "--python", sys.executable, folder / "venv")
    source = next(folder.glob("*.whl"), f"git+{checkout.as_uri()}")
    uv("pip", "install", "--python", folder / "venv", source, "pytest")

    def run(program, *arguments, cwd, **settings):
        command = [folder / "venv" / "bin" / program, *arguments]
        return subprocess.check_output(command, cwd=cwd, env=clean_environment(**settings), text=True)

    return run


def test_the_installed_package_runs_the_main_job_and_claims_one_name(installed, tmp_path):
    (tmp_path / "activities").mkdir()
    (tmp_path / "activities" / "__init__.py").write_text("raise RuntimeError('Some other package.')")
    assert "11 spare" in installed("toolloop", "ask", "Compare inventory with demand for sku_123.", cwd=tmp_path)
    files = installed("python", "-c", "import importlib.metadata as m; print(*m.files('toolloop'))", cwd=tmp_path)
    assert {re.split("[/-]", file)[0] for file in files.split()} == {"toolloop", ".."}


def test_an_app_of_ones_own_answers_passes_its_test_and_publishes(installed, published, tmp_path, model, azurite):
    app = tmp_path / "mine"
    installed("toolloop", "init", app, cwd=tmp_path)
    (app / "activities" / "lead_time.py").write_text(blocks("README.md", "python")[0])
    model.script(
        otherwise=lambda seen: say(str(seen.results)) if seen.results else call("get_lead_time", supplier="south")
    )
    settings = {"OPENAI_BASE_URL": model.url, "OPENAI_MODEL": "fake"}
    assert installed("toolloop", "ask", "How long?", cwd=app, **settings) == "[{'days': 10}]\n"
    assert "2 passed" in installed("pytest", cwd=app)

    ignored = pathspec.GitIgnoreSpec.from_lines((app / ".funcignore").read_text().splitlines())
    for name in list(ignored.match_tree_files(app)):
        (app / name).unlink()
    packages = app / ".python_packages" / "lib" / "site-packages"
    uv("pip", "install", "--python", sys.executable, "--target", packages, "-r", "requirements.txt", cwd=app)
    settings |= {"AzureWebJobsStorage": azurite, "AZURE_OPENAI_ENDPOINT": "", "AZURE_OPENAI_DEPLOYMENT": ""}
    with deployed(published, tmp_path / "data", app, **settings) as (functions, http):
        assert http.post("/runs", json={"message": "How long?", "wait": 90}).json()["answer"] == "[{'days': 10}]"
    assert functions["get_lead_time"] == "activityTrigger"


def test_what_the_app_imports_is_pinned():
    pinned = {line.partition("==")[0].lower() for line in (ROOT / "requirements.txt").read_text().splitlines()}
    files = [file for folder in ("toolloop", "activities", "orchestrators") for file in (ROOT / folder).rglob("*.py")]
    imported = {
        name
        for file in files
        for name in re.findall(r"^ *(?:from|import) (\w+)\S*(?: import|$| as|  #)", file.read_text(), re.M)
    }
    providers = importlib.metadata.packages_distributions()
    for name in imported - sys.stdlib_module_names - {"toolloop", "activities"}:
        assert pinned & {provider.lower().replace("_", "-") for provider in providers[name]}, name
