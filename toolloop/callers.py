"""Who is calling, as far as the platform vouches for it."""

import base64
from collections.abc import Mapping

import msgspec

from toolloop.errors import Refusal, SettingsError
from toolloop.settings import Settings

_OBJECT_ID = ("http://schemas.microsoft.com/identity/claims/objectidentifier", "oid")
_TENANT_ID = ("http://schemas.microsoft.com/identity/claims/tenantid", "tid")
_SUBJECT = ("http://schemas.xmlsoap.org/ws/2005/05/identity/claims/nameidentifier", "sub")
_SCOPE = ("http://schemas.microsoft.com/identity/claims/scope", "scp")


class Caller(msgspec.Struct, frozen=True, omit_defaults=True):
    """A verified Entra principal. All key holders are the one caller whose `id` is empty, who has no roles."""

    id: str = ""
    tenant: str = ""
    name: str = ""
    roles: tuple[str, ...] = ()
    # The token is an application's own, with no person behind it.
    is_app: bool = False

    @property
    def owner(self) -> str:
        return f"{self.tenant}/{self.id}"

    def holds(self, role: str) -> bool:
        return not role or role in self.roles

    def may_manage(self, owner: "Caller") -> bool:
        """Whether a run of `owner` is this caller's too. A schedule's is, for those who hold its agent's role."""
        is_schedule = not owner.id and bool(owner.roles)
        return self.owner == owner.owner or (is_schedule and all(map(self.holds, owner.roles)))

    def user(self, claimed: str) -> str:
        """Who is asking. A key holder or an application may vouch for someone; a person is always themselves."""
        return claimed if self.is_app or not self.id else self.name or self.id


class _Claim(msgspec.Struct):
    typ: str
    val: str


class _Principal(msgspec.Struct):
    claims: list[_Claim]
    role_typ: str = "roles"


def identify(headers: Mapping[str, str], settings: Settings) -> Caller:
    if not _sign_in_is_on(settings):
        return Caller()
    try:
        principal = msgspec.json.decode(base64.b64decode(headers.get("x-ms-client-principal", "")), type=_Principal)
    except ValueError:
        principal = _Principal([])

    def claims(*types: str) -> list[str]:
        return [claim.val for claim in principal.claims if claim.typ in types]

    caller = Caller(
        id=next(iter(claims(*_OBJECT_ID)), headers.get("x-ms-client-principal-id", "")),
        tenant=next(iter(claims(*_TENANT_ID)), ""),
        name=headers.get("x-ms-client-principal-name", ""),
        roles=tuple(claims("roles", principal.role_typ)),
        # Only in an application's token are the subject and the object ID the same.
        is_app=not claims(*_SCOPE)
        and ("app" in claims("idtyp") or bool({*claims(*_SUBJECT)} & {*claims(*_OBJECT_ID)})),
    )
    if not principal.claims or not caller.id:
        raise Refusal("not_signed_in", "This app needs a Microsoft Entra sign-in as well as its key.")
    return caller


def _sign_in_is_on(settings: Settings) -> bool:
    """Only App Service authentication strips a forged header, and it does not always say that it is there."""
    platform = settings.text("WEBSITE_AUTH_ENABLED").lower()
    # The template writes "pending" for as long as sign-in is wanted and that authentication is off.
    pending = settings.text("TOOLLOOP_SIGN_IN").lower() == "pending"
    wanted = pending or settings.choice("TOOLLOOP_SIGN_IN", ("false", "true")) == "true"
    if pending or (wanted and platform == "false"):
        raise SettingsError(
            "TOOLLOOP_SIGN_IN asks for sign-in, but App Service authentication is not on. "
            "Provision with signInClientId, or remove the setting to do without sign-in."
        )
    return wanted or platform == "true"
