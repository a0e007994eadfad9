"""Microsoft Entra ID access tokens: the managed identity in Azure, the developer's sign-in elsewhere."""

import asyncio
import threading
import time
from functools import cache
from typing import TYPE_CHECKING

from toolloop import redaction, settings
from toolloop.errors import SettingsError

if TYPE_CHECKING:
    from azure.core.credentials import AccessToken, TokenCredential

STORAGE_SCOPE = "https://storage.azure.com/.default"
_RENEW_SECONDS = 300

_tokens: dict[tuple[str, str], "AccessToken"] = {}
_renewals: dict[tuple[str, str], asyncio.Task[None]] = {}
# Two threads that import azure-identity at once can each see it half imported.
_importing = threading.Lock()


@cache
def credential(client_id: str = "") -> "TokenCredential":
    from azure.identity import DefaultAzureCredential

    return DefaultAzureCredential(
        managed_identity_client_id=client_id or settings.text("AZURE_CLIENT_ID") or None,
        # Outside App Service it would probe the network's metadata address, and wait for it.
        exclude_managed_identity_credential=not (settings.text("IDENTITY_ENDPOINT") or settings.text("MSI_ENDPOINT")),
    )


async def token(scope: str, client_id: str = "", *, seconds_left: float = _RENEW_SECONDS) -> "AccessToken":
    """A token with some time left. Raises SettingsError when there is no identity, ConnectionError in an outage."""
    key = (scope, client_id)
    if key not in _tokens or _tokens[key].expires_on - time.time() < seconds_left:
        # A scope's callers share one request that outlives their timeouts, so a slow scope holds only one thread.
        if key not in _renewals or _renewals[key].done():
            _renewals[key] = asyncio.create_task(_renew(scope, client_id))
        await asyncio.shield(_renewals[key])
    # On each use, so that a token in use is never the one that newer secrets push out.
    redaction.remember(_tokens[key].token)
    return _tokens[key]


async def _renew(scope: str, client_id: str) -> None:
    _tokens[scope, client_id] = await asyncio.to_thread(_request, scope, client_id)


def _request(scope: str, client_id: str) -> "AccessToken":
    with _importing:
        from azure.core.exceptions import AzureError

        identity = credential(client_id)
    try:
        return identity.get_token(scope)
    except AzureError as error:
        redaction.log_exception(f"No Entra ID token for {scope}.", error)
        # An identity that has worked before is having a bad moment.
        if _tokens:
            raise ConnectionError(f"Entra ID gave no token for {scope}") from None
        raise SettingsError(
            f"Entra ID gave no token for {scope}. Give the app a managed identity (AZURE_CLIENT_ID names a "
            "user-assigned one), sign in with `az login` on your own machine, or set a key."
        ) from None
