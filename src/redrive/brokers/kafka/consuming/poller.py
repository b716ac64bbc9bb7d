"""The thread that owns a consumer. It only polls and carries out orders; every decision is made on the event loop."""

import asyncio
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Protocol

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition

from redrive.brokers.kafka.fetched import PartitionId, memory_of
from redrive.brokers.shared.tasks import call_on
from redrive.clock import Clock

# Each call into the client gives up the GIL, and getting it back from a busy loop takes 5 ms: so batches are large.
_BATCH_COUNT = 8192
_BATCH_SIZE = 4 * 2**20
# Nothing can interrupt a poll, so its length is the time that an order may wait.
_IDLE_WAIT = 0.05
_HURRIED_WAIT = 0.001
_HURRY_FOR = 0.5
# With no room for records, one is still polled this often, so that rebalances are served. Pausing instead would throw
# away what the client has fetched ahead, and so is left until a batch's worth has trickled in.
_IDLE_POLL_INTERVAL = 0.25
_UNSUBSCRIBE_TIMEOUT = 2.0
_CLOSE_TIMEOUT = 3.0


class Cursor:
    """One unbroken stretch of fetching from a partition. Records that arrive for a stopped cursor are dropped."""

    def __init__(self, position: int) -> None:
        # The next offset wanted. Only the event loop moves it, so the polling thread may always seek back to it.
        self.position = position


Cursors = Mapping[PartitionId, Cursor]


class PollListener(Protocol):
    """What a poller reports to. Each method is run on the event loop."""

    def on_records(self, records: list[Message], cursors: Cursors) -> None:
        """These records and events were fetched under these cursors."""

    def on_assigned(self, ids: list[PartitionId]) -> None:
        """The partitions are ours. Nothing is fetched from one until it is given a cursor."""

    async def on_revoked(self, ids: list[PartitionId], lost: bool) -> None:
        """The partitions are handed over when this returns. If they are `lost`, they are already someone else's."""

    def on_failure(self, error: Exception) -> None:
        """The client has raised, and is polled no more."""


