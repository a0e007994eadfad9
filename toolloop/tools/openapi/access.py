"""An API's entry in the setting, and what follows from it: where an operation is served, and where its key goes."""

import base64
import re
from dataclasses import dataclass, field
from typing import Annotated, Any
from urllib.parse import urljoin, urlsplit

from msgspec import Meta, Struct

from toolloop import redaction, web
from toolloop.errors import ToolError
from toolloop.jsontext import Json
from toolloop.tools.base import Policy
from toolloop.tools.openapi.document import Operation, Unsupported
from toolloop.tools.openapi.oauth import Grant

_ORIGIN = r"https?://([\w.-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?"


class OAuth(Struct, frozen=True, forbid_unknown_fields=True):
    client_id_setting: Annotated[str, Meta(min_length=1)]
    client_secret_setting: Annotated[str, Meta(min_length=1)]
    token_url: str = ""
    # None takes the scopes that the file asks for.
    scope: str | None = None
    parameters: dict[str, str] = {}


class Api(Struct, frozen=True, forbid_unknown_fields=True):
    """One entry of the TOOLLOOP_OPENAPI setting."""

    file: str
    operations: Annotated[tuple[str, ...], Meta(min_length=1)]
    base_url: str = ""
    key_setting: str = ""
    key_header: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_.-]*$")] = ""
    scope: str = ""
    prefix: str = ""
    no_approval: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()
    role: str = ""
    approver_role: str = ""
    timeout: Annotated[float, Meta(gt=0)] = Policy.timeout
    fixed: dict[str, Any] = {}
    max_pages: Annotated[int, Meta(ge=1, le=1000)] = 100
    oauth: OAuth | None = None

    def __post_init__(self) -> None:
        if self.key_header and not self.key_setting:
            raise ValueError("`key_header` needs `key_setting`")
        if self.scope and self.oauth:
            raise ValueError("`scope` and `oauth` both want the Authorization header; put the scope within `oauth`")
        if self.has_token and self.key_header.lower() == "authorization":
            field = "scope" if self.scope else "oauth"
            raise ValueError(f"`{field}` and `key_header` both want the Authorization header")

    @property
    def has_token(self) -> bool:
        return bool(self.scope or self.oauth)


@dataclass(frozen=True)
class Key:
    setting: str
    secret: str = field(repr=False)
    location: str
    name: str
    prefix: str = ""

    def value(self) -> str:
        if not (secret := self.secret):
            raise ToolError("not_configured", f"The setting {self.setting}, which holds the API's key, is empty.")
        redaction.remember(secret)
        if self.prefix == "Basic ":
            secret = base64.b64encode(secret.encode()).decode()
            redaction.remember(secret)
        return self.prefix + secret


def base_url(api: Api, operation: Operation) -> str:
    url = api.base_url or min(_servers(operation), key=lambda url: not url.startswith("https:"))
    if not re.fullmatch(rf"{_ORIGIN}(/[^\s?#{{}}]*)?", url, re.IGNORECASE):
        if api.base_url:
            raise Unsupported("`base_url` must be an http or https URL with no user, query or fragment")
        raise Unsupported("the file gives no absolute server URL, so set `base_url`")
    parts = urlsplit(url)
    if (api.key_setting or api.has_token) and parts.scheme == "http" and not web.is_loopback(parts.hostname or ""):
        raise Unsupported(f"a key or token would go to {parts.hostname} over plain http, so set an https `base_url`")
    return url.rstrip("/")


