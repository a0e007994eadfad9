"""The compiled Bicep template, the azd files and what publishing uploads. Nothing here reaches Azure."""

import json
import operator
import re
import subprocess
from types import SimpleNamespace
from unittest import mock

import pathspec
import pytest
import yaml

from tests.conftest import program_on_path
from tests.support.app import ROOT


@pytest.fixture(scope="module")
def template():
    command = [program_on_path("bicep"), "build", str(ROOT / "infra" / "main.bicep"), "--no-restore", "--stdout"]
    built = subprocess.run(command, capture_output=True, text=True, timeout=120)
    # A misspelt property is only a warning.
    assert (built.returncode, re.findall(r".*: (?:Warning|Error) .*", built.stderr)) == (0, []), built.stderr
    return json.loads(built.stdout)


def resource(template, kind, name=""):
    [found] = [each for each in template["resources"] if each["type"] == kind and name in each["name"]]
    return found


def evaluate(value, template, given, **functions):
    """The value of an ARM expression. With its keywords renamed, that is a Python expression."""
    if isinstance(value, dict):
        return {name: evaluate(member, template, given, **functions) for name, member in value.items()}
    if isinstance(value, list):
        return [evaluate(item, template, given, **functions) for item in value]
    if not (isinstance(value, str) and value.startswith("[")):
        return value

    def parameter(name):
        if name in given:
            return given[name]
        return evaluate(template["parameters"][name]["defaultValue"], template, given, **functions)

    known = {
        "parameters": parameter,
        "variables": lambda name: evaluate(template["variables"][name], template, given, **functions),
        "union": lambda *objects: {name: member for each in objects for name, member in each.items()},
        "createObject": lambda *flat: dict(zip(flat[::2], flat[1::2], strict=True)),
        "createArray": lambda *items: items,
        "if_": lambda condition, yes, no: yes if condition else no,
        "or_": operator.or_,
        "not_": operator.not_,
        "empty": operator.not_,
        "less": operator.lt,
        "contains": operator.contains,
        "false": bool,
        "string": str,
        "toLower": str.lower,
        "format": str.format,
        "tryGet": lambda holder, name: (holder or {}).get(name),
        "coalesce": lambda first, second: second if first is None else first,
        "reference": lambda *_: mock.MagicMock(),
    }
    for name in ("resourceId", "extensionResourceId", "resourceGroup", "subscription", "uniqueString"):
        known[name] = mock.MagicMock()
    return eval(re.sub(r"\b(if|or|not)\(", r"\1_(", value[1:-1]), known | functions)


def provision(template, settings=None, authentication=False, **given):
    """Each state that the app passes through: its settings, and whether App Service authentication is on."""
    given = {"name": "app", "openAiDeployment": "model", **given}
    steps = [
        resource(template, "Microsoft.Resources/deployments", "-settings"),
        resource(template, "Microsoft.Web/sites/config", "authsettingsV2"),
        resource(template, "Microsoft.Resources/deployments", "-sign-in-setting"),
    ]
    assert "-settings'" in str(steps[1]["dependsOn"]) and "authsettingsV2" in str(steps[2]["dependsOn"])
    states = [(settings or {}, authentication)]

    def listed(*_):
        return SimpleNamespace(properties=states[-1][0])

    def referenced(*_):
        return {"platform": {"enabled": states[-1][1]}}

    for step in steps:
        if not evaluate(step.get("condition", True), template, given):
            continue
        if module := step["properties"].get("template"):
            passed = evaluate(step["properties"]["parameters"], template, given, list=listed)
            values = {name: parameter["value"] for name, parameter in passed.items()}
            written = resource(module, "Microsoft.Web/sites/config", "appsettings")["properties"]
            states.append((evaluate(written, module, values, reference=referenced), states[-1][1]))
        else:
            states.append((states[-1][0], step["properties"]["platform"]["enabled"]))
    return states[1:]


def app_settings(template, settings=None, **given):
    return provision(template, settings, **given)[-1][0]


def test_the_app_is_python_3_13_on_flex_with_http_concurrency_raised(template):
    app = resource(template, "Microsoft.Web/sites")["properties"]
    assert resource(template, "Microsoft.Web/serverfarms")["sku"] == {"name": "FC1", "tier": "FlexConsumption"}
    assert app["httpsOnly"] is True
    assert app["functionAppConfig"]["runtime"] == {"name": "python", "version": "3.13"}
    http = app["functionAppConfig"]["scaleAndConcurrency"]["triggers"]["http"]
    assert http["perInstanceConcurrency"] == "[parameters('httpConcurrency')]"
    assert template["parameters"]["httpConcurrency"]["defaultValue"] > 1


