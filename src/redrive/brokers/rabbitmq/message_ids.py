"""The ids of messages and dead letters, which AMQP does not require a publisher to give."""

import hashlib

import msgspec

from redrive.brokers.rabbitmq.envelope import FAILURE, FAILURE_METADATA, bytes_of, fingerprint, unwrap
from redrive.brokers.rabbitmq.past_failures import (
    ORIGINAL_ROUTING_KEY,
    first_address,
    is_letter,
    is_returned,
    read_failure_header,
)
from redrive.brokers.rabbitmq.topology.layout import Layout
from redrive.brokers.rabbitmq.wire.frames import Content
from redrive.brokers.rabbitmq.wire.properties import (
    DELIVERY_MODE,
    EXPIRATION,
    HEADERS,
    MESSAGE_ID,
    USER_ID,
    Table,
    field_bytes,
    read_properties,
    read_table,
)
from redrive.brokers.records import Origin
from redrive.errors import ConfigError

# Headers that a failure, a shovel or a federation link may add to a message on its way.
_ADDED_ON_THE_WAY = FAILURE_METADATA | {b"x-shovelled", b"x-shovelled-timestamp", b"x-received-from"}


def letter_id(content: Content, fields: Table) -> str:
    """The id that we gave a dead letter, or else its fingerprint. `fields` are its headers."""
    try:
        header = read_failure_header(fields)
    except ConfigError:
        header = None
    return header.id if header and header.id and is_letter(header) else fingerprint(content).hex()


def keeps_id_if_rejected(content: Content, layout: Layout) -> bool:
    """Whether a reject would keep its id. RabbitMQ's dead-lettering can change an id that comes from content."""
    table = read_table(content[1])[0]
    return bool(given_id(content)) or not (b"CC" in table or FAILURE in table or is_returned(table, layout))


def message_id(content: Content, layout: Layout, *, has_failed: bool, offset: int | None = None) -> str:
    """The AMQP message id. A message without one is known by its `offset` in a stream, or else by its content.

    `has_failed` says that it came from the retry queue or a dead-letter queue. Every copy has its original's id.
    """
    if given := given_id(content):
        return given
    table = read_table(content[1])[0]
    record_fields = table if has_failed or is_returned(table, layout) else {}
    if header := read_failure_header(record_fields):
        if header.digest:
            return header.digest
        offset = header.position
    return Origin(layout.source.name, None, offset).id or _content_digest(content, record_fields, layout)


def given_id(content: Content) -> str:
    """The `message_id` property, or "" if the publisher set none."""
    return read_properties(content[1]).get(MESSAGE_ID, b"")[1:].decode(errors="backslashreplace")


def _content_digest(content: Content, record_fields: Table, layout: Layout) -> str:
    """A digest of a message as it was first published, which leaves out all that a retry or a replay changes."""
    key, body, pairs = unwrap(*read_table(content[1]), content[2], failed=True)
    address = first_address(content, record_fields, layout)
    properties = read_properties(content[1])
    for flag in (HEADERS, DELIVERY_MODE, USER_ID, EXPIRATION):
        properties.pop(flag, None)
    headers = [(bytes_of(name), value) for name, value in pairs]
    lasting = sorted((header for header in headers if header[0] not in _ADDED_ON_THE_WAY), key=lambda it: it[0])
    parts = key, body, lasting, properties, field_bytes(address[ORIGINAL_ROUTING_KEY])
    return hashlib.blake2b(msgspec.msgpack.encode(parts), digest_size=16).hexdigest()
