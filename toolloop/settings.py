"""The app's settings, read from the environment on first use. docs/settings.md describes them."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, cast, get_args
from urllib.parse import urlsplit

from toolloop import jsontext
from toolloop.errors import SettingsError
from toolloop.jsontext import Json

Api = Literal["responses", "chat"]
Programs = Literal["auto", "hosted", "local", "off"]
ToolSearch = Literal["auto", "local", "off"]

DEFAULT_INSTRUCTIONS = "You answer questions with the tools you are given. Answer in the user's language."
DEFAULT_CALLBACK_HOSTS = "*.logic.azure.com,*.api.powerplatform.com"
# The loop depends on these, so an operator's options cannot replace them.
_RESERVED_OPTIONS = {"model", "input", "messages", "instructions", "tools", "stream", "store", "background", "n"}
_RESERVED_OPTIONS |= {"previous_response_id", "conversation"}


@dataclass(frozen=True)
class Deployment:
    base_url: str
    model: str
    api_key: str
    azure: bool

    @property
    def scope(self) -> str:
        """The audience of its Entra ID tokens. A Foundry project has another than the resource that holds it."""
        host = "ai" if "/api/projects/" in self.base_url else "cognitiveservices"
        return f"https://{host}.azure.com/.default"


@dataclass(frozen=True)
class Settings:
    api: Api
    programs: Programs
    tool_search: ToolSearch
    instructions: str
    model_options: Json
    max_rounds: int
    max_program_resumes: int
    max_tool_calls: int
    max_tokens: int
    context_tokens: int
    model_timeout: float
    retry_seconds: float
    approval_seconds: float
    retention_days: float
    callback_hosts: list[str]


def text(name: str) -> str:
    return os.environ.get(name, "").strip()


def path(value: str) -> Path:
    """A path from a setting. A relative one starts at the app's folder, wherever the worker was started."""
    return Path(text("AzureWebJobsScriptRoot") or ".", value)


def choice(name: str, choices: tuple[str, ...]) -> str:
    """One of `choices`; the first where the setting is empty."""
    value = text(name).lower() or choices[0]
    if value not in choices:
        raise SettingsError(f"{name} is {value!r}; set it to one of: {', '.join(choices)}.")
    return value


def url(name: str) -> str:
    value = text(name)
    if value and not value.lower().startswith(("https://", "http://")):
        raise SettingsError(f"{name} must be a URL that starts with https://.")
    return value.rstrip("/")


@cache
def settings() -> Settings:
    return Settings(
        api=cast(Api, choice("TOOLLOOP_API", get_args(Api))),
        programs=cast(Programs, choice("TOOLLOOP_PROGRAMS", get_args(Programs))),
        tool_search=cast(ToolSearch, choice("TOOLLOOP_TOOL_SEARCH", get_args(ToolSearch))),
        instructions=text("TOOLLOOP_INSTRUCTIONS") or DEFAULT_INSTRUCTIONS,
        model_options=_model_options(),
        max_rounds=int(_positive("TOOLLOOP_MAX_ROUNDS", 50)),
        max_program_resumes=int(_positive("TOOLLOOP_MAX_PROGRAM_RESUMES", 1000)),
        max_tool_calls=int(_positive("TOOLLOOP_MAX_TOOL_CALLS", 20_000)),
        max_tokens=int(_positive("TOOLLOOP_MAX_TOKENS", 10_000_000)),
        context_tokens=int(_positive("TOOLLOOP_CONTEXT_TOKENS", 100_000)),
        model_timeout=_positive("TOOLLOOP_MODEL_TIMEOUT_SECONDS", 300),
        retry_seconds=_positive("TOOLLOOP_RETRY_SECONDS", 1800),
        approval_seconds=_positive("TOOLLOOP_APPROVAL_HOURS", 72) * 3600,
        retention_days=_positive("TOOLLOOP_RETENTION_DAYS", float("inf")),
        callback_hosts=(text("TOOLLOOP_CALLBACK_HOSTS") or DEFAULT_CALLBACK_HOSTS).lower().replace(",", " ").split(),
    )


def model_is_set() -> bool:
    return bool(text("AZURE_OPENAI_ENDPOINT") or text("AZURE_OPENAI_DEPLOYMENT") or text("OPENAI_MODEL"))


@cache
def deployment() -> Deployment:
    if endpoint := url("AZURE_OPENAI_ENDPOINT"):
        if not (name := text("AZURE_OPENAI_DEPLOYMENT")):
            raise SettingsError("AZURE_OPENAI_DEPLOYMENT is not set; set it to the name of the model's deployment.")
        # The portal also shows endpoints that go on with /openai/deployments/…?api-version=….
        parts = urlsplit(endpoint)
        resource = f"{parts.scheme}://{parts.netloc}{(parts.path + '/').partition('/openai/')[0].rstrip('/')}"
        return Deployment(f"{resource}/openai/v1/", name, text("AZURE_OPENAI_API_KEY"), azure=True)
    if model := text("OPENAI_MODEL"):
        base_url = url("OPENAI_BASE_URL") or "https://api.openai.com/v1"
        return Deployment(f"{base_url}/", model, text("OPENAI_API_KEY"), azure=False)
    raise SettingsError("No model is set. Set AZURE_OPENAI_ENDPOINT and AZURE_OPENAI_DEPLOYMENT, or OPENAI_MODEL.")


def _positive(name: str, default: float) -> float:
    if not (value := text(name)):
        return default
    if not value.replace(".", "", 1).isdecimal() or float(value) <= 0:
        raise SettingsError(f"{name} is {value!r}; set it to a number above zero.")
    return float(value)


def _model_options() -> Json:
    try:
        options = jsontext.loads(text("TOOLLOOP_MODEL_OPTIONS") or "{}")
    except ValueError as error:
        raise SettingsError(f"TOOLLOOP_MODEL_OPTIONS is not JSON: {error}.") from None
    if not isinstance(options, dict):
        raise SettingsError('TOOLLOOP_MODEL_OPTIONS must be a JSON object, such as {"temperature":0.1}.')
    if reserved := sorted(options.keys() & _RESERVED_OPTIONS):
        raise SettingsError(f"TOOLLOOP_MODEL_OPTIONS cannot set {', '.join(reserved)}: the loop manages that.")
    return options
