"""Messages as AMQP frames, with their properties left as bytes.

pika's own decoding widens field types, and rejects a message whose headers nest deeply. A copy must be exact.
It also takes three times as long as this to read a delivery, and four times as long to write a publish or an ack.
"""

import struct
from collections.abc import Callable

from pika import amqp_object, spec
from pika.exceptions import AMQPError
from pika.frame import Heartbeat, Method, ProtocolHeader

from redrive.brokers.rabbitmq.wire.errors import FrameError

# The payloads of a message's method frame and header frame, and its body.
Content = tuple[bytes, bytes, bytes]
# Anything but a delivery: its channel, its method and, for a returned message, the payload of its header frame.
Command = tuple[int, amqp_object.Method, bytes]

PROTOCOL_HEADER = ProtocolHeader().marshal()
HEARTBEAT = Heartbeat().marshal()
CONSUMER_TAG = "redrive"
# Where the properties begin in a header frame's payload.
PROPERTIES_AT = 12
# What a frame adds to its payload.
OVERHEAD = 8

_METHOD, _HEADER, _BODY, _HEARTBEAT = _KINDS = 1, 2, 3, 8
_SMALLEST_HEADER = PROPERTIES_AT + 2
_PREFIX = struct.Struct(">BHI")
_HEADER_START = struct.Struct(">cBHIHHQ")
_ACK = struct.Struct(">BHIIQ?B")
_DELIVERY = struct.Struct(f">{5 + len(CONSUMER_TAG)}xQ?")
_END_BYTE = spec.FRAME_END
_END = bytes([_END_BYTE])
_DELIVER = spec.Basic.Deliver.INDEX.to_bytes(4)
_WITH_CONTENT = (_DELIVER, spec.Basic.Return.INDEX.to_bytes(4))

# The tag and the redelivered flag, from a delivery's method payload.
tag_and_flag: Callable[[bytes], tuple[int, bool]] = _DELIVERY.unpack_from


class FrameParser:
    """Cuts the incoming bytes into deliveries and other commands."""

    def __init__(self) -> None:
        self._rest = b""
        # For each channel with a message on its way: the payloads so far, and the bytes of body still to come.
        self._partial: dict[int, list[bytes]] = {}
        self._missing: dict[int, int] = {}

    def parse(self, received: bytes | memoryview) -> tuple[dict[int, list[Content]], list[Command]]:
        """Returns the deliveries by channel, and all else in order. After a `FrameError` the parser is of no use."""
        data = self._rest + received
        deliveries: dict[int, list[Content]] = {}
        commands: list[Command] = []
        partial, missing, unpack = self._partial, self._missing, _PREFIX.unpack_from
        start, end = 0, len(data)
        while start + OVERHEAD <= end:
            kind, channel, size = unpack(data, start)
            stop = start + size + OVERHEAD
            if stop > end and kind in _KINDS:
                break
            if stop > end or data[stop - 1] != _END_BYTE:
                raise FrameError("it sent a malformed frame")
            payload, start = data[start + 7 : stop - 1], stop
            pieces = partial.get(channel)
            if kind == _METHOD and not pieces:
                if payload.startswith(_WITH_CONTENT):
                    partial[channel] = [payload]
                else:
                    commands.append((channel, decode_method(payload), b""))
                continue
            if kind == _HEADER and pieces and len(pieces) == 1 and size >= _SMALLEST_HEADER:
                left = int.from_bytes(payload[4:PROPERTIES_AT])
            elif kind == _BODY and pieces and len(pieces) > 1 and size <= missing[channel]:
                left = missing[channel] - size
            elif kind == _HEARTBEAT:
                continue
            else:
                raise FrameError("it sent a frame that was out of place")
            pieces.append(payload)
            if left:
                missing[channel] = left
                continue
            del partial[channel]
            if pieces[0].startswith(_DELIVER):
                deliveries.setdefault(channel, []).append((pieces[0], pieces[1], b"".join(pieces[2:])))
            else:
                commands.append((channel, decode_method(pieces[0]), pieces[1]))
        self._rest = data[start:]
        return deliveries, commands


def decode_method(payload: bytes) -> amqp_object.Method:
    try:
        method = spec.methods[int.from_bytes(payload[:4])]()
        method.decode(payload, 4)
    except (AMQPError, LookupError, struct.error) as error:
        raise FrameError("it sent a malformed method") from error
    return method


def method_frame(channel: int, method: amqp_object.Method) -> bytes:
    return Method(channel, method).marshal()


def publish_opening(channel: int, exchange: str, routing_key: str | bytes) -> bytes:
    """The method frame of a mandatory publish, short of its last byte."""
    return method_frame(channel, spec.Basic.Publish(0, exchange, routing_key, mandatory=True))[:-1]


def add_message(pieces: list[bytes], channel: int, opening: bytes, properties: bytes, body: bytes, most: int) -> None:
    """Adds a publish to `pieces`. `most` is the largest payload of a frame."""
    header = _HEADER_START.pack(_END, _HEADER, channel, PROPERTIES_AT + len(properties), 60, 0, len(body))
    pieces += opening, header, properties, _END
    for start in range(0, len(body), most):
        chunk = body[start : start + most]
        pieces += _PREFIX.pack(_BODY, channel, len(chunk)), chunk, _END


def ack(channel: int, tag: int, multiple: bool = False) -> bytes:
    return _ACK.pack(_METHOD, channel, 13, spec.Basic.Ack.INDEX, tag, multiple, _END_BYTE)


def reject(channel: int, tag: int) -> bytes:
    return method_frame(channel, spec.Basic.Reject(tag, requeue=False))
