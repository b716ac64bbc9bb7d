"""A compacted topic of one partition. It holds the audit trail, which letters are gone, and whose turn it is.

The turn is a lease, which its holder renews. Of two who claim it at once, the one whose record comes first has it.
"""

import asyncio
import math
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress

import msgspec
from confluent_kafka import Message

from redrive.brokers.kafka.cluster import Cluster, Place
from redrive.brokers.kafka.creation import create_topics
from redrive.brokers.kafka.letters.scan import scan
from redrive.brokers.kafka.options import Options
from redrive.brokers.kafka.publisher import Publisher
from redrive.brokers.kafka.topology import audit_topic
from redrive.brokers.records import Record
from redrive.brokers.subscription import Subscription
from redrive.brokers.turns import wait_for_turn
from redrive.errors import BrokerUnreachable, ConfigError, PublishError

_VERSION = 1
_ENTRY, _GONE, _TURN = b"entry:", b"gone:", b"turn"
_FREE = b""
# In seconds: between renewals, how long the holder counts on each, and how long others let it stand.
_RENEWAL, _HELD, _EXPIRY = 1.0, 5.0, 6.0
_PATIENCE = 120.0

# A topic's id, which a new topic of the same name does not share, and a partition.
Spot = tuple[str, int]
# Its offsets from the first up to the last, which is left out.
Run = tuple[str, int, int, int]


class LetterLog:
    def __init__(self, subscription: Subscription, cluster: Cluster, options: Options, publisher: Publisher) -> None:
        self._gone: list[Run] = []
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

    async def mark_gone(self, runs: list[Run]) -> None:
        key = _GONE + ":".join(map(str, runs[0])).encode()
        await asyncio.shield(self._append(key, msgspec.json.encode((_VERSION, runs))))

    def gone(self, spot: Spot, start: int, end: int) -> bytearray:
        """A flag for each offset from `start` to `end`, as of the latest `catch_up` or `turn`."""
        flags = bytearray(end - start)
        for topic, partition, first, last in self._gone:
            if (topic, partition) == spot and (first := max(first, start)) < (last := min(last, end)):
                flags[first - start : last - start] = b"\1" * (last - first)
        return flags

    async def catch_up(self) -> None:
        self._gone = []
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

        self._gone, self._turns, end = [], [_FREE], await self._end()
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
                with suppress(ValueError, RecursionError):
                    version, runs = msgspec.json.decode(record.value() or b"", type=tuple[int, msgspec.Raw])
                    if version > _VERSION:
                        raise ConfigError(f"{self._place[0]!r} was written by a newer redrive. Upgrade redrive.")
                    self._gone += msgspec.json.decode(runs, type=list[Run])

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
        exists = await self._cluster.topics([self._place[0]])
        return (await self._cluster.ends([self._place]))[self._place] if exists else 0

    async def _scan(self, end: float) -> AsyncGenerator[list[tuple[Place, int, Message]]]:
        start = (await self._cluster.starts([self._place]))[self._place] if end else 0
        return scan(self._options, self._subscription.group, {self._place: (start, end)})
