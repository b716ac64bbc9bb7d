"""The records of a parking lot, in MessagePack. A record is never changed: it is written once, and later deleted.

So a process that was frozen, and writes once more after its shard has gone to another, can cause a repeat but no loss.
All that a new owner needs is in the records' keys, and only a chunk has a value.
"""

import hashlib
import zlib
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from redrive.brokers.port import ParkingLot
from redrive.brokers.records import UNTRIED, Delivery, Shard, Tries
from redrive.values import refuse_newer

_VERSION = 1
# A record's number is a count that rises in its lot, followed by this many random bits that stand for its writer.
WRITER_BITS = 24
CLOCK_SKEW = 30.0
LONGEST_PLAIN_ID = 64


class Blocker(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """The dead letter that a lane waits behind."""

    hold_id: str
    # Epoch time.
    since: float
    # How far its writer had read the audit log.
    heard_to: int
    # Whether that log is in the `--state` database. A release that is written anywhere else is never heard.
    in_state: bool = False

    def is_freed_by(self, position: int, at: float) -> bool:
        """Whether a release that names this hold is meant for it, and not for an earlier letter of the same message.

        Where the two clocks cannot say which came first, the release's position in the log does.
        """
        return at > self.since + CLOCK_SKEW or (at >= self.since - CLOCK_SKEW and position > self.heard_to)


class Chunk(Struct, frozen=True, array_like=True, tag=1, gc=False):
    """The key of a record whose value is a run of one lane's messages."""

    lane: bytes
    number: int
    count: int
    size: int
    # Epoch time.
    parked_at: float


class LaneStatus(Struct, frozen=True, array_like=True, tag=2, gc=False):
    """The key of a record that says how a lane stands. The one with the highest number holds."""

    lane: bytes
    number: int = 0
    blocker: Blocker | None = None
    # Pairs of a chunk's number and how many of its messages are finished. So are its writer's earlier chunks.
    progress: tuple[tuple[int, int], ...] = ()
    # The epoch time before which the lane must not run, or 0.
    due: float = 0.0
    # What `Receiver.annotate` would store for the first unfinished message, if anything.
    tries: Tries | None = None
    suspect: bool = False
    # Whether a process has some of its messages in hand. A new owner that finds this counts an unclean end.
    running: bool = False
    unclean_ends: int = 0


class _Message(Struct, array_like=True, omit_defaults=True, gc=False):
    position: int
    key: bytes | None
    body: bytes | None
    size: int
    # What `ParkingLot.pack` returned.
    extra: bytes
    headers: Sequence[tuple[bytes, bytes | None]] = ()
    tries: Tries | None = None
    suspect: bool = False
    replayed: bool = False


_encode = msgspec.msgpack.Encoder().encode
_decode_key = msgspec.msgpack.Decoder(Chunk | LaneStatus).decode
_decode_messages = msgspec.msgpack.Decoder(list[_Message]).decode


def id_of_key(key: bytes) -> bytes:
    """The id of a key's lane. A short key stands for itself, so that looking it up costs no hashing of ours."""
    return key if len(key) <= LONGEST_PLAIN_ID else hashlib.blake2b(key).digest() + zlib.crc32(key).to_bytes(4)


def checksum_of(lane_id: bytes) -> int:
    """The CRC-32 of the key that a lane's id stands for. It tells a broker that deals keys out where the lane goes."""
    return zlib.crc32(lane_id) if len(lane_id) <= LONGEST_PLAIN_ID else int.from_bytes(lane_id[-4:])


def hold_id(message_id: str, key: bytes | None) -> str:
    """Names a dead letter's hold on its key. The key is part of it, since some producers give many messages one id."""
    return f"{message_id}#{zlib.crc32(key or b''):x}"


def encode_key(record: Chunk | LaneStatus) -> bytes:
    """The version's byte, and then the record."""
    return b"%c%b" % (_VERSION, _encode(record))


def decode_key(key: bytes) -> Chunk | LaneStatus | None:
    """Decodes a record's key, or returns `None` for whatever another program has put in the lot."""
    if key and key[0] < ord(" "):
        refuse_newer(key[0], _VERSION, "A parking lot")
    try:
        record: Chunk | LaneStatus = _decode_key(key[1:])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return record if encode_key(record) == key else None


def encode_chunk(deliveries: Sequence[Delivery], lot: ParkingLot) -> bytes:
    """The value of a chunk."""
    pack = lot.pack
    return _encode(
        [
            _Message(
                each.position,
                each.key,
                each.body,
                each.size,
                pack(each),
                each.headers and [(name.encode(errors="surrogateescape"), value) for name, value in each.headers],  # type: ignore[arg-type]
                None if each.tries is UNTRIED else each.tries,
                each.suspect,
                each.replayed,
            )
            for each in deliveries
        ]
    )


def decode_chunk(value: bytes, shard: Shard) -> list[Delivery]:
    """A chunk's messages. Each one's `raw` is what `ParkingLot.pack` returned for it."""
    return [
        Delivery(
            shard,
            each.position,
            each.key,
            each.body,
            each.headers and [(name.decode(errors="surrogateescape"), value) for name, value in each.headers],  # type: ignore[arg-type]
            each.size,
            each.extra,
            each.tries or UNTRIED,
            0.0,
            each.replayed,
            each.suspect,
        )
        for each in _decode_messages(value)
    ]
