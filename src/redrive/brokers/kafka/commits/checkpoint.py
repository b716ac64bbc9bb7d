"""What a commit says about a partition, and how its metadata is written and read."""

import re
import zlib
from base64 import b64decode, b64encode
from bisect import bisect_left
from itertools import accumulate
from operator import sub
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from redrive.brokers.kafka.commits.crashes import Evidence
from redrive.brokers.records import Tries
from redrive.brokers.shared.suspicion import has_ended_a_process

VERSION = 1
# A stock broker allows 4,096, and the client adds one.
BUDGET = 4000
_FRAME = re.compile(r"redrive:([0-9]{1,6}):(.*)", re.DOTALL)
# Where not everything fits, this many messages' tries come before the list of finished ones.
_FEW_TRIES = 64

_Offset = Annotated[int, Meta(ge=0)]
_Step = Annotated[int, Meta(ge=1)]


class Checkpoint(Struct):
    """What is finished in a partition: everything before `end` except for `unfinished`, and nothing after."""

    # The committed offset: the lowest that is unfinished.
    offset: int
    end: int
    # These are in rising order.
    unfinished: list[int] = []
    # Unfinished messages with a history: their tries, and whether they must run alone.
    histories: dict[int, tuple[Tries, bool]] = {}
    evidence: Evidence = Evidence()
    topic_id: str = ""
    cluster_id: str = ""
    # How many partitions the topic had when the group began to read it, or 0 if that is unknown.
    original_partitions: int = 0


class _Stored(Struct, array_like=True):
    offset: _Offset
    topic_id: str
    evidence: Evidence
    # From `offset` to each later unfinished offset in turn, and then to the end.
    steps: list[_Step]
    # Distances from `offset`.
    histories: list[tuple[_Offset, Tries, bool]]
    # Commits by earlier releases end before these, and those releases ignore them.
    cluster_id: str = ""
    original_partitions: _Offset = 0


class NewerFormat(Exception):
    """A later version of redrive wrote the metadata."""


_decode = msgspec.msgpack.Decoder(_Stored).decode


def write(checkpoint: Checkpoint, budget: int = BUDGET) -> tuple[str, bool]:
    """The metadata, and whether it names every finished message. One that it leaves out is only delivered again."""
    marks = _marks(checkpoint)
    histories = sorted(checkpoint.histories.items(), key=lambda item: (not has_ended_a_process(item[1][0]), item[0]))
    mark_count, history_count = len(marks), min(len(histories), budget)
    while len(text := _pack(checkpoint, marks[:mark_count], histories[:history_count])) > budget:
        share = 0.9 * budget / len(text)
        if history_count > _FEW_TRIES:
            history_count = max(_FEW_TRIES, int(history_count * share * 0.7))
        elif mark_count > 1:
            mark_count = max(1, int(mark_count * share))
        elif history_count:
            history_count //= 2
        else:
            return "", len(marks) == 1
    return text, mark_count == len(marks)


def read(offset: int, metadata: str) -> Checkpoint:
    """The checkpoint in a commit. Metadata that is foreign, damaged or for another offset says nothing more."""
    nothing = Checkpoint(offset, offset)
    if not (frame := _FRAME.fullmatch(metadata.rstrip("\0"))):
        return nothing
    if int(frame[1]) > VERSION:
        raise NewerFormat
    try:
        stored = _decode(zlib.decompress(b64decode(frame[2], validate=True)))
    except (ValueError, zlib.error, RecursionError):
        return nothing
    if stored.offset != offset or int(frame[1]) != VERSION:
        return nothing
    *unfinished, end = accumulate(stored.steps, initial=offset)
    histories = {offset + distance: (tries, suspect) for distance, tries, suspect in stored.histories}
    return Checkpoint(
        offset,
        end,
        unfinished,
        histories,
        stored.evidence,
        stored.topic_id,
        stored.cluster_id,
        stored.original_partitions,
    )


def _marks(checkpoint: Checkpoint) -> list[int]:
    """The unfinished offsets and then the end, which is drawn back over any unbroken run just before it."""
    marks = [*checkpoint.unfinished, checkpoint.end]
    last = len(marks) - 1
    return marks[: 1 + bisect_left(range(last), checkpoint.end - last, key=lambda index: marks[index] - index)]


def _pack(checkpoint: Checkpoint, marks: list[int], histories: list[tuple[int, tuple[Tries, bool]]]) -> str:
    stored = _Stored(
        checkpoint.offset,
        checkpoint.topic_id,
        checkpoint.evidence,
        list(map(sub, marks[1:], marks)),
        [(offset - checkpoint.offset, tries, suspect) for offset, (tries, suspect) in histories],
        checkpoint.cluster_id,
        checkpoint.original_partitions,
    )
    # Scattered steps have no repeats worth searching for, but histories do.
    strategy = zlib.Z_RLE if len(marks) > 8 * len(histories) else zlib.Z_DEFAULT_STRATEGY
    packer = zlib.compressobj(level=1, memLevel=6, strategy=strategy)
    packed = packer.compress(msgspec.msgpack.encode(stored)) + packer.flush()
    return f"redrive:{VERSION}:{b64encode(packed).decode()}"