def key(api: Api, secret: str, operation: Operation) -> Key | None:
    if api.key_header:
        return Key(api.key_setting, secret, "header", api.key_header)
    schemes, choices = _security(operation)
    if not api.key_setting:
        if not api.has_token and choices and all(choices):
            raise Unsupported(
                f"it needs a sign-in ({', '.join(choices[0])}), so set `key_setting` or `scope`, or `oauth`"
            )
        return None
    if operation.fields.get("security") == []:
        return None
    # Connector definitions often declare a scheme without asking for it anywhere.
    for choice in [list(choice) for choice in choices if choice] or [[name] for name in schemes]:
        keys = [_key(api.key_setting, secret, operation.document.follow(schemes.get(name, {}))) for name in choice]
        # A token fills the Authorization header.
        keys = [found for found in keys if not (api.has_token and found and found.name.lower() == "authorization")]
        if len(keys) == 1 and keys[0]:
            return keys[0]
    raise Unsupported("the file names no security scheme that takes one key, so set `key_header`")


def grant(api: Api, operation: Operation) -> Grant | None:
    if not (oauth := api.oauth) or operation.fields.get("security") == []:
        return None
    schemes, choices = _security(operation)
    asked = [(name, scopes) for choice in choices for name, scopes in choice.items()] + [(name, []) for name in schemes]
    flows = [(_token_url(operation.document.follow(schemes.get(name, {}))), scopes) for name, scopes in asked]
    declared, scopes = next((flow for flow in flows if flow[0]), ("", []))
    if not (url := oauth.token_url or (declared and urljoin(base_url(api, operation) + "/", declared))):
        raise Unsupported("the file has no client credentials flow, so set `token_url` in `oauth`")
    if not re.fullmatch(rf"{_ORIGIN}(/[^\s#{{}}]*)?", url, re.IGNORECASE):
        raise Unsupported(
            "the token URL must be a whole URL with no user or placeholder, so set `token_url` in `oauth`"
        )
    if (parts := urlsplit(url)).scheme == "http" and not web.is_loopback(parts.hostname or ""):
        raise Unsupported(
            f"the client secret would go to {parts.hostname} over plain http, so set an https `token_url`"
        )
    scope = " ".join(sorted(scopes or ())) if oauth.scope is None else oauth.scope
    form = oauth.parameters | ({"scope": scope} if scope else {})
    service = operation.document.title
    return Grant(service, url, oauth.client_id_setting, oauth.client_secret_setting, tuple(form.items()))


def _security(operation: Operation) -> tuple[Json, list[Json]]:
    """The file's schemes, and the combinations of them that the operation takes."""
    root = operation.document.root
    schemes = root.get("securityDefinitions") or (root.get("components") or {}).get("securitySchemes") or {}
    return schemes, operation.fields.get("security", root.get("security")) or []


def _token_url(scheme: Json) -> str:
    flow = scheme if scheme.get("flow") == "application" else (scheme.get("flows") or {}).get("clientCredentials")
    return str((flow or {}).get("tokenUrl") or "")


def _key(setting: str, secret: str, scheme: Json) -> Key | None:
    match str(scheme.get("scheme") if scheme.get("type") == "http" else scheme.get("type")).lower(), scheme.get("in"):
        case "apikey", "header" | "query" as location:
            return Key(setting, secret, location, str(scheme["name"]))
        case "apikey", "cookie":
            return Key(setting, secret, "header", "Cookie", f"{scheme['name']}=")
        case "basic", _:
            return Key(setting, secret, "header", "Authorization", "Basic ")
        case "bearer" | "oauth2" | "openidconnect", _:
            return Key(setting, secret, "header", "Authorization", "Bearer ")
    return None


def _servers(operation: Operation) -> list[str]:
    root = operation.document.root
    if "host" in root:
        schemes = operation.fields.get("schemes") or root.get("schemes") or ["https"]
        return [f"{scheme}://{root['host']}{root.get('basePath') or ''}" for scheme in schemes]
    # Only the first server is used. The others are as likely to be a different environment as another way in.
    server = (operation.fields.get("servers") or root.get("servers") or [{}])[0]
    url = server.get("url", "")
    for name, variable in (server.get("variables") or {}).items():
        url = url.replace(f"{{{name}}}", str(variable["default"]))
    return [url]
