"""Asks a lot's owner for its records, which nobody else can see.

The request goes through the lot's own queue. The answer comes by direct reply-to, which needs no queue to be declared.
"""

import asyncio
import secrets
from collections.abc import Callable, Collection, Mapping

import msgspec

from redrive.brokers.rabbitmq.parking.entries import ENTRY_SIZE, encode_request
from redrive.brokers.rabbitmq.publisher import Publisher
from redrive.brokers.rabbitmq.wire import frames
from redrive.brokers.rabbitmq.wire.buffer import DeliveryBuffer
from redrive.brokers.rabbitmq.wire.connection import Connection
from redrive.brokers.rabbitmq.wire.errors import Closed
from redrive.brokers.rabbitmq.wire.properties import MESSAGE_ID, REPLY_TO, short, write_properties
from redrive.brokers.shared.tasks import wait_at_most

_DIRECT_REPLY_TO = "amq.rabbitmq.reply-to"
_POLL_INTERVAL = 0.1
_ANSWER_TIMEOUT = 15.0

# The number of a piece of the answer, the count of pieces, and its bytes.
_Piece = tuple[int, int, bytes]


def send_answer(publisher: Publisher, reply_to: bytes, records: Mapping[bytes, bytes]) -> None:
    """Sends the records in pieces. The one who asked may have gone, so a failure is ignored."""
    if not reply_to.startswith(_DIRECT_REPLY_TO.encode()):
        return
    data = msgspec.msgpack.encode(records)
    starts = range(0, len(data), ENTRY_SIZE)
    for number, start in enumerate(starts):
        properties = write_properties({MESSAGE_ID: short(secrets.token_hex(8).encode())}, {})
        piece = msgspec.msgpack.encode((number, len(starts), data[start : start + ENTRY_SIZE]))
        publisher.send("", reply_to, properties, piece).add_done_callback(asyncio.Future.exception)


async def ask_owner(
    connection: Connection, queue: str, wanted: Collection[bytes], is_coming: Callable[[], bool]
) -> dict[bytes, bytes]:
    """The lot's records. It waits a limited time, except while `is_coming`. Raises `Closed`."""
    arrived = asyncio.Event()
    buffer, channel = DeliveryBuffer(arrived.set), await connection.channel()
    await channel.consume(_DIRECT_REPLY_TO, buffer, 0, no_ack=True)
    request: list[bytes] = []
    properties = write_properties({REPLY_TO: short(_DIRECT_REPLY_TO.encode())}, {})
    opening = frames.publish_opening(channel.number, "", queue)
    frames.add_message(request, channel.number, opening, properties, encode_request(wanted), connection.max_payload)
    channel.send(b"".join(request))

    pieces: dict[int, bytes] = {}
    count, waited = 1, 0.0
    while len(pieces) < count:
        if channel.error:
            raise channel.error
        if connection.blocked_by:
            raise Closed(f"RabbitMQ has blocked publishing: {connection.blocked_by}")
        waited = 0.0 if is_coming() else waited + _POLL_INTERVAL
        if waited > _ANSWER_TIMEOUT:
            raise Closed("the process that holds it does not answer")
        if not buffer.count:
            await wait_at_most(_POLL_INTERVAL, arrived)
        arrived.clear()
        for _, _, body in await buffer.take(1000, 2**24):
            number, count, data = msgspec.msgpack.decode(body, type=_Piece)
            pieces[number], waited = data, 0.0
    return msgspec.msgpack.decode(b"".join([pieces[number] for number in range(count)]), type=dict[bytes, bytes])
