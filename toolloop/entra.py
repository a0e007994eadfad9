"""Microsoft Entra ID access tokens: the managed identity in Azure, the developer's sign-in elsewhere."""

import asyncio
import threading
import time
from functools import cache
from typing import TYPE_CHECKING

from toolloop import redaction
from toolloop.errors import SettingsError
from toolloop.settings import Settings

if TYPE_CHECKING:
    from azure.core.credentials import AccessToken, TokenCredential

STORAGE_SCOPE = "https://storage.azure.com/.default"
_RENEW_SECONDS = 300


def credential(settings: Settings, client_id: str) -> "TokenCredential":
    from azure.identity import DefaultAzureCredential

    return DefaultAzureCredential(
        managed_identity_client_id=client_id or settings.text("AZURE_CLIENT_ID") or None,
        # Outside App Service it would probe the network's metadata address, and wait for it.
        exclude_managed_identity_credential=not (settings.text("IDENTITY_ENDPOINT") or settings.text("MSI_ENDPOINT")),
    )


class Entra:
    def __init__(self, settings: Settings) -> None:
        self.credential = cache(lambda client_id: credential(settings, client_id))
        self._tokens: dict[tuple[str, str], AccessToken] = {}
        self._renewals: dict[tuple[str, str], asyncio.Task[None]] = {}
        # Two threads that import azure-identity at once can each see it half imported.
        self._importing = threading.Lock()

    async def token(self, scope: str, client_id: str = "", *, seconds_left: float = _RENEW_SECONDS) -> "AccessToken":
        """Raises SettingsError when there is no identity, and ConnectionError in an outage."""
        key = (scope, client_id)
        if key not in self._tokens or self._tokens[key].expires_on - time.time() < seconds_left:
            # A scope's callers share one request that outlives their timeouts, so a slow scope holds only one thread.
            if key not in self._renewals or self._renewals[key].done():
                self._renewals[key] = asyncio.create_task(asyncio.to_thread(self._renew, *key))
            await asyncio.shield(self._renewals[key])
        # On each use, so that a token in use is never the one that newer secrets push out.
        redaction.remember(self._tokens[key].token)
        return self._tokens[key]

    def _renew(self, scope: str, client_id: str) -> None:
        with self._importing:
            from azure.core.exceptions import AzureError

            identity = self.credential(client_id)
        try:
            self._tokens[scope, client_id] = identity.get_token(scope)
        except AzureError as error:
            redaction.log_exception(f"No Entra ID token for {scope}.", error)
            # If the identity has given a token before, the settings are right and the fault will pass.
            if self._tokens:
                raise ConnectionError(f"Entra ID gave no token for {scope}") from None
            raise SettingsError(
                f"Entra ID gave no token for {scope}. Give the app a managed identity (AZURE_CLIENT_ID names a "
                "user-assigned one), sign in with `az login` on your own machine, or set a key."
            ) from None
