"""One handler with its checked settings."""

import asyncio
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

from redrive.binding import Binding, OrderBy
from redrive.brokers.records import Delivery
from redrive.brokers.subscription import Subscription
from redrive.errors import ConfigError
from redrive.injection.signatures import accepts, name_of_handler
from redrive.message import Message
from redrive.policy.matchers import spares_message
from redrive.policy.table import Policy

Order = Literal["key", "partition"] | OrderBy | None
DeadLetterHook = Callable[[BaseException, Message], object]


class NoLaneYet(Exception):
    """The delivery's body cannot be decoded for now. The `__cause__` is the codec's outage."""

    def __init__(self, delivery: Delivery) -> None:
        self.delivery = delivery


@dataclass(frozen=True, slots=True)
class Consumer:
    """A registered handler, with its policy and its subscription."""

    handler: Callable[..., Any]
    binding: Binding
    policy: Policy
    subscription: Subscription
    order: Order
    redact: Callable[[str], str]
    on_dead_letter: Sequence[DeadLetterHook] = ()
    # A dispatcher has this. Its own `policy` then judges only the messages that reach none of its handlers.
    dispatch: "Dispatch | None" = None
    # The consumer of a pattern never runs itself. It has this, to make the consumer of each matching topic.
    build: Callable[[Subscription], "Consumer"] | None = None
    # With these, its plain handler runs on threads that consumers share, and each try first waits for all of them.
    thread_limits: Sequence[asyncio.Semaphore] = ()

    @property
    def name(self) -> str:
        """The consumer's name, which is unique in an app and the same in every process."""
        return self.subscription.consumer

    @property
    def handler_name(self) -> str:
        """The handler's name, for logs and errors."""
        return name_of_handler(self.handler)

    def for_topic(self, topic: str) -> "Consumer":
        """Returns the consumer of one topic that this consumer's pattern matches."""
        assert self.build, "Only the consumer of a pattern has topics."
        return self.build(self.subscription.for_topic(topic))

    def policy_for(self, delivery: Delivery) -> Policy:
        """Returns the policy that judges a delivery's failures."""
        chosen = self.dispatch and self.dispatch.choose(delivery)
        return (chosen or self).policy

    def lane_finder(self) -> Callable[[Delivery], Hashable]:
        """Returns the function that gives a delivery's lane, or `None` if it has none.

        Deliveries in one lane run one at a time, in order. The function may raise `NoLaneYet`.
        """
        order, decode = self.order, self.binding.decode
        if order is None:
            return lambda _: None
        if not callable(order):
            return attrgetter("key" if order == "key" else "shard")

        def lane_of(delivery: Delivery) -> Hashable:
            # An error here leaves the delivery without a lane. Its try raises the error again, for the policy to
            # handle.
            try:
                body = decode(delivery)
            except Exception as error:
                if spares_message(error):
                    raise NoLaneYet(delivery) from error
                return None
            try:
                lane = order(body)
                hash(lane)
            except Exception:
                return None
            return lane

        return lane_of


@dataclass(frozen=True, slots=True)
class Dispatch:
    """The handlers of a dispatcher. Each is described as a consumer, though it is the dispatcher that runs."""

    by_type: Mapping[str | int, Consumer]
    # This returns `None` for a delivery whose type is unknown or cannot be read.
    choose: Callable[[Delivery], Consumer | None]
    # Where the type is read from, and what becomes of an unknown one, as a sentence.
    description: str
    # This raises `ConfigError` for what can be judged only once every handler has been added.
    check: Callable[[], None]
    # The selector that reads the type.
    by: object


def order_kind(order: Order) -> Literal["key", "custom", "partition", "none"]:
    """Checks the `order` argument, and returns which kind of ordering it asks for."""
    if callable(order):
        if inspect.iscoroutinefunction(order) or not accepts(order, 1):
            raise ConfigError("order must be a plain function of one argument, as in lambda order: order.customer.")
        return "custom"
    if order is None:
        return "none"
    if order not in ("key", "partition"):
        raise ConfigError(f'order must be "key", "partition", None or a function of the body; got {order!r}.')
    return order
