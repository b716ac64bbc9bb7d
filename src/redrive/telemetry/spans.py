"""OpenTelemetry spans. A message carries its trace in W3C headers, which retries and replays keep.

Exceptions are never recorded as they are, since their text and stack may quote a body or a secret.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from redrive.message import HeaderPairs

Attributes = Mapping[str, str | int | bool]

_W3C = TraceContextTextMapPropagator()
_HEADERS = frozenset(_W3C.fields)


class Spans:
    """The maker of redrive's spans for publishing, handling and moving messages."""

    def __init__(self) -> None:
        self._tracer = trace.get_tracer("redrive")

    def sending(self, destination: str, headers: HeaderPairs) -> tuple[Span, HeaderPairs]:
        """Starts a publish's span, and returns it with the headers that carry it. The caller ends it.

        If no span is current, it joins the trace that the headers already carry.
        """
        parent = None if trace.get_current_span().get_span_context().is_valid else _extract_context(headers)
        attributes = _messaging("send", destination)
        span = self._tracer.start_span(f"send {destination}", parent, SpanKind.PRODUCER, attributes)
        carrier: dict[str, str] = {}
        _W3C.inject(carrier, trace.set_span_in_context(span))
        others = [pair for pair in headers if pair[0].lower() not in _HEADERS]
        return span, [*others, *((name, value.encode()) for name, value in carrier.items())]

    @contextmanager
    def processing(self, source: str, headers: HeaderPairs, attributes: Attributes) -> Iterator[Span]:
        """Makes a try's span current for the block, in the trace that the message carries."""
        with self._tracer.start_as_current_span(
            f"process {source}",
            _extract_context(headers),
            SpanKind.CONSUMER,
            {**_messaging("process", source), **attributes},
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            yield span

    def moving(self, destination: str, headers: HeaderPairs, attributes: Attributes) -> Span:
        """Starts the span for a failed message's copy, whose headers stay as they are. The caller ends it."""
        attributes = {**_messaging("send", destination), **attributes}
        return self._tracer.start_span(f"send {destination}", _extract_context(headers), SpanKind.PRODUCER, attributes)

    @staticmethod
    def fail(span: Span, error_type: str, redacted_text: str | None = None) -> None:
        """Marks a span as failed."""
        span.set_attribute("error.type", error_type)
        span.set_status(StatusCode.ERROR, redacted_text)


def _messaging(operation: str, destination: str) -> Attributes:
    return {
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": destination,
    }


def _extract_context(headers: HeaderPairs) -> Context:
    carrier = {name.lower(): value.decode("latin-1") for name, value in headers if value and name.lower() in _HEADERS}
    return _W3C.extract(carrier, Context())
