"""Access tokens by OAuth's client credentials grant."""

import asyncio
import base64
import time
from dataclasses import dataclass, field
from urllib.parse import quote

from toolloop import jsontext, limits, redaction, web
from toolloop.errors import ToolError, ToolUnavailable
from toolloop.settings import Settings

_REQUEST_SECONDS = 10
# For a server that does not say how long its token lasts.
_ASSUMED_LIFE = 600


@dataclass(frozen=True)
class Grant:
    """What a token is asked for with. Operations with one grant share their token."""

    service: str
    token_url: str
    client_id_setting: str
    client_secret_setting: str
    form: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class _Token:
    text: str = field(repr=False)
    asked_at: float
    life: float


class Tokens:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._tokens: dict[Grant, _Token] = {}
        self._renewals: dict[Grant, asyncio.Task[_Token]] = {}

    async def get(self, grant: Grant, *, share_of_life: float) -> str:
        """A token that has lived less than this share of its life. Every error says that the call did not run."""
        token = self._tokens.get(grant)
        if token is None or time.time() - token.asked_at >= token.life * share_of_life:
            # Callers share one request, which goes on when one of them times out.
            if grant not in self._renewals or self._renewals[grant].done():
                self._renewals[grant] = asyncio.create_task(self._renew(grant))
            token = await asyncio.shield(self._renewals[grant])
        # On each use, so that a token in use is never the one that newer secrets push out.
        redaction.remember(token.text)
        return token.text

    def forget(self, grant: Grant, refused: str) -> None:
        if grant in self._tokens and self._tokens[grant].text == refused:
            del self._tokens[grant]

    async def _renew(self, grant: Grant) -> _Token:
        service, asked_at = f"The token service of {grant.service}", time.time()
        client_id, secret = map(self._setting, (grant.client_id_setting, grant.client_secret_setting))
        try:
            async with asyncio.timeout(_REQUEST_SECONDS):
                with web.aside():
                    answer = (await _ask(service, grant, client_id, secret)).json()
        except TimeoutError:
            raise ToolUnavailable(f"{service} did not answer in time.", may_have_run=False) from None
        except ToolUnavailable as fault:
            raise ToolUnavailable(fault.message, retry_after=fault.retry_after, may_have_run=False) from None
        except ToolError as fault:
            raise _refused(grant, fault.message) from None
        text = answer.get("access_token") if isinstance(answer, dict) else None
        if not (isinstance(text, str) and text.strip() and text.isascii() and text.isprintable()):
            raise _refused(grant, f"{service} gave no usable `access_token`.")
        self._tokens[grant] = _Token(text.strip(), asked_at, _life(answer.get("expires_in")))
        return self._tokens[grant]

    def _setting(self, name: str) -> str:
        if not (value := self._settings.text(name)):
            raise ToolError("not_configured", f"The setting {name}, which the API's sign-in needs, is empty.")
        return value


async def _ask(service: str, grant: Grant, client_id: str, secret: str) -> web.Reply:
    async def post(headers: dict[str, str], **client: str) -> web.Reply:
        form = {**dict(grant.form), "grant_type": "client_credentials", **client}
        headers = {"accept": "application/json", **headers}
        return await web.fetch(service, "POST", grant.token_url, headers=headers, data=form, max_bytes=limits.MB)

    basic = base64.b64encode(f"{quote(client_id, safe='')}:{quote(secret, safe='')}".encode()).decode()
    redaction.remember(basic)
    reply = await post({"authorization": f"Basic {basic}"})
    # The standard asks every server to take Basic, yet some read the client only from the form.
    return await post({}, client_id=client_id, client_secret=secret) if reply.status in (400, 401, 403) else reply


def _life(expires_in: object) -> float:
    try:
        return float(jsontext.loads(str(expires_in)))
    except (TypeError, ValueError, OverflowError):
        return _ASSUMED_LIFE


def _refused(grant: Grant, reason: str) -> ToolError:
    advice = f"Check `oauth`, {grant.client_id_setting} and {grant.client_secret_setting}."
    return ToolError("not_configured", f"The call did not run. {reason} {advice}")
