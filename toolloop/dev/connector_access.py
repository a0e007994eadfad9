"""How the connector's connections get in: with the host key, or with the key and a Microsoft Entra sign-in."""

from dataclasses import dataclass

from toolloop.api.description import KEY_SCHEME
from toolloop.jsontext import Json

_LOGIN = "https://login.microsoftonline.com"
_KEY_PARAMETER = {
    "type": "securestring",
    "uiDefinition": {
        "displayName": "Host key",
        "description": "A host key of the function app. A function key opens only one action.",
        "tooltip": "In the Azure portal: the function app, then Functions, App keys.",
        "constraints": {"tabIndex": 2, "clearText": False, "required": "true"},
    },
}


@dataclass(frozen=True)
class SignIn:
    tenant: str
    # The client IDs of the app's registration, and of the one that the connector signs in as. They can be the same.
    app_id: str
    connector_id: str


def security(sign_in: SignIn | None) -> Json:
    """The API definition's part. A connector has one scheme, so with sign-in a policy sends the key."""
    if sign_in is None:
        return {"securityDefinitions": {"api_key": KEY_SCHEME}, "security": [{"api_key": []}]}
    scheme = {
        "type": "oauth2",
        "flow": "accessCode",
        "authorizationUrl": f"{_LOGIN}/{sign_in.tenant}/oauth2/authorize",
        "tokenUrl": f"{_LOGIN}/{sign_in.tenant}/oauth2/token",
        "scopes": {},
    }
    return {"securityDefinitions": {"oauth2_auth": scheme}, "security": [{"oauth2_auth": []}]}


def properties(sign_in: SignIn | None) -> Json:
    """apiProperties.json. The key is given to each connection, and the client secret to the import."""
    common = {"iconBrandColor": "#1f6f5c", "capabilities": []}
    if sign_in is None:
        return {"properties": common | {"connectionParameters": {"api_key": _KEY_PARAMETER}}}
    send_key = {
        "templateId": "setheader",
        "title": "Send the host key",
        "parameters": {
            "x-ms-apimTemplateParameter.name": KEY_SCHEME["name"],
            "x-ms-apimTemplateParameter.value": "@connectionParameters('host_key')",
            "x-ms-apimTemplateParameter.existsAction": "override",
            "x-ms-apimTemplate-policySection": "Request",
        },
    }
    # paconn adds the client secret only to a parameter named `token`.
    parameters = {"host_key": _KEY_PARAMETER, "token": _token_parameter(sign_in)}
    return {"properties": common | {"connectionParameters": parameters, "policyTemplateInstances": [send_key]}}


def _token_parameter(sign_in: SignIn) -> Json:
    # The resource is the bare ID: Entra refuses api://ID when a registration asks for a token for itself.
    custom = {"loginUri": _LOGIN, "tenantId": sign_in.tenant, "resourceUri": sign_in.app_id}
    return {
        "type": "oauthSetting",
        "oAuthSettings": {
            "identityProvider": "aad",
            "clientId": sign_in.connector_id,
            "scopes": [],
            "redirectMode": "GlobalPerConnector",
            "properties": {"IsFirstParty": "False", "AzureActiveDirectoryResourceId": sign_in.app_id},
            "customParameters": {name: {"value": value} for name, value in custom.items()},
        },
    }
