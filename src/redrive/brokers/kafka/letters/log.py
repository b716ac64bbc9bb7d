"""A compacted topic of one partition. It holds the audit trail, which letters are gone, and whose turn it is.

The turn is a lease, which its holder renews. Of two who claim it at once, the one whose record comes first has it.
"""

import asyncio
import hashlib
import math
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from typing import TypeVar

import msgspec
from confluent_kafka import Message

from redrive.brokers.kafka.cluster import Cluster, Place
from redrive.brokers.kafka.creation import create_topics
from redrive.brokers.kafka.letters.scan import scan
from redrive.brokers.kafka.options import Options
from redrive.brokers.kafka.publisher import Publisher
from redrive.brokers.kafka.topology import audit_topic
from redrive.brokers.records import Record
from redrive.brokers.shared.confirmations import all_confirmed
from redrive.brokers.subscription import Subscription
from redrive.brokers.turns import wait_for_turn
from redrive.errors import BrokerUnreachable, ConfigError, PublishError
from redrive.message import HeaderPairs

_T = TypeVar("_T")

_VERSION = 1
_ENTRY, _GONE, _DIGESTS, _TURN = b"entry:", b"gone:", b"digests:", b"turn"
_FREE = b""
_DIGEST_SIZE = 8
# In seconds: between renewals, how long the holder counts on each, and how long others let it stand.
_RENEWAL, _HELD, _EXPIRY = 1.0, 5.0, 6.0
_PATIENCE = 120.0

# A topic's id, which a new topic of the same name does not share, and a partition.
Spot = tuple[str, int]
# Its offsets from the first up to the last, which is left out.
Run = tuple[str, int, int, int]


def digest(record: Message, headers: HeaderPairs) -> bytes:
    """Identifies a letter by what a mirror copies, since its topic id and offset may both differ there."""
    content = msgspec.msgpack.encode((record.timestamp()[1], record.key(), record.value(), headers))
    return hashlib.blake2b(content, digest_size=_DIGEST_SIZE).digest()


