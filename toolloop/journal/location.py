"""Where the journal lives: the app's Azure Storage account, or a folder."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from obstore.store import AzureStore, LocalStore

from toolloop.entra import STORAGE_SCOPE, Entra
from toolloop.errors import SettingsError
from toolloop.settings import Settings

CONTAINER = "toolloop"
FOLDER_SETTING = "TOOLLOOP_JOURNAL_FOLDER"
_SETTING = "AzureWebJobsStorage"

type Blobs = AzureStore | LocalStore


def open_blobs(settings: Settings, entra: Entra) -> Blobs:
    """Raises OSError where storage is out of reach."""
    if folder := settings.text(FOLDER_SETTING):
        return LocalStore(folder, mkdir=True, automatic_cleanup=True)
    # obstore cannot create a container or read a connection string; Azure's own client does both.
    from azure.core.exceptions import AzureError, ResourceExistsError
    from azure.storage.blob import BlobServiceClient

    access: dict[str, Any]
    client_id = settings.text(f"{_SETTING}__clientId")
    if connection := settings.text(_SETTING):
        try:
            service = BlobServiceClient.from_connection_string(connection, retry_total=0)
        except ValueError:
            raise SettingsError(f"{_SETTING} is not a storage connection string.") from None
        key, signature = getattr(service.credential, "account_key", None), service.url.partition("?")[2]
        if not (key or signature):
            raise SettingsError(f"{_SETTING} has neither an AccountKey nor a SharedAccessSignature.")
        access = {"account_key": key} if key else {"sas_key": signature}
    else:
        service = BlobServiceClient(_service_url(settings), entra.credential(client_id), retry_total=0)

        async def bearer_token() -> dict[str, Any]:
            token = await entra.token(STORAGE_SCOPE, client_id)
            return {"token": token.token, "expires_at": datetime.fromtimestamp(token.expires_on, UTC)}

        access = {"credential_provider": bearer_token}
    try:
        with service, suppress(ResourceExistsError):
            service.create_container(CONTAINER)
    except AzureError as error:
        raise OSError(f"The journal could not be opened: {error}") from error
    endpoint = service.url.partition("?")[0].rstrip("/")
    return AzureStore(
        CONTAINER,
        # Apps that share an account have different hubs.
        prefix=settings.text("TASKHUB_NAME").lower() or None,
        account_name=str(service.account_name),
        endpoint=endpoint,
        client_options={"allow_http": endpoint.startswith("http:")},
        # The default pauses reach 15 seconds, which would keep a held result from storage after an outage.
        retry_config={"max_retries": 4, "backoff": {"max_backoff": timedelta(seconds=1)}},
        **access,
    )


def _service_url(settings: Settings) -> str:
    if url := settings.url(f"{_SETTING}__blobServiceUri"):
        return url
    if account := settings.text(f"{_SETTING}__accountName"):
        return f"https://{account}.blob.core.windows.net"
    raise SettingsError(f"No storage is set. Set {_SETTING}, or {_SETTING}__blobServiceUri for a managed identity.")
