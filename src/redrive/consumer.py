"""One handler with its checked settings."""

import inspect
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

from redrive.binding import Binding, OrderBy, name_of_handler
from redrive.brokers.records import Delivery
from redrive.brokers.subscription import Subscription
from redrive.errors import ConfigError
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

    @property
    def name(self) -> str:
        """The consumer's name, which is unique in an app and the same in every process."""
        return self.subscription.consumer

    @property
    def handler_name(self) -> str:
        """The handler's name, for logs and errors."""
        return name_of_handler(self.handler)

    def policy_for(self, delivery: Delivery) -> Policy:
        """Returns the policy that judges a delivery's failures."""
        return self.policy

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


def order_kind(order: Order) -> Literal["key", "custom", "partition", "none"]:
    """Checks the `order` argument, and returns which kind of ordering it asks for."""
    if callable(order):
        if inspect.iscoroutinefunction(order) or not _takes_one_argument(order):
            raise ConfigError("order must be a plain function of one argument, as in lambda order: order.customer.")
        return "custom"
    if order is None:
        return "none"
    if order not in ("key", "partition"):
        raise ConfigError(f'order must be "key", "partition", None or a function of the body; got {order!r}.')
    return order


def _takes_one_argument(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    except ValueError:  # Some built-in functions have no signature to inspect.
        pass
    return True
