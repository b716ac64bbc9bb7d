"""The place in an app where a router's consumers are added."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from redrive.batch_binding import bind_batch, check_inherited_middleware
from redrive.binding import bind
from redrive.brokers.subscription import Subscription
from redrive.consumer import Consumer, DeadLetterHook
from redrive.errors import ConfigError
from redrive.injection.layers import Middleware, Overrides
from redrive.policy.table import Policy
from redrive.routing.settings import ConsumerSettings
from redrive.telemetry.redact import redactor


@dataclass(frozen=True, slots=True)
class Mount:
    """What a consumer takes from its app, and from the routers through which the app includes it."""

    app_name: str
    # These three are the app's own collections, so that later additions reach every consumer.
    consumers: list[Consumer]
    on_dead_letter: Sequence[DeadLetterHook]
    overrides: Overrides
    redact: Callable[[str], str]
    middleware: tuple[Middleware, ...] = ()
    routers: tuple[object, ...] = ()

    def redactor(self, settings: ConsumerSettings) -> Callable[[str], str]:
        """Returns the function that redacts a consumer's error text."""
        return self.redact if settings.redact is None else redactor(settings.redact)

    def build(
        self, handler: Callable[..., Any], policy: Policy, settings: ConsumerSettings, subscription: Subscription
    ) -> Consumer:
        """Returns the consumer of one handler, without adding it."""
        order, middleware = settings.order, (*self.middleware, *settings.middleware)
        order_by = order if callable(order) else None
        if settings.batch:
            check_inherited_middleware(self.middleware, handler)
        binding = (bind_batch if settings.batch else bind)(
            handler, subscription.name, settings.codec, order_by, middleware, self.overrides
        )
        build = partial(self.build, handler, policy, settings) if subscription.pattern else None
        redact = self.redactor(settings)
        return Consumer(handler, binding, policy, subscription, order, redact, self.on_dead_letter, build=build)

    def add(self, consumer: Consumer) -> None:
        """Adds a consumer to the app, unless another reads the same source in the same group."""
        subscription = consumer.subscription
        if clash := next((other for other in self.consumers if other.name == consumer.name), None):
            if clash.handler is consumer.handler:
                raise ConfigError(
                    f"{consumer.handler_name} is registered twice for {subscription.name!r}. "
                    "Name each source once and include each router once, or give the second its own group=."
                )
            raise ConfigError(
                f"{clash.handler_name} and {consumer.handler_name} both consume {subscription.name!r} in the group "
                f"{subscription.group!r}, so each would see only some messages. Give one of them its own group=."
            )
        self.consumers.append(consumer)

    def update(self, consumer: Consumer) -> None:
        """Puts a consumer in the place of the one that has its name."""
        self.consumers[:] = [consumer if other.name == consumer.name else other for other in self.consumers]
