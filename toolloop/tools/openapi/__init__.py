"""Operations in OpenAPI files as tools. docs/openapi-tools.md describes the setting and the rules."""

from toolloop.tools.openapi.loading import load

__all__ = ["load"]
