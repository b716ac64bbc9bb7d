"""Puts each try, and each copy of a failed message, in a span. Used only when the app traces."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from redrive.brokers.records import Delivery, Failure, Route
from redrive.brokers.subscription import name_of
from redrive.consumer import Consumer
from redrive.engine.causes import message_of, type_name
from redrive.engine.tries import Try
from redrive.errors import Skip
from redrive.telemetry.attributes import ROUTING_KEY

if TYPE_CHECKING:  # It imports OpenTelemetry, which is optional.
    from opentelemetry.trace import Span

    from redrive.telemetry.spans import Attributes, Spans


class Tracing:
    """The spans of one consumer."""

    def __init__(self, spans: "Spans", consumer: Consumer) -> None:
        self._spans = spans
        self._subscription = consumer.subscription
        self._redact = consumer.redact

    @contextmanager
    def middleware(self, attempt: Try) -> Iterator[None]:
        """The span of one try."""
        with self._span_of(attempt) as span:
            try:
                yield
            except Skip:
                raise
            except BaseException as error:
                if not attempt.interrupted:
                    self._spans.fail(span, type_name(error), message_of(error, self._redact))
                raise
            finally:
                if attempt.interrupted:
                    self._spans.fail(span, "TimedOut" if attempt.interrupted == "timeout" else "Drained")

    @contextmanager
    def forwarding(self, delivery: Delivery, route: Route, failure: Failure) -> Iterator[None]:
        """The span of a copy, until it is confirmed or its shard has gone."""
        attributes = {**self._about(delivery), "redrive.route": route, "redrive.cause": failure.error_type}
        span = self._spans.moving(name_of(self._subscription.destination(route)), delivery.headers, attributes)
        try:
            yield
        except BaseException:
            self._spans.fail(span, "Drained")
            raise
        finally:
            span.end()

    def _span_of(self, attempt: Try) -> AbstractContextManager["Span"]:
        source, delivery = self._subscription.name, attempt.delivery
        if attempt.batch:
            about = {"messaging.consumer.group.name": self._subscription.group}
            return self._spans.processing_batch(source, [each.headers for each in attempt.batch], about)
        attributes = {**self._about(delivery), **self._place(delivery), "redrive.attempt": delivery.tries.failed + 1}
        return self._spans.processing(source, delivery.headers, attributes)

    def _place(self, delivery: Delivery) -> "Attributes":
        """Where the message was read, in the terms that the messaging conventions have for its broker."""
        place: dict[str, str | int] = {}
        if self._spans.system == "kafka":
            place["messaging.destination.partition.id"] = str(delivery.shard.partition)
            place["messaging.kafka.offset"] = delivery.position
            if delivery.body is None:
                place["messaging.kafka.message.tombstone"] = True
        # A span holds no message key, which some publishers use as the routing key.
        _, routing_key, _ = delivery.shard.envelope(delivery)
        if routing_key and routing_key.encode(errors="replace") != delivery.key:
            place[ROUTING_KEY] = routing_key
        return place

    def _about(self, delivery: Delivery) -> "Attributes":
        return {
            "messaging.consumer.group.name": self._subscription.group,
            "messaging.message.id": delivery.shard.message_id(delivery),
            "redrive.message": repr(delivery),
            "redrive.replayed": delivery.replayed,
        }
