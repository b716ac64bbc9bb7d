"""OpenTelemetry spans. A message carries its trace and baggage in headers, which retries and replays keep.

Exceptions are never recorded as they are, since their text and stack may quote a body or a secret.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager

from opentelemetry import context, propagate, trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanKind, StatusCode

from redrive.message import HeaderPairs
from redrive.telemetry.attributes import ROUTING_KEY

Attributes = Mapping[str, str | int | bool]
# By default the SDK keeps no more than this many.
_MOST_LINKS = 128


class Spans:
    """The maker of redrive's spans for publishing, handling and moving messages on the broker named `system`."""

    def __init__(self, system: str) -> None:
        self.system = system
        self._tracer = trace.get_tracer("redrive")

    def sending(self, destination: str, headers: HeaderPairs, routing_key: str | None) -> tuple[Span, HeaderPairs]:
        """Starts a publish's span, and returns it with the headers that carry it. The caller ends it.

        If no span is current, it joins the trace that the headers already carry.
        """
        parent = context.get_current()
        if not trace.get_current_span().get_span_context().is_valid:
            parent = _extract_context(headers, parent)
        attributes = {**self._messaging("send", destination), **({ROUTING_KEY: routing_key} if routing_key else {})}
        span = self._tracer.start_span(f"send {destination}", parent, SpanKind.PRODUCER, attributes)
        return span, self.carrying(headers, trace.set_span_in_context(span, parent))

    @staticmethod
    def carrying(headers: HeaderPairs, carried: Context | None = None) -> HeaderPairs:
        """Returns the headers with the trace and the baggage of that context, or else of the current one."""
        carrier: dict[str, str] = {}
        propagate.inject(carrier, carried)
        # A `tracestate` belongs to the `traceparent` that it came with.
        replaced = {*map(str.lower, carrier), *(["tracestate"] if "traceparent" in carrier else [])}
        others = [pair for pair in headers if pair[0].lower() not in replaced]
        return [*others, *((name, value.encode()) for name, value in carrier.items())]

    @contextmanager
    def processing(
        self, source: str, headers: HeaderPairs, attributes: Attributes, links: Sequence[Link] = ()
    ) -> Iterator[Span]:
        """Makes a try's span current for the block, with the trace and the baggage that the message carries."""
        token = context.attach(_extract_context(headers, Context()))
        try:
            with self._tracer.start_as_current_span(
                f"process {source}",
                kind=SpanKind.CONSUMER,
                attributes={**self._messaging("process", source), **attributes},
                links=links,
                record_exception=False,
                set_status_on_exception=False,
            ) as span:
                yield span
        finally:
            context.detach(token)

    def processing_batch(
        self, source: str, headers: Sequence[HeaderPairs], attributes: Attributes
    ) -> AbstractContextManager[Span]:
        """As `processing`. A batch has no one parent, so its span begins a trace, and links to its messages' traces."""
        carried = (trace.get_current_span(_extract_context(each, Context())) for each in headers[:_MOST_LINKS] if each)
        links = [Link(span.get_span_context()) for span in carried if span.get_span_context().is_valid]
        return self.processing(source, (), {**attributes, "messaging.batch.message_count": len(headers)}, links)

    def moving(self, destination: str, headers: HeaderPairs, attributes: Attributes) -> Span:
        """Starts the span for a failed message's copy, whose headers stay as they are. The caller ends it."""
        attributes = {**self._messaging("send", destination), **attributes}
        parent = _extract_context(headers, Context())
        return self._tracer.start_span(f"send {destination}", parent, SpanKind.PRODUCER, attributes)

    @staticmethod
    def fail(span: Span, error_type: str, redacted_text: str | None = None) -> None:
        """Marks a span as failed."""
        span.set_attribute("error.type", error_type)
        span.set_status(StatusCode.ERROR, redacted_text)

    def _messaging(self, operation: str, destination: str) -> Attributes:
        return {
            "messaging.system": self.system,
            "messaging.operation.name": operation,
            "messaging.operation.type": operation,
            "messaging.destination.name": destination,
        }


def _extract_context(headers: HeaderPairs, base: Context) -> Context:
    """Adds what the headers carry to `base`. Every header is offered, since a propagator's names need not be fixed."""
    return propagate.extract({name.lower(): value.decode("latin-1") for name, value in headers if value}, base)
