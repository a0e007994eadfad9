"""Telling a source that wants a sign-in from one that has failed."""

import re

from toolloop import ToolError, web

_SIGN_IN_ADDRESS = re.compile(r"log-?[io]n|sign[-_]?in|auth|saml|sso|adfs", re.IGNORECASE)


def check_access(reply: web.Reply, prefix: str) -> None:
    """Refuse a redirect, a 401 or a 403, with the setting that mends it."""
    if reply.status in (401, 403):
        if "html" in reply.headers.get("content-type", ""):
            raise _upstream(f"{reply.service} answered {reply.status} with a sign-in page. {_advice(prefix)}")
        try:
            reply.ok()
        except ToolError as error:
            raise _upstream(f"{error.message} {_advice(prefix)}") from None
    if reply.status in (301, 302, 303, 307, 308):
        # The address is not shown, as it may hold a key.
        if _SIGN_IN_ADDRESS.search(reply.headers.get("location", "")):
            raise _upstream(f"{reply.service} answered {reply.status}, a redirect to a sign-in page. {_advice(prefix)}")
        raise _upstream(
            f"{reply.service} answered {reply.status}, and redirects are not followed. "
            f"Set {prefix}_SOURCE to the final address."
        )


def web_page_message(prefix: str) -> str:
    return (
        f"{prefix}_SOURCE gives a web page, probably a sign-in page, and not data. {_advice(prefix)} "
        "If it needs no sign-in, use the address of the data itself."
    )


def _advice(prefix: str) -> str:
    return f"Set {prefix}_AUTH_HEADER or {prefix}_SCOPE to a credential that it accepts."


def _upstream(message: str) -> ToolError:
    return ToolError("upstream_error", message)
