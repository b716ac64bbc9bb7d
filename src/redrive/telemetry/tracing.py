"""Whether to trace. An app that has set up no tracer provider loads none of OpenTelemetry, and pays nothing."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from redrive.telemetry.spans import Spans


def spans_if_wanted(system: str) -> "Spans | None":
    """Returns a maker of spans for the broker of that name, or `None` if the app has set up no tracer provider."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return None
    from redrive.telemetry.spans import Spans

    return Spans(system)
