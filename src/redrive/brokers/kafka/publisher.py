"""Confirmed publishing. The producer is polled on the event loop: a thread would fight for the GIL at each report."""

import asyncio
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from redrive.brokers.kafka.cluster import Cluster
from redrive.brokers.kafka.fetched import PartitionId
from redrive.brokers.kafka.names import NAME_RULE, is_topic_name
from redrive.brokers.kafka.options import Options
from redrive.brokers.kafka.topology import Topology
from redrive.brokers.port import TransportSettings
from redrive.brokers.records import Record
from redrive.errors import BrokerUnreachable, PublishError, PublishRefused, PublishTimedOut, TooLarge, Unroutable

ANY_PARTITION = -1
_SHORTEST_POLL = 0.001
_IDLE_POLL = 1.0
_LONGEST_POLL = 0.05
_CLOSE_TIMEOUT = 10.0
_PURGE_TIMEOUT = 1.0
# The client's default for batch.size.
_BATCH_BYTES = 1_000_000
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
_MISSING = (
    KafkaError._UNKNOWN_TOPIC,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.UNKNOWN_TOPIC_ID,
)
_UNCONFIRMED = (
    KafkaError._MSG_TIMED_OUT,
    KafkaError._TIMED_OUT,
    KafkaError._PURGE_QUEUE,
    KafkaError._PURGE_INFLIGHT,
    KafkaError.REQUEST_TIMED_OUT,
)
# An idempotent producer that may write to no topic at all is refused at the level of the cluster.
_DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED)
# A record, its wanted partition, its future and its deadline.
_Waiting = tuple[Record, int, asyncio.Future[None], float]
# The signature of `Publisher.append`.
Append = Callable[[PartitionId, Record, Callable[[int], object]], asyncio.Future[None]]

_name_of = itemgetter(0)


class _Appending(asyncio.Future[None]):
    """The confirmation of a record that must go to one partition, and whose offset is wanted."""

    on_stored: Callable[[int], object]


