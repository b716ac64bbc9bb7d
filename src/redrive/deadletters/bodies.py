"""A body that people cannot read as it is, such as Avro, as its handler would get it."""

import re

import msgspec

from redrive.brokers.records import Delivery, Letter, Shard
from redrive.codecs.waiting import after_lookups_sync
from redrive.consumer import Consumer

_CONTROL_CODE = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f]")


def decoded_body(letter: Letter, consumer: Consumer) -> str | None:
    """Returns a binary body as indented JSON, or `None` if it is readable already or does not decode."""
    if letter.body is None or _is_readable(letter.body):
        return None
    delivery = Delivery(Shard(letter.origin.source), 0, letter.key, letter.body, letter.headers, 0)
    try:
        value = after_lookups_sync(lambda: consumer.binding.decode(delivery))
        plain = msgspec.to_builtins(value, enc_hook=lambda other: getattr(other, "__dict__", str(other)), str_keys=True)
        return (
            None if isinstance(value, bytes | str | None) else msgspec.json.format(msgspec.json.encode(plain)).decode()
        )
    except Exception:  # The codec is the user's, and this may be the very body that it failed on.
        return None


def _is_readable(body: bytes) -> bool:
    """Returns whether a body is text. A binary format is often valid UTF-8 too, but holds control codes."""
    try:
        return not _CONTROL_CODE.search(body.decode())
    except UnicodeDecodeError:
        return False
