"""The frame parser reads what pika writes, and meets any other bytes with a `FrameError`."""

import random
from collections import Counter, defaultdict
from itertools import pairwise

import pytest
from pika import BasicProperties, spec
from pika.frame import Body, Header, Heartbeat, Method

from redrive.brokers.rabbitmq.wire.errors import FrameError
from redrive.brokers.rabbitmq.wire.frames import FrameParser

DELIVER = spec.Basic.Deliver("redrive", 1, False, "exchange", "key")
METHODS = [
    spec.Basic.Ack(7, multiple=True),
    spec.Queue.DeclareOk("queue", 3, 1),
    spec.Channel.Close(404, "NOT_FOUND", 50, 10),
    spec.Connection.Start(server_properties={"version": "4.2.5", "nested": {"list": [1, True, None, b"\xff"]}}),
]


def traffic(chance):
    """Valid frames of several channels, interleaved, and the bodies and methods that each channel should yield."""
    frames, bodies, methods = defaultdict(list), defaultdict(list), defaultdict(list)
    for _ in range(chance.randint(1, 8)):
        channel = chance.choice([1, 2, 65_535])
        method = chance.choice([DELIVER, DELIVER, DELIVER, spec.Basic.Return(312, "NO_ROUTE", "", "key"), *METHODS])
        frames[channel].append(Method(channel, method))
        if method not in METHODS:
            pieces = [chance.randbytes(chance.randint(1, 40)) for _ in range(chance.randint(0, 3))]
            frames[channel].append(Header(channel, sum(map(len, pieces)), BasicProperties(headers={"a": "b"})))
            frames[channel] += [Body(channel, piece) for piece in pieces]
        if method is DELIVER:
            bodies[channel].append(b"".join(pieces))
        else:
            methods[channel].append(method.NAME)
    frames[0] = [Heartbeat()] * chance.randint(0, 2)
    turns = [channel for channel, own in frames.items() for _ in own]
    chance.shuffle(turns)
    return [frames[channel].pop(0).marshal() for channel in turns], bodies, methods


def parse_in_pieces(stream, chance):
    parser, bodies, methods = FrameParser(), defaultdict(list), defaultdict(list)
    cuts = sorted(chance.randint(0, len(stream)) for _ in range(chance.randint(0, 6)))
    for start, end in pairwise([0, *cuts, None]):
        deliveries, commands = parser.parse(stream[start:end])
        for channel, contents in deliveries.items():
            for _, header, body in contents:
                assert len(body) == int.from_bytes(header[4:12])
                bodies[channel].append(body)
        for channel, method, _ in commands:
            methods[channel].append(method.NAME)
    return bodies, methods


def damaged(frames, chance):
    at = chance.randrange(len(frames))
    frame = bytearray(frames[at])
    spot = chance.randrange(len(frame))
    match chance.choice(["change", "change", "cut", "insert", "shorten", "drop", "repeat"]):
        case "change":
            frame[spot] = chance.choice([0, 1, 2, 3, 8, 255, *b"AFTDfdx", chance.randrange(256)])
        case "cut":
            del frame[spot : spot + chance.randint(1, 9)]
        case "insert":
            frame[spot:spot] = chance.randbytes(chance.randint(1, 9))
        case "shorten":
            payload = frame[7:-1][:spot]
            frame[3:-1] = len(payload).to_bytes(4) + payload
        case "drop":
            frame.clear()
        case "repeat":
            frame *= 2
    return b"".join([*frames[:at], frame, *frames[at + 1 :]])


def test_valid_frames_are_read_the_same_wherever_the_stream_is_cut():
    for seed in range(1000):
        chance = random.Random(seed)
        frames, bodies, methods = traffic(chance)
        assert parse_in_pieces(b"".join(frames), chance) == (bodies, methods), seed


def test_damaged_frames_raise_a_frame_error_or_give_whole_messages():
    errors = Counter()
    for seed in range(10_000):
        chance = random.Random(seed)
        try:
            parse_in_pieces(damaged(traffic(chance)[0], chance), chance)
        except FrameError as error:
            errors[str(error)] += 1
    assert len(errors) == 3, "Each of the parser's checks should have been reached."


@pytest.mark.parametrize("answer", [b"HTTP/1.1 400 Bad Request\r\n", b"AMQP\x00\x01\x00\x00", b"SSH-2.0-OpenSSH\r\n"])
def test_another_protocol_is_refused_without_waiting_for_more(answer):
    with pytest.raises(FrameError):
        FrameParser().parse(answer)
