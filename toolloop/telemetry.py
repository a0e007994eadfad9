"""Audit records and OpenTelemetry spans. Neither holds arguments, results or prompts."""

import json
import logging
from contextlib import AbstractContextManager

from opentelemetry import trace

_audit = logging.getLogger("toolloop.audit")
_audit.setLevel(logging.INFO)


def audit(event: str, run: str, call: str, caller: str, tool: str, called_from: str, **more: str | int) -> None:
    """One record: JSON on one line, and the same fields as dimensions for Application Insights."""
    record = dict(event=event, run=run, call=call, caller=caller, tool=tool, called_from=called_from, **more)
    _audit.info("%s", json.dumps(record), extra={f"toolloop.{name}": value for name, value in record.items()})


def span(operation: str, target: str, attributes: dict[str, str]) -> AbstractContextManager[trace.Span]:
    """A span named as the GenAI conventions say. Exceptions are not recorded, as their text may hold secrets."""
    return trace.get_tracer("toolloop").start_as_current_span(
        f"{operation} {target}",
        kind=trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
        attributes={"gen_ai.operation.name": operation, **attributes},
        record_exception=False,
        set_status_on_exception=False,
    )


def mark_failed(current: trace.Span, code: str) -> None:
    current.set_attribute("error.type", code)
    current.set_status(trace.StatusCode.ERROR)


def no_http_spans() -> AbstractContextManager[None]:
    """Azure Monitor's own HTTP spans export whole URLs, keys included. The first call imports, which is slow."""
    from opentelemetry.instrumentation.utils import suppress_instrumentation

    return suppress_instrumentation()
