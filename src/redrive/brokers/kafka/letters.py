"""Dead letters. Kafka cannot delete one record, so a scan leaves out those that the audit topic marks as removed."""

import hashlib
import zlib
from collections.abc import AsyncGenerator, Collection, Sequence
from contextlib import aclosing, suppress
from typing import TypeVar

import msgspec
from confluent_kafka import Message

from redrive.brokers.kafka.cluster import Cluster
from redrive.brokers.kafka.fetched import PartitionId, headers_of
from redrive.brokers.kafka.headers import FailureHeaders
from redrive.brokers.kafka.names import topic_for
from redrive.brokers.kafka.options import Options
from redrive.brokers.kafka.publisher import Append
from redrive.brokers.kafka.scan import scan
from redrive.brokers.kafka.store import KafkaStore
from redrive.brokers.port import Log
from redrive.brokers.records import LETTER_KINDS, LetterContent, RawLetter, Record
from redrive.brokers.shared.confirmations import all_confirmed
from redrive.brokers.shared.letter_ids import IdRanges
from redrive.brokers.subscription import Subscription, name_of
from redrive.errors import BrokerUnreachable, PublishError, PublishTimedOut
from redrive.message import HeaderPairs
from redrive.values import refuse_newer

_T = TypeVar("_T")

_VERSION = 1
_RANGES_PREFIX, _DIGESTS_PREFIX = b"gone:", b"digests:"
_ID_PREFIX = b"id:"
_DIGEST_SIZE = 8

# A topic's id, a partition number, the first offset, and the offset after the last.
_OffsetRange = tuple[str, int, int, int]
# A topic's id, and the digests of some of its letters end to end.
_Digests = tuple[str, bytes]
# A letter's id and the checksum of its body, and the id of its message.
_MessageId = tuple[tuple[str, int], str]


class StoredLetter(msgspec.Struct, gc=False):
    """A record of a dead-letter topic. It is the `raw` of a `RawLetter`."""

    # A later topic of the same name has another id.
    topic_id: str
    partition: PartitionId
    offset: int
    record: Message
    headers: HeaderPairs
    # Where a replay sends it.
    retry_topic: str
    # The id of a message that had no room for any failure header.
    message_id: str = ""


