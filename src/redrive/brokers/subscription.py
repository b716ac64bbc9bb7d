"""What a broker needs to know about one consumer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol, get_args

from redrive.brokers.records import Route
from redrive.errors import ConfigError
from redrive.values import checked_name


class Endpoint(Protocol):
    """One broker's own kind of source or destination. Other brokers take it as the topic of that name."""

    @property
    def name(self) -> str: ...


Address = str | Endpoint


def name_of(address: Address) -> str:
    return address if isinstance(address, str) else address.name


def checked_address(address: Address, what: str, hint: str = "") -> Address:
    """A message's value may have a `name` too. In an address's place it must be neither obeyed nor quoted."""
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
    return checked_address(destination, "The destination", " It comes before the value.")


@dataclass(frozen=True, slots=True)
class Subscription:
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

    @property
    def parks(self) -> bool:
        """Whether a dead letter holds its key, so that the consumer cannot do without its parking lots."""
        return self.order != "none" and self.park_for != 0

    @property
    def name(self) -> str:
        return name_of(self.source)

    @property
    def consumer(self) -> str:
        return f"{self.name}.{self.group}"

    @property
    def audit(self) -> str:
        """Where replays and discards are recorded."""
        return f"{self.consumer}.audit"

    def destination(self, route: Route) -> Address:
        named = {"retry": self.retry, "invalid": self.invalid, "error": self.error}[route]
        return named or self.default_name(route)

    def default_name(self, route: Route) -> str:
        return f"{self.consumer}.{route}"

    def refuse_loops(self, identify: Callable[[Address], object] = lambda address: address) -> None:
        """A broker that knows addresses only by name passes `name_of`."""
        retries = (self.destination("retry"), self.default_name("retry"))
        for route in get_args(Route):
            read = (self.source,) if route == "retry" else (self.source, *retries)
            if identify(self.destination(route)) in map(identify, read):
                raise ConfigError(
                    f"{route}={name_of(self.destination(route))!r} is also read by this consumer, "
                    "so a failing message would loop. Give it a name of its own."
                )
