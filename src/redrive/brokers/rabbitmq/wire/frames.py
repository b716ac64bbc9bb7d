"""Messages as AMQP frames, with their properties left as bytes.

pika's own decoding widens field types, and rejects a message whose headers nest deeply. A copy must be exact.
It also takes three times as long as this to read a delivery, and four times as long to write a publish or an ack.
"""

import struct
from collections.abc import Callable

from pika import amqp_object, spec
from pika.frame import Method

# The payloads of a message's method frame and header frame, and its body.
Content = tuple[bytes, bytes, bytes]

CONSUMER_TAG = "redrive"
# Where the properties begin in a header frame's payload.
PROPERTIES_AT = 12
# What a frame adds to its payload.
OVERHEAD = 8

_PREFIX = struct.Struct(">BHI")
_HEADER = struct.Struct(">cBHIHHQ")
_ACK = struct.Struct(">BHIIQ?B")
_DELIVERY = struct.Struct(f">{5 + len(CONSUMER_TAG)}xQ?")
_END = bytes([spec.FRAME_END])
_DELIVER = spec.Basic.Deliver.INDEX.to_bytes(4)
_WITH_CONTENT = (_DELIVER, spec.Basic.Return.INDEX.to_bytes(4))

# The tag and the redelivered flag, from a delivery's method payload.
tag_and_flag: Callable[[bytes], tuple[int, bool]] = _DELIVERY.unpack_from


class Splitter:
    """Cuts the incoming stream into messages and methods. Channel 0 is pika's."""

    def __init__(self, to_pika: Callable[[bytes], None]) -> None:
        self._to_pika = to_pika
        self._rest = b""
        # For each channel: the method, the header, then the body's pieces so far.
        self._partial: dict[int, list[bytes]] = {}
        self._missing: dict[int, int] = {}

    def split(self, data: bytes) -> tuple[dict[int, list[Content]], list[tuple[int, Content]]]:
        """Returns the deliveries by channel, and all else in order. A plain method has an empty header and body."""
        data = self._rest + data
        deliveries: dict[int, list[Content]] = {}
        others: list[tuple[int, Content]] = []
        partial, missing, unpack = self._partial, self._missing, _PREFIX.unpack_from
        start, end = 0, len(data)
        while start + OVERHEAD <= end:
            kind, channel, size = unpack(data, start)
            stop = start + size + OVERHEAD
            if stop > end:
                break
            payload = data[start + 7 : stop - 1]
            if not channel:
                self._to_pika(data[start:stop])
            elif kind == 1:
                if payload.startswith(_WITH_CONTENT):
                    partial[channel] = [payload]
                else:
                    others.append((channel, (payload, b"", b"")))
            else:
                pieces = partial[channel]
                pieces.append(payload)
                left = missing[channel] = int.from_bytes(payload[4:12]) if kind == 2 else missing[channel] - size
                if not left:
                    content = pieces[0], pieces[1], b"".join(pieces[2:])
                    del partial[channel]
                    if pieces[0].startswith(_DELIVER):
                        deliveries.setdefault(channel, []).append(content)
                    else:
                        others.append((channel, content))
            start = stop
        self._rest = data[start:]
        return deliveries, others


def decode_method(payload: bytes) -> amqp_object.Method:
    method = spec.methods[int.from_bytes(payload[:4])]()
    method.decode(payload, 4)
    return method


def publish_opening(channel: int, exchange: str, routing_key: str | bytes) -> bytes:
    """The method frame of a mandatory publish, short of its last byte."""
    return Method(channel, spec.Basic.Publish(0, exchange, routing_key, mandatory=True)).marshal()[:-1]


def add_message(pieces: list[bytes], channel: int, opening: bytes, properties: bytes, body: bytes, most: int) -> None:
    """Adds a publish to `pieces`. `most` is the largest payload of a frame."""
    header = _HEADER.pack(_END, 2, channel, PROPERTIES_AT + len(properties), 60, 0, len(body))
    pieces += opening, header, properties, _END
    for start in range(0, len(body), most):
        chunk = body[start : start + most]
        pieces += _PREFIX.pack(3, channel, len(chunk)), chunk, _END


def ack(channel: int, tag: int, multiple: bool = False) -> bytes:
    return _ACK.pack(1, channel, 13, spec.Basic.Ack.INDEX, tag, multiple, spec.FRAME_END)


def reject(channel: int, tag: int) -> bytes:
    return Method(channel, spec.Basic.Reject(tag, requeue=False)).marshal()