def test_no_service_is_reached_by_key(template):
    storage = resource(template, "Microsoft.Storage/storageAccounts")["properties"]
    assert (storage["allowSharedKeyAccess"], storage["allowBlobPublicAccess"]) == (False, False)
    assert resource(template, "Microsoft.Insights/components")["properties"]["DisableLocalAuth"] is True
    assert "listKeys" not in json.dumps(template)
    # A plain connection string would take precedence over the identity's settings.
    assert "AzureWebJobsStorage" not in app_settings(template)


def test_the_identity_has_five_roles_each_on_one_resource(template):
    module = resource(template, "Microsoft.Resources/deployments", "-openai-access")
    resources = template["resources"] + module["properties"]["template"]["resources"]
    scopes = [each["scope"] for each in resources if each["type"] == "Microsoft.Authorization/roleAssignments"]
    assert [re.search(r"Microsoft\.\w+/\w+", scope)[0] for scope in scopes] == [
        "Microsoft.Storage/storageAccounts",
        "Microsoft.Insights/components",
        "Microsoft.CognitiveServices/accounts",
    ]
    assert set(re.findall(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", json.dumps(template))) == {
        "b7e6dc6d-f1e8-4753-8033-0f276bb0955b",  # Storage Blob Data Owner
        "974c5e8b-45b9-4653-ba55-5f855dd0fb88",  # Storage Queue Data Contributor
        "0a9a7e1f-b9d0-4cc4-a60d-0319b160aaa3",  # Storage Table Data Contributor
        "3913510d-42f4-4e42-8a64-420c390055eb",  # Monitoring Metrics Publisher
        "5e0bd9bd-7b93-4f28-af87-19fc36ad61bd",  # Cognitive Services OpenAI User
    }
    assert "parameters('openAiResourceGroup')" in module["resourceGroup"]


def test_the_settings_cover_the_app_and_host_json_and_leave_sample_data_off(template):
    settings = app_settings(template)
    needed = ["AZURE_CLIENT_ID", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_DEPLOYMENT"]
    needed += [f"AzureWebJobsStorage__{service}ServiceUri" for service in ("blob", "queue", "table")]
    needed += ["AzureWebJobsStorage__credential", "AzureWebJobsStorage__clientId"]
    needed += re.findall(r"%(\w+)%", (ROOT / "host.json").read_text())
    assert [name for name in needed if name not in settings] == []
    assert "sample" not in settings.values()
    further = template["parameters"]["appSettings"]
    assert (further["type"], further["defaultValue"]) == ("secureObject", {})


def test_the_telemetry_settings_are_the_ones_the_worker_reads(template):
    from azure_functions_runtime.utils import constants

    settings = app_settings(template)
    assert settings[constants.PYTHON_APPLICATIONINSIGHTS_ENABLE_TELEMETRY] == "true"
    assert settings[constants.PYTHON_APPLICATIONINSIGHTS_LOGGER_NAME] == "toolloop"
    assert constants.APPLICATIONINSIGHTS_CONNECTION_STRING in settings
    assert resource(template, "Microsoft.Insights/components")["properties"]["SamplingPercentage"] == 100


def test_sign_in_is_optional_and_lets_polling_through(template):
    sign_in = resource(template, "Microsoft.Web/sites/config", "authsettingsV2")
    assert sign_in["condition"] == "[not(empty(parameters('signInClientId')))]"
    assert template["parameters"]["signInClientId"]["defaultValue"] == ""
    assert sign_in["properties"]["platform"]["enabled"] is True
    assert sign_in["properties"]["globalValidation"]["unauthenticatedClientAction"] == "AllowAnonymous"


@pytest.mark.parametrize(
    ("before", "authentication", "given", "states"),
    [
        ({}, False, {}, [("false", False)]),
        ({}, False, {"signInClientId": "id"}, [("pending", False), ("pending", True), ("true", True)]),
        ({"TOOLLOOP_SIGN_IN": "true"}, True, {"signInClientId": "id"}, [("true", True)] * 3),
        # The parameter is forgotten, also for an app from before the setting.
        ({"TOOLLOOP_SIGN_IN": "true"}, True, {}, [("true", True)]),
        ({}, True, {}, [("true", True)]),
        # Only one of the two is taken away, or given.
        ({"TOOLLOOP_SIGN_IN": "true"}, False, {}, [("pending", False)]),
        ({}, True, {"appSettings": {"TOOLLOOP_SIGN_IN": "false"}}, [("true", True)]),
        ({}, False, {"appSettings": {"TOOLLOOP_SIGN_IN": "true"}}, [("pending", False)]),
    ],
)
def test_identity_headers_are_believed_only_behind_the_platform(template, before, authentication, given, states):
    passed = provision(template, before, authentication, **given)
    assert [(settings["TOOLLOOP_SIGN_IN"], verified) for settings, verified in passed] == states


@pytest.mark.parametrize("client_id", ["", "id"])
def test_provisioning_again_keeps_what_was_set_in_the_portal(template, client_id):
    kept = {"ERP_API_KEY": "key", "TASKHUB_NAME": "mine", "AzureWebJobsStorage__blobServiceUri": "https://mine/"}
    before = kept | {"DEMAND_SOURCE": "old", "AZURE_OPENAI_DEPLOYMENT": "old"}
    after = app_settings(template, before, appSettings={"DEMAND_SOURCE": "new"}, signInClientId=client_id)
    assert after.items() >= (kept | {"DEMAND_SOURCE": "new", "AZURE_OPENAI_DEPLOYMENT": "model"}).items()
    assert "siteConfig" not in resource(template, "Microsoft.Web/sites")["properties"]
    module = resource(template, "Microsoft.Resources/deployments", "-settings")["properties"]["template"]
    assert {module["parameters"][name]["type"] for name in ("current", "overrides")} == {"secureObject"}


@pytest.mark.parametrize(
    ("given", "http", "durable"),
    [
        ({}, 0, 1),
        ({"alwaysReadyInstances": 0}, 0, 0),
        ({"alwaysReadyInstances": 3}, 3, 3),
        ({"alwaysReadyHttp": 2, "alwaysReadyDurable": 0}, 2, 0),
    ],
)
def test_always_ready_instances(template, given, http, durable):
    groups = evaluate("[variables('alwaysReady')]", template, given)
    assert {group["name"]: group["instanceCount"] for group in groups} == {"http": http, "durable": durable}


def test_work_of_a_lost_instance_comes_back_after_a_minute():
    provider = json.loads((ROOT / "host.json").read_text())["extensions"]["durableTask"]["storageProvider"]
    assert provider["controlQueueVisibilityTimeout"] == provider["workItemQueueVisibilityTimeout"] == "00:01:00"


def test_azd_finds_the_app_and_supplies_every_required_parameter(template):
    services = yaml.safe_load((ROOT / "azure.yaml").read_text())["services"]
    assert list(services) == [resource(template, "Microsoft.Web/sites")["tags"]["azd-service-name"]]
    supplied = json.loads((ROOT / "infra" / "main.parameters.json").read_text())["parameters"].keys()
    required = {name for name, parameter in template["parameters"].items() if "defaultValue" not in parameter}
    assert required <= supplied <= template["parameters"].keys()


def left_out(paths):
    return set(pathspec.GitIgnoreSpec.from_lines((ROOT / ".funcignore").read_text().splitlines()).match_files(paths))


def test_publishing_leaves_out_secrets_local_data_and_development_files():
    paths = {".env", ".env.production", "data/.env", "local.settings.json", ".azure/dev/config.json", ".git/config"}
    paths |= {".toolloop/journal/a", ".tools/bicep/a", ".venv/bin/python", ".mypy_cache/a", "toolloop/__pycache__/a"}
    paths |= {f"{folder}/a" for folder in ("toolloop/dev", "tests", "bench", "docs", "infra", "connector")}
    assert left_out(paths) == paths


def test_publishing_keeps_the_app_its_local_build_and_the_users_own_files():
    paths = {"function_app.py", "host.json", "requirements.txt", "data/stock.xlsx", "erp.openapi.yaml", "data/docs/a"}
    paths |= {".python_packages/lib/site-packages/bin/monty"}
    for package in ("activities", "orchestrators", "toolloop"):
        files = (path for path in (ROOT / package).rglob("*.*") if "__pycache__" not in path.parts)
        paths |= {path.relative_to(ROOT).as_posix() for path in files}
    assert all(path.startswith(("toolloop/dev/", "toolloop/testing.py")) for path in left_out(paths))
