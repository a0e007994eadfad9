"""Where model requests go, as the settings say."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from toolloop import jsontext
from toolloop.errors import SettingsError
from toolloop.jsontext import Json
from toolloop.settings import Settings

# The loop depends on these fields of a request, so an operator's options cannot replace them.
_RESERVED_OPTIONS = ("model", "input", "messages", "instructions", "tools", "stream", "store", "background", "n")
_RESERVED_OPTIONS_OF_STATE = ("previous_response_id", "conversation")


@dataclass(frozen=True)
class Target:
    base_url: str
    model: str
    api_key: str
    azure: bool
    api: str
    options: Json
    timeout: float = 300

    @classmethod
    def from_settings(cls, settings: Settings) -> "Target":
        api = settings.choice("TOOLLOOP_API", ("responses", "chat"))
        how = api, _options(settings), settings.number("TOOLLOOP_MODEL_TIMEOUT_SECONDS")
        if endpoint := settings.url("AZURE_OPENAI_ENDPOINT"):
            if not (name := settings.text("AZURE_OPENAI_DEPLOYMENT")):
                raise SettingsError("AZURE_OPENAI_DEPLOYMENT is not set; set it to the name of the model's deployment.")
            # The portal also shows endpoints that go on with /openai/deployments/…?api-version=….
            parts = urlsplit(endpoint)
            resource = f"{parts.scheme}://{parts.netloc}{(parts.path + '/').partition('/openai/')[0].rstrip('/')}"
            return cls(f"{resource}/openai/v1/", name, settings.text("AZURE_OPENAI_API_KEY"), True, *how)
        if model := settings.text("OPENAI_MODEL"):
            base_url = settings.url("OPENAI_BASE_URL") or "https://api.openai.com/v1"
            return cls(f"{base_url}/", model, settings.text("OPENAI_API_KEY"), False, *how)
        raise SettingsError("No model is set. Set AZURE_OPENAI_ENDPOINT and AZURE_OPENAI_DEPLOYMENT, or OPENAI_MODEL.")

    @property
    def scope(self) -> str:
        """The audience of its Entra ID tokens. A Foundry project has another than the resource that holds it."""
        return f"https://{'ai' if '/api/projects/' in self.base_url else 'cognitiveservices'}.azure.com/.default"


def is_set(settings: Settings) -> bool:
    return any(map(settings.text, ("AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_DEPLOYMENT", "OPENAI_MODEL")))


def _options(settings: Settings) -> Json:
    try:
        options = jsontext.loads(settings.text("TOOLLOOP_MODEL_OPTIONS") or "{}")
    except ValueError as error:
        raise SettingsError(f"TOOLLOOP_MODEL_OPTIONS is not JSON: {error}.") from None
    if not isinstance(options, dict):
        raise SettingsError('TOOLLOOP_MODEL_OPTIONS must be a JSON object, such as {"temperature":0.1}.')
    if reserved := sorted(options.keys() & {*_RESERVED_OPTIONS, *_RESERVED_OPTIONS_OF_STATE}):
        raise SettingsError(f"TOOLLOOP_MODEL_OPTIONS cannot set {', '.join(reserved)}: the loop manages that.")
    return options
