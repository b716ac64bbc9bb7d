"""Names for RabbitMQ's own objects, to use where a topic's name would go. Other brokers take just the name."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from typing import Any, Literal

from redrive.errors import ConfigError
from redrive.values import Duration, optional_seconds, whole_number

__all__ = ["Exchange", "Queue"]


@dataclass(frozen=True, slots=True)
class Exchange:
    """A destination, or a binding when given to `Queue(bind=)`.

    `content_type` and `content_encoding` are set on what is published to it.
    """

    name: str
    routing_key: str = ""
    _: KW_ONLY
    # One that we declare is a topic exchange unless this says otherwise.
    type: str | None = None
    content_type: str | None = None
    content_encoding: str | None = None
    declare: bool = True

    def __post_init__(self) -> None:
        _check_short(self.name, "An exchange's name")
        _check_short(self.routing_key, "routing_key")
        _check_short(self.content_type or "", "content_type")
        _check_short(self.content_encoding or "", "content_encoding")


@dataclass(frozen=True, slots=True)
class Queue:
    """A source or destination. With `declare=False` it is someone else's, and is only checked."""

    name: str
    _: KW_ONLY
    # A queue that we declare is a quorum queue unless this says otherwise.
    type: Literal["quorum", "classic", "stream"] | None = None
    # What the queue is bound to. A string is a topic's name.
    bind: str | Exchange | Sequence[str | Exchange] = field(default=(), hash=False)
    # These override redrive's own arguments. A value of `None` leaves one out.
    arguments: Mapping[str, Any] = field(default_factory=dict, hash=False)
    declare: bool = True
    # Where this queue's dead-letter exchange leads. With this or `x-dead-letter-exchange`, failures are rejected.
    dead_letters: "Queue | str | None" = None
    ttl: Duration | None = None
    max_length: int | None = None
    # Only a classic queue can change these three.
    durable: bool = True
    exclusive: bool = False
    auto_ack: bool = False
    # For a stream, this is where a group with no stored offset begins.
    start: Literal["first", "last", "next"] | int | datetime = "first"

    def __post_init__(self) -> None:
        _check_short(self.name, "A queue's name")
        if not self.name:
            raise ConfigError("A queue needs a name.")
        if self.type not in (None, "quorum", "classic", "stream"):
            raise ConfigError(f"{self.name}: type must be 'quorum', 'classic' or 'stream'; got {self.type!r}.")
        if self.type != "classic" and (self.exclusive or self.auto_ack or not self.durable):
            raise ConfigError(f"{self.name}: exclusive=True, durable=False and auto_ack=True need type='classic'.")
        if self.start != "first" and self.type != "stream":
            raise ConfigError(f"{self.name}: start= needs type='stream'.")
        if self.start not in ("first", "last", "next") and not isinstance(self.start, int | datetime):
            raise ConfigError(f"{self.name}: start must be 'first', 'last', 'next', an offset or a datetime.")
        if isinstance(self.start, datetime) and self.start.tzinfo is None:
            raise ConfigError(f"{self.name}: start needs a time zone, such as tzinfo=datetime.UTC.")
        if not all(isinstance(binding, str | Exchange) for binding in self.bindings):
            raise ConfigError(f"{self.name}: bind takes a topic's name, Exchange(name, routing_key) or a list of them.")
        optional_seconds(self.ttl, "ttl")
        if self.max_length is not None:
            whole_number(self.max_length, "max_length", least=1)

    @property
    def bindings(self) -> Sequence[str | Exchange]:
        """The value of `bind`, always as a sequence."""
        return [self.bind] if isinstance(self.bind, str | Exchange) else self.bind


def _check_short(text: str, name: str) -> None:
    if not isinstance(text, str) or len(text.encode()) > 255:
        raise ConfigError(f"{name} must be text of at most 255 bytes; got {text!r:.80}.")
