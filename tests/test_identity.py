"""The app's own identity, with which a deployment reaches storage and the model without keys."""

import subprocess
import time

import jwt

from tests.conftest import program_on_path, running_azurite
from tests.support.model import call, say
from tests.support.server import free_port
from toolloop import entra
from toolloop.settings import Settings


def test_the_journal_is_reached_with_a_managed_identity(new_app, model, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=azurite -addext subjectAltName=IP:127.0.0.1"
    options = ["-addext", "basicConstraints=CA:FALSE", "-out", certificate, "-keyout", key]
    subprocess.run([program_on_path("openssl"), *request.split(), *options], check=True, capture_output=True)
    # Azurite checks a token's claims, and not its signature.
    now = int(time.time())
    claims = {"aud": "https://storage.azure.com", "iss": "https://sts.windows.net/tenant/"}
    token = jwt.encode(claims | {"iat": now, "nbf": now - 60, "exp": now + 3600}, "x" * 32)
    model.script(call("lookup", item="a"), say("Done."))
    with running_azurite(free_port(), "--oauth", "basic", "--cert", certificate, "--key", key) as address:
        trust = dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), certificate)
        app = new_app(
            "--azure-storage", AzureWebJobsStorage__blobServiceUri=f"https://{address}", TEST_TOKEN=token, **trust
        )
        run = app.ask(conversation_id="c")
        app.restart()
        assert app.get(f"/runs/{run['run_id']}").json()["answer"] == "Done."
        assert app.delete("/conversations/c").json()["deleted"] and token not in app.log


def test_without_a_key_or_a_sign_in_the_run_fails_at_once_and_says_what_to_do(new_app, model):
    app = new_app(AZURE_OPENAI_ENDPOINT=model.url, AZURE_OPENAI_DEPLOYMENT="mine", TEST_SIGNED_OUT=1)
    assert "az login" in app.ask(expect=422)["error"]["message"] and not model.requests


def test_a_managed_identity_is_looked_for_only_where_the_platform_offers_one(monkeypatch):
    def kinds():
        return {type(link).__name__ for link in entra.credential(Settings(), "").credentials}

    for name in ("IDENTITY_ENDPOINT", "MSI_ENDPOINT", "AZURE_TOKEN_CREDENTIALS"):
        monkeypatch.delenv(name, raising=False)
    assert "ManagedIdentityCredential" not in kinds()
    monkeypatch.setenv("IDENTITY_ENDPOINT", "http://127.0.0.1/token")
    monkeypatch.setenv("IDENTITY_HEADER", "header")
    assert "ManagedIdentityCredential" in kinds()
