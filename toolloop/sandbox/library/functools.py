from typing import Any

__all__ = ["wraps"]


def wraps(wrapped: Any) -> Any:
    """The sandbox's functions have no attributes to copy."""
    return lambda wrapper: wrapper