class DeadLetterTopics:
    """Scans consumers' dead-letter topics, and marks letters as removed. The marks are on Kafka with `--state` too."""

    def __init__(self, cluster: Cluster, options: Options, store: KafkaStore, append: Append) -> None:
        self._cluster = cluster
        self._options = options
        self._store = store
        self._append = append
        self._created: set[Log] = set()
        # The ids of letters that are stored but whose messages' ids are not yet, by their topic and that id.
        self._unmarked: dict[tuple[str, str], str] = {}

    async def scan(self, subscription: Subscription, ids: Collection[str] | None) -> AsyncGenerator[list[RawLetter]]:
        """As `Transport.scan`."""
        kinds = {topic_for(subscription, kind): kind for kind in LETTER_KINDS}
        shared = {name_of(named) for named in (subscription.invalid, subscription.error) if named}
        retry_topic = topic_for(subscription, "retry")
        ranges, digests, message_ids = await self._read_marks(Log.of(subscription, "audit"))
        topics = await self._cluster.topics(kinds, must_see=True)
        topic_ids = {name: topic.id for name, topic in topics.items()}
        removed_elsewhere = _digests_outside(topic_ids.values(), digests)

        partitions = [partition for topic in topics.values() for partition in topic.partitions]
        starts, ends = await self._cluster.starts(partitions), await self._cluster.ends(partitions, stable=True)
        removed, spans, id_ranges = {}, {}, IdRanges(ids, ":")
        for partition in partitions:
            (name, number), start, end = partition, starts[partition], ends[partition]
            removed[partition] = flags = _removal_flags(ranges, topic_ids[name], number, range(start, end))
            if 0 in flags:
                wanted = id_ranges.narrow(f"{name}:{number}", range(start + flags.find(0), end))
                spans[partition] = (wanted.start, wanted.stop)

        async with aclosing(scan(self._options, subscription.group, spans)) as batches:
            async for batch in batches:
                present = [found for found in batch if not removed[found[0]][found[1] - starts[found[0]]]]
                all_headers = headers_of([record for _, _, record in present])
                letters = []
                for (partition, offset, record), headers in zip(present, all_headers, strict=True):
                    name, number = partition
                    letter = StoredLetter(topic_ids[name], partition, offset, record, headers, retry_topic)
                    if message_ids:
                        identity = (f"{name}:{number}:{offset}", zlib.crc32(record.value() or b""))
                        letter.message_id = message_ids.get(identity, "")
                    if not removed_elsewhere or _digest(letter) not in removed_elsewhere:
                        letters.append(RawLetter(f"{name}:{number}:{offset}", kinds[name], letter, name in shared))
                if letters:
                    yield letters

    async def write_bare(self, subscription: Subscription, place: PartitionId, letter: Record, message_id: str) -> None:
        """Writes a letter that has no room for failure headers. Its message's id goes to the audit topic instead."""
        topic, number = place
        log, pending = Log.of(subscription, "audit"), (topic, message_id)
        if pending not in self._unmarked:
            offsets: list[int] = []
            try:
                found = (await self._cluster.topics([topic])).get(topic)
            except BrokerUnreachable as error:
                raise PublishTimedOut(f"A message for {topic!r} was not sent: {error}") from None
            number %= found.partition_count if found else 1
            await self._append((topic, number), letter, offsets.append)
            self._unmarked[pending] = f"{topic}:{number}:{offsets[0]}"
        letter_id = self._unmarked[pending]
        mark = msgspec.json.encode((_VERSION, [((letter_id, zlib.crc32(letter.body or b"")), message_id)]))
        try:
            await self._store.put(log, _ID_PREFIX + letter_id.encode(), mark)
        except PublishError:
            # Without its id, a letter could never free its key. Other consumers need no audit topic.
            if subscription.parks:
                raise
        del self._unmarked[pending]

    async def delete(self, subscription: Subscription, letters: Sequence[StoredLetter]) -> None:
        """Marks the letters as removed, by their offsets and, for a mirror's sake, by their content."""
        if not letters:
            return
        ranges: list[_OffsetRange] = []
        digests: dict[str, list[bytes]] = {}
        for letter in letters:
            topic_id, number, offset = letter.topic_id, letter.partition[1], letter.offset
            digests.setdefault(topic_id, []).append(_digest(letter))
            follows = ranges and ranges[-1][3] == offset and ranges[-1][:2] == (topic_id, number)
            ranges.append((topic_id, number, ranges.pop()[2] if follows else offset, offset + 1))
        log, suffix = Log.of(subscription, "audit"), ":".join(map(str, ranges[0])).encode()
        marks = {
            _DIGESTS_PREFIX + suffix: [(topic_id, b"".join(found)) for topic_id, found in digests.items()],
            _RANGES_PREFIX + suffix: ranges,
        }
        if log not in self._created:
            # With `--state`, no lease has created the topic.
            await self._store.create(log)
            self._created.add(log)
        await all_confirmed(
            [self._store.put(log, key, msgspec.json.encode((_VERSION, items))) for key, items in marks.items()]
        )

    async def _read_marks(self, log: Log) -> tuple[list[_OffsetRange], list[_Digests], dict[tuple[str, int], str]]:
        ranges: list[_OffsetRange] = []
        digests: list[_Digests] = []
        message_ids: list[_MessageId] = []
        async with aclosing(self._store.records(log)) as batches:
            async for batch in batches:
                for _, _, record in batch:
                    if (key := record.key() or b"").startswith(_RANGES_PREFIX):
                        ranges += _decode_marks(record, list[_OffsetRange])
                    elif key.startswith(_DIGESTS_PREFIX):
                        digests += _decode_marks(record, list[_Digests])
                    elif key.startswith(_ID_PREFIX):
                        message_ids += _decode_marks(record, list[_MessageId])
        return ranges, digests, dict(message_ids)


def read_letter(letter: StoredLetter, now: float) -> LetterContent:
    """Separates the message from its failure record. `now` is the epoch time."""
    record, headers = letter.record, FailureHeaders(letter.headers)
    timestamp = record.timestamp()[1]
    message = Record(record.value(), record.key(), headers.own)
    message_id = headers.original.id if headers.original else letter.message_id
    return LetterContent(message, headers.record(now), timestamp / 1000 if timestamp > 0 else None, message_id)


def _decode_marks(record: Message, kind: type[list[_T]]) -> list[_T]:
    """The marks in a record of the audit topic. A damaged record has none."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        version, items = msgspec.json.decode(record.value() or b"", type=tuple[int, msgspec.Raw])
        refuse_newer(version, _VERSION, f"The topic {record.topic()!r}")
        return msgspec.json.decode(items, type=kind)
    return []


def _removal_flags(ranges: list[_OffsetRange], topic_id: str, number: int, offsets: range) -> bytearray:
    """A byte for each of the partition's offsets, which is 1 if its letter has been removed."""
    flags = bytearray(len(offsets))
    for marked_topic_id, marked_number, first, end in ranges:
        if marked_topic_id == topic_id and marked_number == number:
            first, end = max(first, offsets.start), min(end, offsets.stop)
            if first < end:
                flags[first - offsets.start : end - offsets.start] = b"\1" * (end - first)
    return flags


def _digests_outside(topic_ids: Collection[str], digests: list[_Digests]) -> set[bytes]:
    """The digests of the letters that were removed from other topics than these, such as a mirror's originals."""
    return {
        joined[start : start + _DIGEST_SIZE]
        for topic_id, joined in digests
        if topic_id not in topic_ids
        for start in range(0, len(joined), _DIGEST_SIZE)
    }


def _digest(letter: StoredLetter) -> bytes:
    """Identifies a letter by what a mirror copies, since its topic id and offset may both differ there."""
    record = letter.record
    content = msgspec.msgpack.encode((record.timestamp()[1], record.key(), record.value(), letter.headers))
    return hashlib.sha256(content).digest()[:_DIGEST_SIZE]
