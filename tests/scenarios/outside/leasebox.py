"""A third party's adapter for a make-believe broker that is shaped like SQS and lives in this process.

It leases single messages, counts no tries, holds no store, and delays a message by 15 minutes at most. The server at
`leasebox://standard` keeps no order. A lease runs out only when a test calls `expire`.
"""

import asyncio
import itertools
import time
from collections import defaultdict
from dataclasses import dataclass

import msgspec

from redrive.brokers.port import Capabilities, Findings, Lag, Receiver, Resource, Transport
from redrive.brokers.records import Batch, Delivery, FailureRecord, History, LetterContent, RawLetter, Record, Shard
from redrive.brokers.subscription import name_of
from redrive.errors import PublishRefused, TooLarge

MAX_BYTES = 2**20


@dataclass
class Stored:
    record: Record
    failure: bytes
    visible_at: float
    holder: object = None
    expiries: int = 0

    @property
    def size(self):
        return len(msgspec.msgpack.encode(self.record)) + len(self.failure)

    def failure_record(self):
        return msgspec.msgpack.decode(self.failure, type=FailureRecord) if self.failure else None


class Server:
    """Queues of numbered messages. What is sent to a topic is copied to each queue that subscribes to it."""

    def __init__(self):
        self.queues = defaultdict(dict)
        self.subscribers = defaultdict(set)
        self.refused = set()
        self.receivers = []
        self._numbers = itertools.count(1)

    def put(self, topic, record, failure=b"", delay=0):
        confirmation = asyncio.get_running_loop().create_future()
        if topic in self.refused:
            confirmation.set_exception(PublishRefused(f"{topic} takes no message"))
        elif len(record.body or b"") + len(failure) > MAX_BYTES:
            confirmation.set_exception(TooLarge(f"The limit is {MAX_BYTES} bytes"))
        else:
            for queue in self.subscribers[topic]:
                self.queues[queue][next(self._numbers)] = Stored(record, failure, time.monotonic() + delay)
            asyncio.get_running_loop().call_later(delay and delay + 0.002, self.wake)
            confirmation.set_result(None)
        return confirmation

    def wake(self):
        for receiver in self.receivers:
            receiver.listener.arrived()

    async def expire(self, chosen):
        """Ends the leases of the deliveries for which `chosen` is true."""
        for receiver in list(self.receivers):
            await receiver.expire(chosen)


SERVERS = defaultdict(Server)


def source_queue(subscription):
    return f"{subscription.consumer}.source"


def queue_for(subscription, route):
    return name_of(subscription.destination(route))


class LeaseboxReceiver(Receiver):
    def __init__(self, server, subscription, listener):
        self.listener, self.subscription, self._server = listener, subscription, server
        retries = queue_for(subscription, "retry")
        self._queues = {
            Shard(retries, retry=True): server.queues[retries],
            Shard(subscription.name): server.queues[source_queue(subscription)],
        }
        self._paused = set()
        # Each delivery that it has a lease on, with the queue that holds its message.
        self._leased = {}
        server.receivers.append(self)
        listener.assigned(list(self._queues))

    def _group(self, shard, key):
        """Messages of one group are leased in order, to one receiver at a time. `None` is no group."""
        if shard.retry or self.subscription.order == "none":
            return None
        return key if self.subscription.order == "key" else shard

    def _available(self):
        now = time.monotonic()
        for shard, queue in self._queues.items():
            blocked = set()
            for number, stored in () if shard in self._paused else queue.items():
                group = self._group(shard, stored.record.key)
                if stored.holder not in (None, self) and group is not None:
                    blocked.add(group)
                elif stored.holder is None and stored.visible_at <= now and group not in blocked:
                    yield shard, number, stored

    async def fetch(self, count, size):
        found = []
        for shard, number, stored in self._available():
            stored.holder, record = self, stored.record
            delivery = Delivery(shard, number, record.key, record.body, record.headers, stored.size, stored)
            self._leased[delivery] = self._queues[shard]
            found.append((delivery, History(stored.failure_record(), unclean_ends=stored.expiries)))
            size -= delivery.size
            if len(found) >= count or size <= 0:
                break
        return Batch([delivery for delivery, _ in found], found)

    def settle(self, deliveries):
        for delivery in deliveries:
            del self._leased.pop(delivery)[delivery.position]
        self._server.wake()

    def annotate(self, delivery):
        """A leased message cannot be changed."""

    async def flush(self):
        """Settling is immediate."""

    def pause(self, shard, paused):
        (self._paused.add if paused else self._paused.discard)(shard)

    async def expire(self, chosen):
        expired, groups = [], set()
        for delivery in self._leased:
            group = self._group(delivery.shard, delivery.key)
            if chosen(delivery) or (group is not None and group in groups):
                expired.append(delivery)
                groups.add(group)
        self._release(expired, clean=False)
        await self.listener.lost((), expired)

    async def close(self, *, clean):
        self._server.receivers.remove(self)
        self._release(list(self._leased), clean=clean)

    def _release(self, deliveries, *, clean):
        for delivery in deliveries:
            del self._leased[delivery]
            delivery.raw.holder = None
            delivery.raw.expiries += not clean
        self._server.wake()


