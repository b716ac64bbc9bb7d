"""What a handler sees of a message besides its decoded body."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

HeaderPairs = Sequence[tuple[str, bytes | None]]


class FrozenProperties(Mapping[str, Any]):
    """A message's AMQP properties by name. Unlike a dict, a handler cannot change it, and its repr hides the values."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"<Properties {list(self)}>"


NO_PROPERTIES = FrozenProperties({})


class Headers:
    """An ordered multi-map. Iterating gives `(name, value)` pairs; looking a name up gives its last value."""

    __slots__ = ("_pairs",)

    def __init__(self, pairs: HeaderPairs = ()) -> None:
        self._pairs = pairs

    def get(self, name: str, default: bytes | None = None) -> bytes | None:
        """Returns the last value of the header, or `default` if there is none."""
        values = self.get_all(name)
        return values[-1] if values else default

    def get_all(self, name: str) -> list[bytes | None]:
        """Returns every value of the header, in order."""
        return [value for found, value in self._pairs if found == name]

    def items(self) -> list[tuple[str, bytes | None]]:
        """Returns every `(name, value)` pair, in order."""
        return list(self._pairs)

    def __getitem__(self, name: str) -> bytes | None:
        if name not in self:
            raise KeyError(name)
        return self.get(name)

    def __contains__(self, name: object) -> bool:
        return any(found == name for found, _ in self._pairs)

    def __iter__(self) -> Iterator[tuple[str, bytes | None]]:
        return iter(self._pairs)

    def __len__(self) -> int:
        return len(self._pairs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Headers) and self.items() == other.items()

    def __repr__(self) -> str:
        return f"<Headers {[name for name, _ in self._pairs]}>"


HeadersLike = Mapping[str, str | bytes | None] | Iterable[tuple[str, str | bytes | None]]


class Message(msgspec.Struct, frozen=True, gc=False):
    """A message's envelope, which a handler gets by annotating a parameter with this class.

    `id` is the same in every delivery, retry and replay. `attempt` is 1 on the first try, and counts free tries too.
    `source` is the consumer's, also on a retry. `replayed` is true if an operator sent it again from the dead letters.

    `read_from`, `partition` and `position` say where this delivery was read: the source or a retry destination, and an
    offset, a row or a delivery tag.

    `timestamp` is when it was published, in epoch seconds, or `None` if its publisher did not say. `routing_key` and
    `properties` are AMQP's, so other brokers give `None` and an empty mapping. No retry or replay changes these three.
    """

    body: bytes | None
    key: bytes | None
    headers: Headers
    source: str
    attempt: int
    replayed: bool
    partition: int | None = None
    position: int | None = None
    read_from: str | None = None
    id: str = ""
    timestamp: float | None = None
    routing_key: str | None = None
    properties: Mapping[str, Any] = NO_PROPERTIES

    def __repr__(self) -> str:
        # Bodies and keys stay out, since a repr ends up in logs and error text.
        return f"<Message from {self.source}, attempt {self.attempt}>"


def to_bytes(value: str | bytes | None, name: str) -> bytes | None:
    """Encodes a key or a header's value. `name` says which, in the error for a wrong type."""
    if isinstance(value, str):
        return value.encode()
    if value is None or isinstance(value, bytes):
        return value
    raise TypeError(f"{name} must be str, bytes or None, not {type(value).__name__}: convert it, as with str(...).")


def to_pairs(headers: HeadersLike) -> list[tuple[str, bytes | None]]:
    """Converts the headers that a user gave to a list of names and bytes."""
    pairs = []
    for name, value in headers.items() if isinstance(headers, Mapping) else headers:
        if not isinstance(name, str):
            raise TypeError(f"A header's name must be str, not {type(name).__name__}.")
        pairs.append((name, to_bytes(value, f"The header {name!r}")))
    return pairs
