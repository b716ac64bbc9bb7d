"""The names of AMQP's message properties, and the check of those that a publisher gives."""

from collections.abc import Mapping
from typing import Any

from redrive.errors import ConfigError

# Each property's flag in a header frame. The headers and the delivery mode are left out, since redrive sets them.
FLAGS = {
    "content_type": 1 << 15,
    "content_encoding": 1 << 14,
    "priority": 1 << 11,
    "correlation_id": 1 << 10,
    "reply_to": 1 << 9,
    "expiration": 1 << 8,
    "message_id": 1 << 7,
    "timestamp": 1 << 6,
    "type": 1 << 5,
    "user_id": 1 << 4,
    "app_id": 1 << 3,
}
# The width in bytes of each property that is a number. The others are short strings.
NUMBER_WIDTHS = {"priority": 1, "timestamp": 8}
# RabbitMQ closes the channel of a publisher whose expiration is over ten years.
_MAX_EXPIRATION_MS = 315_360_000_000


def checked_short_string(text: object, what: str) -> str:
    """Returns text that fits an AMQP short string, or raises `ConfigError`."""
    if not isinstance(text, str) or len(text.encode(errors="surrogateescape")) > 255:
        raise ConfigError(f"{what} must be text of at most 255 bytes.")
    return text


def checked_properties(given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a copy of the properties without those that are `None`, or raises `ConfigError`."""
    if not isinstance(given, Mapping):
        raise ConfigError('properties must be a mapping, as in properties={"correlation_id": "7"}.')
    properties = {name: value for name, value in given.items() if value is not None}
    for name, value in properties.items():
        if name not in FLAGS:
            raise ConfigError(f"{name!r} is not a property that can be set. Use headers=, or {', '.join(FLAGS)}.")
        if width := NUMBER_WIDTHS.get(name):
            if not isinstance(value, int) or not 0 <= value < 256**width:
                raise ConfigError(f"The property {name} must be a whole number from 0 to {256**width - 1}.")
        else:
            checked_short_string(value, f"The property {name}")
    expiration = properties.get("expiration", "0")
    if not (expiration.isascii() and expiration.isdigit() and int(expiration) <= _MAX_EXPIRATION_MS):
        raise ConfigError('The property expiration must be up to ten years in milliseconds, as text such as "60000".')
    return properties