class LeaseboxTransport(Transport):
    name = "leasebox"

    def __init__(self, settings):
        self.server = SERVERS[settings.url]
        self.capabilities = Capabilities(
            keeps_order=settings.url != "leasebox://standard",
            keeps_tries=False,
            parks=False,
            spans_processes=False,
            max_delay=900,
            no_store_because="its queues cannot be read twice",
        )

    async def open(self):
        pass

    async def close(self):
        pass

    def plan(self, subscriptions):
        resources = []
        for found in subscriptions:
            resources.append(Resource("queue", source_queue(found), "source", {"topic": found.name}))
            for route in ("retry", "invalid", "error"):
                resources.append(Resource("queue", name := queue_for(found, route), route, {"topic": name}))
        return resources

    async def ensure(self, subscriptions, *, create):
        faults = []
        for queue in self.plan(subscriptions):
            subscribers = self.server.subscribers[queue.settings["topic"]]
            if create:
                subscribers.add(queue.name)
            elif queue.name not in subscribers:
                faults.append(f"The queue {queue.name} is missing.")
        return Findings(faults)

    async def lag(self, subscription, *, ages):
        queues = self.server.queues
        return Lag(len(queues[source_queue(subscription)]) + len(queues[queue_for(subscription, "retry")]))

    async def has_consumer(self, subscription):
        return any(found.subscription.consumer == subscription.consumer for found in self.server.receivers)

    def send(self, destination, record):
        return self.server.put(name_of(destination), record)

    def forward(self, subscription, message, record, body=None):
        original = message.raw.record
        if isinstance(message, RawLetter) and (earlier := message.raw.failure_record()):
            record = msgspec.structs.replace(record, origin=earlier.origin)
        copy = Record(original.body if body is None else body, original.key, original.headers)
        failure = b"" if record.detail == "none" else msgspec.msgpack.encode(record)
        return self.server.put(queue_for(subscription, record.route), copy, failure, record.failure.delay)

    async def receive(self, subscription, listener, *, retries, previous):
        return None if retries else LeaseboxReceiver(self.server, subscription, listener)

    async def scan(self, subscription, ids):
        letters = [
            RawLetter(f"{kind}-{number}", kind, stored, shared=True)
            for kind in ("invalid", "error")
            for number, stored in self.server.queues[queue_for(subscription, kind)].items()
        ]
        yield letters

    def read(self, subscription, letter):
        return LetterContent(letter.raw.record, letter.raw.failure_record())

    async def delete(self, subscription, letters):
        for letter in letters:
            del self.server.queues[queue_for(subscription, letter.kind)][int(letter.id.partition("-")[2])]
