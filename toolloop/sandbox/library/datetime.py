from datetime import timezone

__all__ = ["UTC"]

UTC = timezone.utc  # noqa: UP017
