"""Messages as AMQP frames, with their properties left as bytes.

pika's own decoding widens field types, and rejects a message whose headers nest deeply. A copy must be exact.
It also takes three times as long as this to read a delivery, and four times as long to write a publish or an ack.
"""

import struct
from collections import defaultdict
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
# Every consumer tag has the same length, so that a delivery's tag is at a fixed place.
CONSUMER_TAG = "redrive-{:06x}"
# Where the properties begin in a header frame's payload.
PROPERTIES_AT = 12
# What a frame adds to its payload.
OVERHEAD = 8

_METHOD, _HEADER, _BODY, _HEARTBEAT = _KINDS = 1, 2, 3, 8
_SMALLEST_HEADER = PROPERTIES_AT + 2
_PREFIX = struct.Struct(">BHI")
_HEADER_START = struct.Struct(">cBHIHHQ")
_body_size = struct.Struct(">4xQ").unpack_from
_ACK = struct.Struct(">BHIIQ?B")
_DELIVERY = struct.Struct(f">{5 + len(CONSUMER_TAG.format(0))}xQ?")
_END_BYTE = spec.FRAME_END
_END = bytes([_END_BYTE])
_DELIVER = spec.Basic.Deliver.INDEX.to_bytes(4)
_WITH_CONTENT = (_DELIVER, spec.Basic.Return.INDEX.to_bytes(4))

# The tag and the redelivered flag, from a delivery's method payload.
tag_and_flag: Callable[[bytes], tuple[int, bool]] = _DELIVERY.unpack_from


class _Incoming:
    """The message that is on its way on one channel."""

    __slots__ = ("body", "expects", "header", "method", "missing")

    def __init__(self) -> None:
        # The kind of frame that must come next, and the bytes of body that are still to come.
        self.expects = _METHOD
        self.missing = 0
        self.method = self.header = b""
        self.body: list[bytes] = []


class FrameParser:
    """Cuts the incoming bytes into deliveries and other commands."""

    def __init__(self) -> None:
        self._rest = b""
        self._incoming: defaultdict[int, _Incoming] = defaultdict(_Incoming)

    def parse(self, received: bytes | memoryview) -> tuple[dict[int, list[Content]], list[Command]]:
        """Returns the deliveries by channel, and all else in order. After a `FrameError` the parser is of no use."""
        data = self._rest + received
        deliveries: dict[int, list[Content]] = defaultdict(list)
        commands: list[Command] = []
        incoming, unpack = self._incoming, _PREFIX.unpack_from
        start, end = 0, len(data)
        while start + OVERHEAD <= end:
            kind, channel, size = unpack(data, start)
            last = start + 7 + size
            if last >= end and kind in _KINDS:
                break
            if last >= end or data[last] != _END_BYTE:
                raise FrameError("it sent a malformed frame")
            payload, start, message = data[start + 7 : last], last + 1, incoming[channel]
            if kind == message.expects == _METHOD:
                if payload[:4] in _WITH_CONTENT:
                    message.method, message.expects = payload, _HEADER
                else:
                    commands.append((channel, _decode_method(payload), b""))
                continue
            if kind == message.expects == _HEADER and size >= _SMALLEST_HEADER:
                message.header, message.expects = payload, _BODY
                (message.missing,) = _body_size(payload)
            elif kind == message.expects == _BODY and size <= message.missing:
                message.body.append(payload)
                message.missing -= size
            else:
                _require_heartbeat(kind)
                continue
            if message.missing:
                continue
            message.expects = _METHOD
            if message.method[3] == _DELIVER[3]:
                deliveries[channel].append((message.method, message.header, b"".join(message.body)))
            else:
                commands.append((channel, _decode_method(message.method), message.header))
            message.body.clear()
        self._rest = data[start:]
        return deliveries, commands


def _require_heartbeat(kind: int) -> None:
    if kind != _HEARTBEAT:
        raise FrameError("it sent a frame that was out of place")


def exchange_and_key(method: bytes) -> tuple[bytes, bytes]:
    """The exchange and the routing key, from a delivery's method payload."""
    exchange_at = _DELIVERY.size + 1
    key_at = exchange_at + method[exchange_at - 1] + 1
    return method[exchange_at : key_at - 1], method[key_at : key_at + method[key_at - 1]]


def _decode_method(payload: bytes) -> amqp_object.Method:
    """The method in a method frame's payload."""
    try:
        method = spec.methods[int.from_bytes(payload[:4])]()
        method.decode(payload, 4)
    except (AMQPError, LookupError, struct.error) as error:
        raise FrameError("it sent a malformed method") from error
    return method


def method_frame(channel: int, method: amqp_object.Method) -> bytes:
    """The frame that carries the method."""
    return Method(channel, method).marshal()


def publish_opening(channel: int, exchange: str, routing_key: str | bytes) -> bytes:
    """The method frame of a mandatory publish, short of its last byte."""
    return method_frame(channel, spec.Basic.Publish(0, exchange, routing_key, mandatory=True))[:-1]


def add_message(pieces: list[bytes], channel: int, opening: bytes, properties: bytes, body: bytes, most: int) -> None:
    """Adds a publish to `pieces`. `most` is the largest payload of a frame."""
    header = _HEADER_START.pack(_END, _HEADER, channel, PROPERTIES_AT + len(properties), 60, 0, len(body))
    pieces += opening, header, properties, _END
    start = 0
    while chunk := body[start : start + most]:
        pieces += _PREFIX.pack(_BODY, channel, len(chunk)), chunk, _END
        start += most


def ack(channel: int, tag: int, multiple: bool = False) -> bytes:
    """The frame that acknowledges a delivery, or with `multiple` all up to it."""
    return _ACK.pack(_METHOD, channel, 13, spec.Basic.Ack.INDEX, tag, multiple, _END_BYTE)


def reject(channel: int, tag: int) -> bytes:
    """The frame that has RabbitMQ dead-letter a delivery."""
    return method_frame(channel, spec.Basic.Reject(tag, requeue=False))
