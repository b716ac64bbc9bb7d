"""What a codec must do."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

from redrive.message import HeaderPairs

Decoder = Callable[[bytes, HeaderPairs], Any]


@runtime_checkable
class Codec(Protocol):
    """A format for message bodies, which decodes them for handlers and encodes them for publishing."""

    def decoder(self, kind: Any) -> Decoder:
        """Returns a function that decodes a body and its headers. It is called once, with the handler's annotation.

        That function should raise `BadMessage` naming the field, never its value. Any other error becomes a
        `BadMessage` that gives only its type, except an outage (of a schema registry, say), which stays one.
        """

    def encode(self, value: Any) -> tuple[bytes, HeaderPairs]:
        """Returns a value's body, and any headers that belong to the format."""
