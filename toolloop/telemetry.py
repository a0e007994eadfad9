"""Audit records and OpenTelemetry spans. Neither holds arguments, results or prompts."""

import json
import logging
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.trace import Span

_audit = logging.getLogger("toolloop.audit")
_audit.setLevel(logging.INFO)


def audit(event: str, run: str, call: str, caller: str, tool: str, called_from: str, **more: str | int) -> None:
    """One record: JSON on one line, and the same fields as dimensions for Application Insights."""
    record = dict(event=event, run=run, call=call, caller=caller, tool=tool, called_from=called_from, **more)
    _audit.info("%s", json.dumps(record), extra={f"toolloop.{name}": value for name, value in record.items()})


def span(operation: str, target: str, attributes: dict[str, str]) -> AbstractContextManager["Span"]:
    """A span named as the GenAI conventions say. Exceptions are not recorded, as their text may hold secrets."""
    from opentelemetry import trace

    return trace.get_tracer("toolloop").start_as_current_span(
        f"{operation} {target}",
        kind=trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
        attributes={"gen_ai.operation.name": operation, **attributes},
        record_exception=False,
        set_status_on_exception=False,
    )


def mark_failed(current: "Span", code: str) -> None:
    from opentelemetry.trace import StatusCode

    current.set_attribute("error.type", code)
    current.set_status(StatusCode.ERROR)


def no_http_spans() -> AbstractContextManager[None]:
    """Azure Monitor's own HTTP spans export whole URLs, keys included."""
    from opentelemetry.instrumentation.utils import suppress_instrumentation

    return suppress_instrumentation()


def load() -> None:
    """Import what `no_http_spans` needs, from a thread that may block."""
    import opentelemetry.instrumentation.utils  # noqa: F401
