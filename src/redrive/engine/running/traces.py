"""Puts each try, and each move of a failed message, in a span. Used only when the app traces."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from redrive.brokers.records import Delivery, Failure, Route
from redrive.brokers.subscription import name_of
from redrive.consumer import Consumer
from redrive.engine.failing.causes import message_of, type_name
from redrive.engine.running.workers import Worker
from redrive.errors import Skip

if TYPE_CHECKING:
    from redrive.telemetry.spans import Attributes, Spans

Call = Callable[[Worker, Delivery], Awaitable[Any]]


class Traces:
    def __init__(self, spans: "Spans", consumer: Consumer) -> None:
        self._spans = spans
        self._subscription = consumer.subscription
        self._redact = consumer.redact

    def around(self, call: Call) -> Call:
        async def traced(worker: Worker, delivery: Delivery) -> None:
            attributes = {**self._about(delivery), "redrive.attempt": delivery.tries.failed + 1}
            with self._spans.processing(self._subscription.name, delivery.headers, attributes) as span:
                try:
                    await call(worker, delivery)
                except Skip:
                    raise
                except BaseException as error:
                    if not worker.interrupted:
                        self._spans.fail(span, type_name(error), message_of(error, self._redact))
                    raise
                finally:
                    if worker.interrupted:
                        self._spans.fail(span, "TimedOut" if worker.interrupted == "timeout" else "Drained")

        return traced

    def moving(self, delivery: Delivery, route: Route, failure: Failure) -> Callable[[bool], None]:
        """Returns what to call at the end, with whether the copy was confirmed."""
        attributes = {**self._about(delivery), "redrive.route": route, "redrive.cause": failure.error_type}
        span = self._spans.moving(name_of(self._subscription.destination(route)), delivery.headers, attributes)

        def ended(confirmed: bool) -> None:
            if not confirmed:
                self._spans.fail(span, "Drained")
            span.end()

        return ended

    def _about(self, delivery: Delivery) -> "Attributes":
        return {
            "messaging.consumer.group.name": self._subscription.group,
            "redrive.message": repr(delivery),
            "redrive.replayed": delivery.replayed,
        }