class Poller:
    """A consumer and its thread. The public methods are for the event loop, and are carried out in order."""

    def __init__(
        self, consumer: Consumer, topics: list[str], listener: PollListener, clock: Clock, *, cooperative: bool
    ) -> None:
        self._now = clock.now
        self._consumer = consumer
        self._listener = listener
        self._cooperative = cooperative
        self._loop = asyncio.get_running_loop()
        self._orders: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._ended: Future[None] = Future()
        # The event loop writes these.
        self._has_room = True
        self._taken = 0
        self._hurry_until = 0.0
        self._leave_group = False
        # The rest is the thread's.
        self._sent = 0
        self._stopping = False
        self._assigned: set[PartitionId] = set()
        # These are replaced and never changed, since each batch goes to the loop with its cursors.
        self._cursors: Cursors = {}
        self._fetching: Cursors = {}
        self._rebalanced = False
        self._count = 16
        self._trickled = 0
        self._polled_at = self._now()
        threading.Thread(target=self._run, args=(topics,), name="redrive-kafka", daemon=True).start()

    def allow(self, has_room: bool) -> None:
        """Says whether there is room for more records."""
        had_room, self._has_room = self._has_room, has_room
        if has_room and not had_room:
            self._wake()

    def set_cursor(self, partition_id: PartitionId, cursor: Cursor | None) -> None:
        """Fetches the partition from the cursor's position or, with `None`, stops fetching it."""
        self._orders.put(partial(self._set_cursor, partition_id, cursor))

    def hurry(self) -> None:
        """Shortens the polls for a while, since someone is waiting for each order."""
        self._hurry_until = self._now() + _HURRY_FOR

    async def commit(self, offsets: list[TopicPartition]) -> dict[PartitionId, KafkaError | None]:
        """Commits, and returns the outcome for each partition that is still assigned."""
        done: Future[dict[PartitionId, KafkaError | None]] = Future()
        done.set_running_or_notify_cancel()
        self._orders.put(lambda: done.set_result(self._commit(offsets)))
        return await asyncio.wrap_future(done)

    async def close(self, *, leave_group: bool) -> None:
        """Closes the client. A thread that is still waiting for the broker after a few seconds ends by itself."""
        self._leave_group = leave_group
        self._orders.put(partial(setattr, self, "_stopping", True))
        await asyncio.wait([asyncio.wrap_future(self._ended)], timeout=_CLOSE_TIMEOUT)

    def _wake(self) -> None:
        self._orders.put(lambda: None)

    def _deliver(self, records: list[Message], cursors: Cursors) -> None:
        self._listener.on_records(records, cursors)
        self._taken += 1
        if self._sent - self._taken == 1:
            self._wake()

    # The rest runs on the thread.

    def _run(self, topics: list[str]) -> None:
        self._ended.set_running_or_notify_cancel()
        try:
            lost = partial(self._on_revoke, lost=True)
            self._consumer.subscribe(topics, on_assign=self._on_assign, on_revoke=self._on_revoke, on_lost=lost)
            while not self._stopping:
                self._step()
                self._run_orders()
        except Exception as error:
            call_on(self._loop, self._listener.on_failure, error)
            self._cursors, self._assigned = {}, set()
            while not self._stopping:
                self._run_orders(_IDLE_POLL_INTERVAL)
        finally:
            with suppress(KafkaException, RuntimeError):
                if self._leave_group:
                    self._unsubscribe()
            with suppress(KafkaException, RuntimeError):
                self._consumer.close()
            self._ended.set_result(None)

    def _unsubscribe(self) -> None:
        """Leaves the group. A static member that merely closes would keep its partitions until its session ends."""
        self._consumer.unsubscribe()
        deadline = self._now() + _UNSUBSCRIBE_TIMEOUT
        while self._consumer.memberid() and self._now() < deadline:
            self._consumer.poll(_IDLE_WAIT / 5)

    def _step(self) -> None:
        if self._loop.is_closed():
            self._stopping = True
        elif self._has_room and self._sent - self._taken < 2:
            self._trickled = 0
            self._fetch_only(self._cursors)
            self._poll(self._count, wait=True)
        elif self._now() - self._polled_at < _IDLE_POLL_INTERVAL:
            self._run_orders(_IDLE_WAIT)
        else:
            self._fetch_only(self._cursors if self._trickled < _BATCH_SIZE else {})
            self._trickled += self._poll(1)

    def _poll(self, count: int, *, wait: bool = False) -> int:
        """Passes up to `count` records to the event loop, and returns their size."""
        cursors = self._fetching
        # With a time-out, the client counts the whole call as polling, however long a hand-over inside it takes.
        records = self._consumer.consume(count, _HURRIED_WAIT)
        if not records and wait and self._orders.empty() and not self._rebalanced:
            first = self._consumer.poll(_HURRIED_WAIT if self._now() < self._hurry_until else _IDLE_WAIT)
            records = [] if first is None else [first]
        self._polled_at = self._now()
        if self._rebalanced:
            # A rebalance came in the middle of the batch and may have left holes in it: seek back instead.
            self._rebalanced, cursors = False, {}
        if size := memory_of(records):
            self._count = max(1, min(_BATCH_COUNT, 4 * self._count, _BATCH_SIZE * len(records) // size))
            self._sent += 1
            call_on(self._loop, self._deliver, records, cursors)
        return size

    def _run_orders(self, wait: float = 0.0) -> None:
        with suppress(Empty):
            if wait:
                self._orders.get(timeout=wait)()
            while True:
                self._orders.get_nowait()()

    def _set_cursor(self, partition_id: PartitionId, cursor: Cursor | None) -> None:
        cursors = {other: found for other, found in self._cursors.items() if other != partition_id}
        self._cursors = cursors | {partition_id: cursor} if cursor and partition_id in self._assigned else cursors

    def _fetch_only(self, cursors: Cursors) -> None:
        if cursors is self._fetching:
            return
        if stopped := [TopicPartition(*partition_id) for partition_id in self._fetching if partition_id not in cursors]:
            self._consumer.pause(stopped)
        started = [
            partition_id for partition_id, cursor in cursors.items() if self._fetching.get(partition_id) is not cursor
        ]
        # In this order, since only the seek wakes the client's fetcher.
        if started:
            self._consumer.resume([TopicPartition(*partition_id) for partition_id in started])
        failed = [
            partition_id for partition_id in started if not self._seek(partition_id, cursors[partition_id].position)
        ]
        if failed:
            self._consumer.pause([TopicPartition(*partition_id) for partition_id in failed])
            cursors = {partition_id: cursor for partition_id, cursor in cursors.items() if partition_id not in failed}
        self._fetching = cursors

    def _seek(self, partition_id: PartitionId, offset: int) -> bool:
        """Seeks, and returns whether it could. A seek fails until the client has started the partition."""
        try:
            self._consumer.seek(TopicPartition(*partition_id, offset))
        except KafkaException:
            return False
        return True

    def _commit(self, offsets: list[TopicPartition]) -> dict[PartitionId, KafkaError | None]:
        offsets = [offset for offset in offsets if (offset.topic, offset.partition) in self._assigned]
        try:
            outcomes = self._consumer.commit(offsets=offsets, asynchronous=False) if offsets else []
        except KafkaException as raised:
            return {(offset.topic, offset.partition): raised.args[0] for offset in offsets}
        return {(outcome.topic, outcome.partition): outcome.error for outcome in outcomes}

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._begin_rebalance()
        # Nothing is fetched until the loop has read the commits and said where to start.
        for partition in partitions:
            partition.offset = OFFSET_BEGINNING
        consumer.pause(partitions)
        (consumer.incremental_assign if self._cooperative else consumer.assign)(partitions)
        ids = [(partition.topic, partition.partition) for partition in partitions]
        self._assigned.update(ids)
        if ids and not self._stopping:
            call_on(self._loop, self._listener.on_assigned, ids)

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition], *, lost: bool = False) -> None:
        if self._stopping:
            return
        self._begin_rebalance()
        ids = [(partition.topic, partition.partition) for partition in partitions]
        if lost:
            self._assigned.difference_update(ids)
        handed_over = asyncio.run_coroutine_threadsafe(self._listener.on_revoked(ids, lost), self._loop)
        handed_over.add_done_callback(lambda _: self._wake())
        while not (handed_over.done() or self._stopping or self._loop.is_closed()):
            # Never poll here: the client aborts the process at the first callback after a nested poll.
            self._run_orders(_IDLE_POLL_INTERVAL)
        self._run_orders()
        self._assigned.difference_update(ids)
        self._cursors = {
            partition_id: cursor for partition_id, cursor in self._cursors.items() if partition_id in self._assigned
        }

    def _begin_rebalance(self) -> None:
        self._rebalanced = True
        self._fetch_only({})
