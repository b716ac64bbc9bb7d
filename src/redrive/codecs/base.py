"""What a codec must do."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

from redrive.message import HeaderPairs

Decoder = Callable[[bytes, HeaderPairs], Any]


@runtime_checkable
class Codec(Protocol):
    def decoder(self, kind: Any) -> Decoder:
        """Called once with the handler's annotation. Returns a function of a body and its headers.

        That function should raise `BadMessage` naming the field, never its value. Any other error becomes a
        `BadMessage` that gives only its type, except an outage (of a schema registry, say), which stays one.
        """

    def encode(self, value: Any) -> tuple[bytes, HeaderPairs]:
        """The body, and any headers that belong to the format."""
