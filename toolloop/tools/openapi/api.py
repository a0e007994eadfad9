"""One entry of the TOOLLOOP_OPENAPI setting."""

from typing import Annotated

from msgspec import Meta, Struct

from toolloop.tools.base import Policy


class Api(Struct, frozen=True, forbid_unknown_fields=True):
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

    def __post_init__(self) -> None:
        if self.key_header and not self.key_setting:
            raise ValueError("`key_header` needs `key_setting`")
        if self.scope and self.key_header.lower() == "authorization":
            raise ValueError("`scope` and `key_header` both want the Authorization header")