class Publisher:
    """Sends records in order through one producer, which it replaces whenever that is of no more use."""

    def __init__(
        self, producer: Producer, cluster: Cluster, topology: Topology, options: Options, settings: TransportSettings
    ) -> None:
        self._cluster = cluster
        self._topology = topology
        self._options = options
        self._now = settings.clock.now
        self._owns_loop = settings.owns_loop
        self._loop = asyncio.get_running_loop()
        # It is None from a client's failure until the next publish, so a user who may not write causes no churn.
        self._producer: Producer | None = producer
        self._connecting = asyncio.Lock()
        # The topics that the present client has found, and how many partitions each has.
        self._partitions: dict[str, int] = {}
        # Records wait here, in order, while their topic is looked up or the client's queue is full.
        self._waiting: dict[str, deque[_Waiting]] = {}
        self._senders: set[asyncio.Task[None]] = set()
        self._in_flight = 0
        self._interval = _IDLE_POLL
        self._broken = False
        # The error that stopped the latest client for good.
        self._fatal: KafkaError | None = None
        self._first_time_out: float | None = None
        self._settings = options.producer()
        self._polled = asyncio.Event()
        self._timer: asyncio.Handle = self._loop.call_later(_IDLE_POLL, self._poll)

    @classmethod
    async def connect(
        cls, cluster: Cluster, topology: Topology, options: Options, settings: TransportSettings
    ) -> "Publisher":
        """Builds a publisher, without holding up the event loop while its client gets a token."""
        return cls(await options.connect(Producer, options.producer()), cluster, topology, options, settings)

    async def close(self, expendable: Collection[asyncio.Future[None]] = ()) -> None:
        """Waits a bounded time for all but the `expendable` records, and fails the rest. No more may be published."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_TIMEOUT):
                if self._senders:
                    await asyncio.wait(self._senders)
                while self._in_flight > sum(not future.done() for future in expendable):
                    self._polled.clear()
                    await self._polled.wait()
        for sender in self._senders:
            sender.cancel()
        for topic in list(self._waiting):
            self._fail_waiting(topic, PublishTimedOut(f"The app stopped before a message for {topic!r} was sent"))
        self._timer.cancel()
        await self._discard_producer()

    def publish(self, topic: str, record: Record, partition: int) -> asyncio.Future[None]:
        """As `Transport.send`. The record goes to `partition` if the topic has it, or else where its key belongs."""
        return self._queue(topic, record, partition, self._loop.create_future())

    def append(self, place: PartitionId, record: Record, on_stored: Callable[[int], object]) -> asyncio.Future[None]:
        """As `publish`, to that partition and no other. `on_stored` gets the offset."""
        future = _Appending(loop=self._loop)
        future.on_stored = on_stored
        if place[1] >= self._partitions.get(place[0], 0):
            # The topic may have grown since it was looked up.
            self._partitions.pop(place[0], None)
        return self._queue(place[0], record, place[1], future)

    def _queue(self, topic: str, record: Record, partition: int, future: asyncio.Future[None]) -> asyncio.Future[None]:
        if topic in self._waiting or topic not in self._partitions or not self._send(topic, record, partition, future):
            if topic not in self._waiting:
                self._waiting[topic] = deque()
                sender = self._loop.create_task(self._send_waiting(topic))
                self._senders.add(sender)
                sender.add_done_callback(self._senders.discard)
            self._waiting[topic].append((record, partition, future, self._now() + self._options.publish_timeout))
        return future

    def _send(self, topic: str, record: Record, partition: int, future: asyncio.Future[None]) -> bool:
        """Gives the record to the client, or fails its future. Returns false if the client has no room for it yet."""
        assert self._producer is not None
        if partition >= self._partitions[topic]:
            if isinstance(future, _Appending):
                future.set_exception(Unroutable(f"The topic {topic!r} has no partition {partition}. Add partitions"))
                return True
            partition = ANY_PARTITION
        confirm = partial(self._confirm, topic, future)
        try:
            if record.headers:
                self._producer.produce(
                    topic, record.body, record.key, partition, confirm, headers=_checked_headers(record)
                )
            else:
                self._producer.produce(topic, record.body, record.key, partition, confirm)
        except BufferError:
            return False
        except KafkaException as raised:
            if raised.args[0].code() == KafkaError._FATAL:
                # The client has stopped since the last poll, which is where it says why.
                self._take_reports()
            future.set_exception(self._failure(topic, raised.args[0]))
        except PublishError as error:
            future.set_exception(error)
        else:
            self._in_flight += 1
            if self._interval > _SHORTEST_POLL:
                self._timer.cancel()
                self._poll_in(_SHORTEST_POLL)
        return True

    async def _send_waiting(self, topic: str) -> None:
        waiting = self._waiting[topic]
        while waiting:
            cause = "the client's queue stayed full"
            try:
                if topic not in self._partitions:
                    await self._find(topic)
            except PublishError as error:
                return self._fail_waiting(topic, error)
            except BrokerUnreachable as error:
                cause = str(error)
            while waiting and topic in self._partitions and self._send(topic, *waiting[0][:3]):
                waiting.popleft()
            while waiting and waiting[0][3] < self._now():
                waiting.popleft()[2].set_exception(PublishTimedOut(f"A message for {topic!r} was not sent: {cause}"))
            if waiting:
                await asyncio.sleep(0.005)
        del self._waiting[topic]
        return None

    async def _find(self, topic: str) -> None:
        if not is_topic_name(topic):
            raise PublishError(f"Cannot publish to {topic!r}: {NAME_RULE}")
        found = await self._topology.find(topic)
        limit = found.number("max.message.bytes")
        if limit:
            await self._keep_batches_under(limit)
        producer = await self._connected()
        # Left alone, the producer learns of a topic at its next scan, up to a second later.
        try:
            await asyncio.to_thread(producer.list_topics, topic, 4)
        except KafkaException as raised:
            self._take_reports()
            if not self._fatal:
                raise self._cluster.unreachable(raised.args[0]) from None
        if self._fatal:
            raise self._failure(topic, self._fatal)
        if producer is self._producer:
            self._partitions[topic] = len(found.replicas)

    async def _connected(self) -> Producer:
        async with self._connecting:
            if self._producer is None:
                self._producer = await self._options.connect(Producer, self._settings)
                self._broken, self._fatal, self._first_time_out = False, None, None
            return self._producer

    async def _keep_batches_under(self, limit: int) -> None:
        """Lowers batch.size to a topic's size limit, which applies to whole batches. That takes a new client."""
        while int(self._settings.get("batch.size", _BATCH_BYTES)) > limit:
            if self._in_flight or self._connecting.locked():
                self._partitions.clear()  # Later records then wait, and so cannot overtake those in flight.
                await asyncio.sleep(0.005)
            else:
                self._settings["batch.size"] = limit
                self._discard_producer()

    def _fail_waiting(self, topic: str, error: PublishError) -> None:
        for _, _, future, _ in self._waiting.pop(topic):
            future.set_exception(type(error)(*error.args))

    def _poll_in(self, interval: float) -> None:
        self._interval = interval
        if self._owns_loop and self._in_flight == 1 and interval < 2 * _SHORTEST_POLL:
            # A timer would keep a caller who sends one message at a time waiting for longer than Kafka does.
            self._timer = self._loop.call_soon(self._poll, _SHORTEST_POLL)
        else:
            self._timer = self._loop.call_later(interval, self._poll)

    def _poll(self, timeout: float = 0) -> None:
        served = 0
        try:
            served = self._take_reports(timeout)
        finally:  # A callback among the user's options may raise.
            interval = _SHORTEST_POLL if served else min(self._interval * 1.1, _LONGEST_POLL)
            self._polled.set()
            self._poll_in(interval if self._in_flight else _IDLE_POLL)

    def _take_reports(self, timeout: float = 0) -> int:
        """Takes the client's reports, and discards the client if it is of no more use."""
        if self._producer is None:
            return 0
        served = 0
        try:
            served = self._producer.poll(timeout)
        except KafkaException as raised:
            # An idempotent producer stops for good if it may not write, or cannot vouch for its sequence numbers.
            # The client raises that error here, and does not pass it to error_cb.
            self._fatal = raised.args[0]
        if self._fatal or self._broken or (self._first_time_out and not self._in_flight):
            self._discard_producer()
        return served

    def _discard_producer(self) -> asyncio.Future[None]:
        """Fails whatever is in flight. The result is done once the client's threads have ended."""
        if self._producer is not None and self._in_flight:
            self._producer.purge()
            deadline = self._now() + _PURGE_TIMEOUT
            while self._in_flight and self._now() < deadline:
                try:
                    self._producer.poll(_SHORTEST_POLL)
                except KafkaException as raised:
                    self._fatal = raised.args[0]
        spent, self._producer = [self._producer], None
        self._partitions.clear()
        return self._loop.run_in_executor(None, spent.clear)

    def _confirm(self, topic: str, future: asyncio.Future[None], error: KafkaError | None, sent: Message) -> None:
        self._in_flight -= 1
        if error is not None and error.code() == KafkaError._MSG_TIMED_OUT:
            self._timed_out()
        if future.done():
            return
        if error is not None:
            future.set_exception(self._failure(topic, error))
        elif (offset := sent.offset()) is None or offset < 0:
            # The client takes a refused batch for stored once a later one is, and reports it with no offset. But a
            # partition that does not know the producer yet, or any longer, accepts the later batch despite the gap.
            future.set_exception(
                PublishTimedOut(f"Kafka at {self._options.servers} did not confirm a message for {topic!r}")
            )
        else:
            if type(future) is _Appending:
                future.on_stored(offset)
            future.set_result(None)

    def _timed_out(self) -> None:
        """Notes a message's time-out, after which the client is replaced.

        After an outage that outlasted its messages, a client may time out all later ones too, and report no error. So
        it is replaced once nothing is in flight, or regardless if its time-outs go on.
        """
        self._first_time_out = self._first_time_out or self._now()
        self._broken |= self._now() - self._first_time_out > 2 * self._options.publish_timeout

    def _failure(self, topic: str, error: KafkaError) -> PublishError:
        # A client that stops fails each message with a code that says no more than that it has stopped.
        if self._fatal and error.code() in (KafkaError._FATAL, KafkaError._PURGE_QUEUE):
            error = self._fatal
        if error.code() in _DENIED:
            # The client may remember the refusal, so the topic is looked up again.
            self._partitions.pop(topic, None)
            return PublishRefused(f"Kafka does not allow this user to write to {topic!r}. Grant it Write on that topic")
        if error.code() in _TOO_LARGE:
            return TooLarge(
                f"A message is too large for the topic {topic!r}. Raise its max.message.bytes or, for a message over "
                f"{self._settings['message.max.bytes']} bytes, the option message.max.bytes"
            )
        if error.code() in _MISSING:
            self._partitions.pop(topic, None)
            return Unroutable(f"The topic {topic!r} no longer exists")
        if error.code() in _UNCONFIRMED:
            return PublishTimedOut(f"Kafka at {self._options.servers} did not confirm a message for {topic!r} in time")
        return PublishRefused(f"Kafka refused a message for {topic!r}: {error.str()}")


def _checked_headers(record: Record) -> list[Any]:
    """The record's headers, after refusing a name that the client would cut short at a NUL or crash on."""
    if not "".join(map(_name_of, record.headers)).isprintable():
        for name, _ in record.headers:
            if "\0" in name or any("\ud800" <= letter <= "\udfff" for letter in name):
                raise PublishError(
                    f"The header name {name!r} cannot be sent to Kafka: it must be valid text without NUL"
                )
    return list(record.headers)
