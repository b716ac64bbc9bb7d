"""What a broker needs to know about one consumer."""

from dataclasses import dataclass
from typing import Literal, Protocol

from redrive.brokers.records import Route


class Endpoint(Protocol):
    """One broker's own kind of source or destination. Other brokers take it as the topic of that name."""

    @property
    def name(self) -> str: ...


Address = str | Endpoint


def name_of(address: Address) -> str:
    return address if isinstance(address, str) else address.name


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
        return named or f"{self.name}.{self.group}.{route}"
