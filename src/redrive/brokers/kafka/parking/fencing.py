"""Fences off a lot's former owners, since Kafka lets a process that was frozen or cut off go on writing.

Each owner has an epoch, which its chunks carry, and writes a fence once it has proved that it owns the partition. A
chunk that follows the fence of a higher epoch is void. No commit can have passed its messages, so the new owner got
them from the source. Without the fence, the owner after that would run them again, after newer messages of their key.
"""

from typing import NamedTuple

from confluent_kafka import Message

from redrive.message import HeaderPairs

FENCE_KEY = b"fence"
_HEADER = "redrive-epoch"


class Epoch(NamedTuple):
    """One owner's time with a lot.

    Each topic has epochs of its own, since a chunk that a mirror brings late may be an only copy.
    """

    topic_id: bytes
    number: int

    def headers(self) -> HeaderPairs:
        """The headers of the owner's fence and chunks."""
        return [(_HEADER, b"%b %d" % self)]


def epoch_of(record: Message) -> Epoch | None:
    """The epoch of the record's writer, if it has one."""
    value = dict(record.headers() or ()).get(_HEADER)
    topic_id, _, number = (value if isinstance(value, bytes) else b"").partition(b" ")
    return Epoch(topic_id, int(number)) if number.isdigit() else None
