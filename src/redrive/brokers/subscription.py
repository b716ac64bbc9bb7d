"""What a broker needs to know about one consumer."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Protocol, get_args

from redrive.batch import Batch
from redrive.brokers.records import Route
from redrive.errors import ConfigError
from redrive.values import checked_name


class Endpoint(Protocol):
    """One broker's own kind of source or destination. Other brokers take it as the topic of that name."""

    @property
    def name(self) -> str:
        """The name of the queue or exchange."""


Address = str | Endpoint


def name_of(address: Address) -> str:
    """Returns the name of a source or destination."""
    return address if isinstance(address, str) else address.name


def checked_address(address: Address, what: str, hint: str = "") -> Address:
    """Returns a valid source or destination, or raises `ConfigError`.

    A message's value that was passed here by mistake may have a `name` too. It is refused, and is not quoted.
    """
    if isinstance(address, str):
        return checked_name(address, what)
    from redrive.rabbitmq import Exchange, Queue  # Most apps never load these.

    if not isinstance(address, (Exchange, Queue)):
        raise ConfigError(
            f"{what} must be text, or an Exchange or Queue from redrive.rabbitmq; "
            f"got a value of type {type(address).__name__}.{hint}"
        )
    return address


def checked_destination(destination: Address) -> Address:
    """Returns a valid destination for a publish, or raises `ConfigError`."""
    return checked_address(destination, "The destination", " It comes before the value.")


@dataclass(frozen=True, slots=True)
class Subscription:
    """The settings of one consumer that a broker needs: its source, group, ordering, limits and destinations."""

    source: Address
    group: str
    # "custom" is a function of the body, so a broker cannot tell which messages belong together.
    order: Literal["key", "custom", "partition", "none"] = "key"
    concurrency: int = 64
    # The longest that one try may take.
    timeout: float | None = 300.0
    # The most that the engine holds at once.
    max_messages: int = 100_000
    max_bytes: int = 64 * 2**20
    # Every delay that a message may be forwarded with.
    delays: tuple[float, ...] = ()
    # `None` means the default name. On Kafka a named retry topic serves every delay.
    retry: Address | None = None
    invalid: Address | None = None
    error: Address | None = None
    # The group that reads the retry destinations, where it is not `group`.
    retry_group: str | None = None
    # How long a key waits behind its dead letter. `None` is no limit.
    park_for: float | None = None
    # How many messages in a row may fail their first try before the failure counts as shared. `None` is no limit.
    brake: int | None = 100
    # Whether the user left `concurrency` alone, so that a Django project may lower it.
    has_default_concurrency: bool = False
    batch: Batch | None = None
    # With this it stands for a subscription to each matching topic, and `source` is only the pattern's text.
    pattern: re.Pattern[str] | None = None
    # Whether a pattern found its source. That is read from its first message, is never created, and may be deleted.
    matched: bool = False
    # Whether it is a dispatcher's that chooses its handlers by AMQP's routing key.
    needs_routing_key: bool = False

    def for_topic(self, topic: str) -> "Subscription":
        """Returns this pattern's subscription to one topic."""
        return replace(self, source=topic, pattern=None, matched=True)

    @property
    def batch_size(self) -> int:
        """The most messages in one try."""
        return self.batch.size if self.batch else 1

    @property
    def parks(self) -> bool:
        """Whether a dead letter holds its key, so that the consumer cannot do without its parking lots."""
        return self.order != "none" and self.park_for != 0

    @property
    def name(self) -> str:
        """The source's name."""
        return name_of(self.source)

    @property
    def consumer(self) -> str:
        """The consumer's name, which is SOURCE.GROUP."""
        return f"{self.name}.{self.group}"

    @property
    def audit(self) -> str:
        """The name of the log in which replays, discards and releases are recorded."""
        return f"{self.consumer}.audit"

    def destination(self, route: Route) -> Address:
        """Returns where this route's messages go: the address that the user gave, or the default."""
        named = {"retry": self.retry, "invalid": self.invalid, "error": self.error}[route]
        return named or self.default_name(route)

    def default_name(self, route: Route) -> str:
        """Returns the route's default destination, which is SOURCE.GROUP.ROUTE."""
        return f"{self.consumer}.{route}"

    def refuse_loops(self, identify: Callable[[Address], object] = lambda address: address) -> None:
        """Raises `ConfigError` if a failed message would be sent to where this consumer reads it again at once.

        `identify` says which addresses are the same. A broker that knows them only by name passes `name_of`.
        """
        retries = (self.destination("retry"), self.default_name("retry"))
        for route in get_args(Route):
            read = (self.source,) if route == "retry" else (self.source, *retries)
            if identify(self.destination(route)) in map(identify, read):
                raise ConfigError(
                    f"{route}={name_of(self.destination(route))!r} is also read by this consumer, "
                    "so a failing message would loop. Give it a name of its own."
                )
