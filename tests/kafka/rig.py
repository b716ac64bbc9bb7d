"""Drives the adapter through the port, beside plain clients that show what is really on the broker."""

import asyncio
import time
import uuid
from contextlib import AsyncExitStack, closing, suppress

from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from redrive.brokers.choose import build_broker
from redrive.brokers.records import Failure, Record, Tries
from redrive.brokers.subscription import Subscription
from redrive.errors import BrokerUnreachable
from redrive.telemetry.events import Noted
from redrive.telemetry.health import Health

DEADLINE = 60
PROTOCOLS = {"classic": {}, "consumer": {"group.protocol": "consumer"}}


async def until(condition):
    async with asyncio.timeout(DEADLINE):
        while True:
            found = condition()
            if await found if asyncio.iscoroutine(found) else found:
                return
            await asyncio.sleep(0.02)


async def answer(asked):
    """The results of an admin client's call."""
    async with asyncio.timeout(DEADLINE):
        return [await asyncio.wrap_future(future) for future in asked.values()]


def failure(tries=None, **fields):
    return Failure("ValueError", "no", "KeyError", "Traceback", tries or Tries(1, (1,)), time.time(), **fields)


def _committed(consumer, places):
    """It is `None` while a new cluster is still choosing the group's coordinator."""
    try:
        return consumer.committed(places, DEADLINE)
    except KafkaException as raised:
        if raised.args[0].code() not in (KafkaError.NOT_COORDINATOR, KafkaError.COORDINATOR_LOAD_IN_PROGRESS):
            raise
    return None


class Tap:
    """A feed and its listener."""

    def __init__(self):
        self.shards = []
        self.lots = {}
        self.losses = []
        self.on_revoked = None

    def assigned(self, shards, lots):
        self.shards += shards
        self.lots |= {shard.partition: lot for shard, lot in lots.items()}

    async def lost(self, shards, deliveries=()):
        await self.revoked(shards, lost=True)

    async def revoked(self, shards, *, lost=False):
        self.losses.append(lost)
        if self.on_revoked:
            await self.on_revoked(shards)
        self.shards = [shard for shard in self.shards if shard not in shards]

    async def take(self, count):
        found = []
        async with asyncio.timeout(DEADLINE):
            while len(found) < count:
                found += await self.feed.fetch(count - len(found), 2**30)
        return found

    async def drain(self):
        """Settles and returns everything, until the group has no backlog."""
        found = []

        async def settle():
            while True:
                found.extend(batch := await self.feed.fetch(1000, 2**30))
                self.feed.settle(batch)

        async def idle():
            with suppress(BrokerUnreachable):
                return task.done() or await self.feed.backlog() == 0

        task = asyncio.create_task(settle())
        await until(idle)
        if task.done():
            task.result()
        task.cancel()
        return found


class Rig(AsyncExitStack):
    def __init__(self, url):
        super().__init__()
        self.url = url
        self.topic = f"t{uuid.uuid4().hex[:12]}"
        self.group = f"g{self.topic}"
        self.events = []
        self.health = Health(self.events.append)
        self.callback(self.health.close)
        self.plain = {"bootstrap.servers": url.removeprefix("kafka://"), "log_level": 0}
        self.admin = AdminClient(self.plain)

    def notes(self):
        return "\n".join(event.text for event in self.events if isinstance(event, Noted))

    def subscription(self, **fields):
        return Subscription(**{"source": self.topic, "group": self.group} | fields)

    def name(self, suffix):
        return f"{self.topic}.{self.group}.{suffix}"

    async def broker(self, options=None, *, declare=True):
        broker = build_broker(self.url, {"redrive.partitions": 1} | (options or {}), self.health, declare=declare)
        self.push_async_callback(broker.close)
        await broker.open()
        return broker

    async def tap(self, broker, **fields):
        subscription, tap = self.subscription(**fields), Tap()
        assert not (await broker.apply([subscription])).faults
        tap.feed = broker.feed(subscription)
        await tap.feed.start(tap)
        self.push_async_callback(tap.feed.close)
        return tap

    async def fill(self, broker, count, topic=None):
        records = [Record(b"%d" % number, b"%d" % number) for number in range(count)]
        await asyncio.gather(*(broker.publish(topic or self.topic, record) for record in records))

    async def create(self, topic, partitions=1, config=None):
        await answer(self.admin.create_topics([NewTopic(topic, partitions, config=config or {})]))
        await until(lambda: topic in self.admin.list_topics(timeout=DEADLINE).topics)

    async def delete(self, topic):
        await answer(self.admin.delete_topics([topic]))
        await until(lambda: topic not in self.admin.list_topics(timeout=DEADLINE).topics)

    async def produce(self, topic, body=b"", **fields):
        producer, errors = Producer(self.plain), []
        producer.produce(topic, body, on_delivery=lambda error, _: errors.append(error), **fields)
        await asyncio.to_thread(producer.flush, DEADLINE)
        assert errors == [None]

    async def read(self, topic, count, partition=0):
        consumer = Consumer(self.plain | {"group.id": "unused", "enable.auto.commit": False, "fetch.wait.max.ms": 20})
        consumer.assign([TopicPartition(topic, partition, 0)])
        records = await asyncio.to_thread(consumer.consume, count, DEADLINE)
        consumer.close()
        return records

    async def until_group_is_empty(self):
        """A member that closed in the middle of joining stays in its group until its session ends."""

        async def is_empty():
            [group] = await answer(self.admin.describe_consumer_groups([self.group]))
            return not group.members

        await until(is_empty)

    async def commit(self, offset, metadata):
        offsets = [TopicPartition(self.topic, 0, offset, metadata)]
        await answer(self.admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(self.group, offsets)]))

    async def commits(self, group=None):
        """Through a consumer, since the admin client crashes if the group's coordinator is loading."""
        topics = [
            topic for name, topic in self.admin.list_topics(timeout=DEADLINE).topics.items() if self.topic in name
        ]
        places = [TopicPartition(topic.topic, number) for topic in topics for number in topic.partitions]
        with closing(Consumer(self.plain | {"group.id": group or self.group})) as consumer:
            async with asyncio.timeout(DEADLINE):
                while (found := await asyncio.to_thread(_committed, consumer, places)) is None:
                    await asyncio.sleep(0.1)
        return {(commit.topic, commit.partition): commit for commit in found if commit.offset >= 0}