class LetterLog:
    def __init__(self, subscription: Subscription, cluster: Cluster, options: Options, publisher: Publisher) -> None:
        self._gone: list[Run] = []
        # The same letters again: a topic's id, and the digests of some of its letters end to end.
        self._digests: list[tuple[str, bytes]] = []
        self._subscription = subscription
        self._place: Place = (subscription.audit, 0)
        self._cluster = cluster
        self._options = options
        self._publisher = publisher
        # The value of each record about the turn that has been read, and when the latest was.
        self._turns = [_FREE]
        self._heard_at = 0.0
        self._held_until = 0.0

    def write(self, entry: bytes) -> asyncio.Future[None]:
        return self._append(_ENTRY + secrets.token_hex(8).encode(), entry)

    async def entries(self, *, follow: bool) -> AsyncGenerator[Sequence[bytes]]:
        async with aclosing(await self._scan(math.inf if follow else await self._end())) as batches:
            async for batch in batches:
                yield [record.value() or b"" for _, _, record in batch if (record.key() or b"").startswith(_ENTRY)]

    async def mark_gone(self, runs: list[Run], digests: list[tuple[str, bytes]]) -> None:
        name = ":".join(map(str, runs[0])).encode()
        records = {_DIGESTS + name: digests, _GONE + name: runs}
        await all_confirmed([self._append(key, msgspec.json.encode((_VERSION, it))) for key, it in records.items()])

    def gone_elsewhere(self, topic_ids: Collection[str]) -> set[bytes]:
        """The digests of the letters that were removed from other topics than these, such as a mirror's originals."""
        return {
            joined[start : start + _DIGEST_SIZE]
            for topic_id, joined in self._digests
            if topic_id not in topic_ids
            for start in range(0, len(joined), _DIGEST_SIZE)
        }

    def gone(self, spot: Spot, start: int, end: int) -> bytearray:
        """A flag for each offset from `start` to `end`, as of the latest `catch_up` or `turn`."""
        flags = bytearray(end - start)
        for topic, partition, first, last in self._gone:
            if (topic, partition) == spot and (first := max(first, start)) < (last := min(last, end)):
                flags[first - start : last - start] = b"\1" * (last - first)
        return flags

    async def catch_up(self) -> None:
        self._gone, self._digests = [], []
        async with aclosing(await self._scan(await self._end())) as batches:
            async for batch in batches:
                self._absorb(batch)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        token = secrets.token_hex(8).encode()
        await self._create()
        await self._take_turn(token)
        renewing = asyncio.create_task(self._renew(token))
        try:
            yield
        finally:
            renewing.cancel()
            if time.monotonic() < self._held_until:
                with suppress(PublishError):
                    await asyncio.shield(self._append(_TURN, _FREE))

    def require_turn(self) -> None:
        if time.monotonic() >= self._held_until:
            raise BrokerUnreachable(
                f"This replay was out of touch with Kafka for {_HELD:g} s, so another may have begun. Run it again."
            )

    async def _take_turn(self, token: bytes) -> None:
        async def read_on() -> int:
            batch = await anext(tail)
            self._absorb(batch)
            return batch[-1][1] + 1 if batch else 0

        async def claim() -> bool:
            if self._turns[-1] != _FREE and time.monotonic() - self._heard_at < _EXPIRY:
                await read_on()
                return False
            del self._turns[:-1]
            self._held_until = time.monotonic() + _HELD
            mine = token + secrets.token_hex(4).encode()
            await asyncio.shield(self._append(_TURN, mine))
            while mine not in self._turns:
                await read_on()
            return self._turns[1] == mine and time.monotonic() < self._held_until

        self._gone, self._digests, self._turns, end = [], [], [_FREE], await self._end()
        reached = (await self._cluster.starts([self._place]))[self._place]
        async with aclosing(await self._scan(math.inf)) as tail:
            try:
                async with asyncio.timeout(_PATIENCE):
                    while reached < end:
                        reached = await read_on()
                    await wait_for_turn(claim, self._subscription.name)
            except TimeoutError:
                raise BrokerUnreachable(f"Kafka stopped answering while {self._place[0]!r} was read.") from None

    async def _renew(self, token: bytes) -> None:
        with suppress(PublishError):
            while True:
                await asyncio.sleep(_RENEWAL)
                if (began := time.monotonic()) >= self._held_until:
                    return
                await asyncio.shield(self._append(_TURN, token))
                if time.monotonic() < self._held_until:
                    self._held_until = began + _HELD

    def _absorb(self, batch: Sequence[tuple[Place, int, Message]]) -> None:
        for _, _, record in batch:
            key = record.key() or b""
            if key == _TURN:
                self._turns.append(record.value() or _FREE)
                self._heard_at = time.monotonic()
            elif key.startswith(_GONE):
                self._gone += self._decode(record, list[Run])
            elif key.startswith(_DIGESTS):
                self._digests += self._decode(record, list[tuple[str, bytes]])

    def _decode(self, record: Message, kind: type[list[_T]]) -> list[_T]:
        """A damaged record says nothing."""
        with suppress(ValueError, RecursionError):
            version, items = msgspec.json.decode(record.value() or b"", type=tuple[int, msgspec.Raw])
            if version > _VERSION:
                raise ConfigError(f"{self._place[0]!r} was written by a newer redrive. Upgrade redrive.")
            return msgspec.json.decode(items, type=kind)
        return []

    def _append(self, key: bytes, value: bytes) -> asyncio.Future[None]:
        return self._publisher.publish(self._place[0], Record(value, key), self._place[1])

    async def _create(self) -> None:
        name = self._place[0]
        if await self._cluster.topics([name]):
            return
        if refused := await create_topics(self._cluster, self._options, [audit_topic(self._subscription)]):
            raise ConfigError(
                f"Replays and discards are recorded in the topic {name!r}, which Kafka would not create: "
                f"{refused[name]}. Create it with one partition, cleanup.policy=compact and its source's replication."
            )

    async def _end(self) -> int:
        exists = await self._cluster.topics([self._place[0]], must_see=True)
        return (await self._cluster.ends([self._place]))[self._place] if exists else 0

    async def _scan(self, end: float) -> AsyncGenerator[list[tuple[Place, int, Message]]]:
        start = (await self._cluster.starts([self._place]))[self._place] if end else 0
        return scan(self._options, self._subscription.group, {self._place: (start, end)})
