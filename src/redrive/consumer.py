"""One handler with its checked settings."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

from redrive.binding import Binding, OrderBy, name_of_handler
from redrive.brokers.records import Delivery
from redrive.brokers.subscription import Subscription
from redrive.errors import ConfigError
from redrive.policy.table import Policy

Order = Literal["key", "partition"] | OrderBy | None


@dataclass(frozen=True, slots=True)
class Consumer:
    handler: Callable[..., Any]
    binding: Binding
    policy: Policy
    subscription: Subscription
    order: Order
    redact: Callable[[str], str]

    @property
    def name(self) -> str:
        """Unique in an app, and the same in every process."""
        return f"{self.subscription.name}.{self.subscription.group}"

    @property
    def handler_name(self) -> str:
        return name_of_handler(self.handler)

    def lane_finder(self) -> Callable[[Delivery], Hashable]:
        """Deliveries in one lane run one at a time, in order. `None` is no lane."""
        order, decode = self.order, self.binding.decode
        if order is None:
            return lambda _: None
        if not callable(order):
            return attrgetter("key" if order == "key" else "shard")

        def lane_of(delivery: Delivery) -> Hashable:
            try:
                lane = order(decode(delivery))
                hash(lane)
            except Exception:
                return None  # Its try raises the same error, which then meets the policy.
            return lane

        return lane_of


def order_kind(order: Order) -> Literal["key", "custom", "partition", "none"]:
    if callable(order):
        return "custom"
    if order is None:
        return "none"
    if order not in ("key", "partition"):
        raise ConfigError(f'order must be "key", "partition", None or a function of the body; got {order!r}.')
    return order
