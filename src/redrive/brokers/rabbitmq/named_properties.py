"""A message's AMQP properties by name, as handlers read them and publishers give them."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from redrive.brokers.amqp_properties import FLAGS, NUMBER_WIDTHS
from redrive.brokers.rabbitmq.envelope import MOVED_PROPERTIES, bytes_of, text_of
from redrive.brokers.rabbitmq.wire.properties import (
    TIMESTAMP,
    Properties,
    field_bytes,
    read_properties,
    read_table,
    short,
)
from redrive.message import FrozenProperties

# AMQP counts seconds, but many publishers write milliseconds. As seconds, this number would be in the year 5138.
_MILLISECONDS_FROM = 10**11


class NamedProperties(FrozenProperties):
    """The properties with which a message was first published. They are decoded when first read."""

    def __init__(self, header: bytes) -> None:
        self._header = header

    @cached_property
    def _values(self) -> Mapping[str, Any]:  # type: ignore[override]
        encoded, table = read_properties(self._header), read_table(self._header)[0]
        values: dict[str, Any] = {}
        for name, flag in FLAGS.items():
            if flag in encoded:
                values[name] = int.from_bytes(encoded[flag]) if name in NUMBER_WIDTHS else text_of(encoded[flag][1:])
            elif flag in MOVED_PROPERTIES and (field := table.get(MOVED_PROPERTIES[flag])):
                values[name] = text_of(field_bytes(field) or b"")
        return values


def encode_named(properties: Mapping[str, Any]) -> Properties:
    """Encodes properties that have been through `checked_properties`."""
    return {
        FLAGS[name]: value.to_bytes(NUMBER_WIDTHS[name]) if name in NUMBER_WIDTHS else short(bytes_of(value))
        for name, value in properties.items()
    }


def published_at(header: bytes) -> float | None:
    """The timestamp property in epoch seconds, if the publisher set it."""
    if not (encoded := read_properties(header).get(TIMESTAMP)):
        return None
    number = int.from_bytes(encoded)
    return number / 1000 if number >= _MILLISECONDS_FROM else float(number)
