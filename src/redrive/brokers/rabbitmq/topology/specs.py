"""A queue or an exchange as the app wants it, and the AMQP method that declares it. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pika import spec
from pika.amqp_object import Method

CONSUMER_TIMEOUT = "x-consumer-timeout"
DEAD_LETTER_EXCHANGE = "x-dead-letter-exchange"
DEAD_LETTER_KEY = "x-dead-letter-routing-key"
MAX_LENGTH = "x-max-length"
MAX_PRIORITY = "x-max-priority"
QUEUE_TYPE = "x-queue-type"
SINGLE_ACTIVE = "x-single-active-consumer"

CONSISTENT_HASH = "x-consistent-hash"

YEAR_MS = 365 * 86_400_000
# Every return to a queue counts, even in a clean stop. With no limit at all, a returned message goes to the back.
HIGH_DELIVERY_LIMIT = {"x-delivery-limit": 1_000_000_000}
AT_LEAST_ONCE = {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}


@dataclass(frozen=True, slots=True)
class ExchangeSpec:
    """An exchange that the app needs."""

    name: str
    purpose: str
    # The types that will do. If there are none, any will.
    types: tuple[str, ...]
    declare: bool = True
    if_missing: str | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    # Each exchange that feeds this one, with the binding's key.
    bindings: tuple[tuple["ExchangeSpec", str], ...] = ()

    @property
    def type(self) -> str:
        """The type to declare."""
        return self.types[0] if self.types else "topic"

    def declaration(self) -> Method:
        """The method that declares it."""
        return spec.Exchange.Declare(exchange=self.name, type=self.type, durable=True, arguments=dict(self.arguments))


@dataclass(frozen=True, slots=True)
class QueueSpec:
    """A queue that the app needs."""

    name: str
    purpose: str
    type: str | None
    # `None` for someone else's queue whose arguments we were not told.
    arguments: Mapping[str, Any] | None
    # Each exchange, with the binding's key.
    bindings: tuple[tuple[ExchangeSpec, str], ...] = ()
    durable: bool = True
    exclusive: bool = False
    declare: bool = True
    # What is given up if it is missing. With `None`, the app cannot start without it.
    if_missing: str | None = None
    # Whether its dead-letter arguments are ours, taken from `error=`. An existing queue may keep earlier ones.
    follows_error: bool = False
    # Where it would dead-letter to with no `error=`.
    default_error_queue: str | None = None
    # Whether the app needs it only because a dead letter holds its key.
    for_parking: bool = False

    @property
    def keeps_rejects(self) -> bool:
        """Whether RabbitMQ holds a rejected message until its dead-letter queue has confirmed it."""
        arguments = self.arguments or {}
        return DEAD_LETTER_EXCHANGE in arguments and AT_LEAST_ONCE.items() <= arguments.items()

    @property
    def outlasts_returns(self) -> bool:
        """Whether a message can go back to it any number of times without reaching a delivery limit."""
        return self.type == "classic" or not 0 <= (self.arguments or {}).get("x-delivery-limit", 0) < 1_000_000

    @property
    def dead_letter_queue(self) -> str | None:
        """The name of the queue that it seems to dead-letter to. A topic's queue has the name of its exchange."""
        arguments = self.arguments or {}
        exchange, key = arguments.get(DEAD_LETTER_EXCHANGE), arguments.get(DEAD_LETTER_KEY)
        return None if exchange and key else exchange or key

    def arguments_on(self, server_version: tuple[int, ...]) -> dict[str, Any]:
        """The arguments for that version. Classic queues have no consumer time-out from 4.3, and 4.3.2 refuses one."""
        arguments = dict(self.arguments or {})
        if self.type == "classic" and server_version >= (4, 3):
            arguments.pop(CONSUMER_TIMEOUT, None)
        return arguments

    def declaration(self, server_version: tuple[int, ...]) -> Method:
        """The method that declares it on that version."""
        arguments = self.arguments_on(server_version)
        return spec.Queue.Declare(queue=self.name, durable=self.durable, exclusive=self.exclusive, arguments=arguments)
