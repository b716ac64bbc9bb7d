"""The thread that owns a consumer. It only polls and carries out orders; every decision is made on the event loop."""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Protocol

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition

from redrive.brokers.kafka.cluster import Place
from redrive.brokers.kafka.consuming.partition import Flow
from redrive.brokers.kafka.fetched import weight

# Each call into the client gives up the GIL, and getting it back from a busy loop takes 5 ms: so batches are large.
_BATCH_COUNT = 8192
_BATCH_SIZE = 4 * 2**20
# Nothing can interrupt a poll, so its length is the time that an order may wait.
_IDLE_WAIT = 0.05
_HURRIED_WAIT = 0.001
_HURRY_FOR = 0.5
# With no room for records, one is still polled this often, so that rebalances are served. Pausing instead would throw
# away what the client has fetched ahead, and so is left until a batch's worth has trickled in.
_PATIENCE = 0.25
_TIME_TO_VACATE = 2.0


class Owner(Protocol):
    """Each of these is run on the event loop."""

    def received(self, records: list[Message], flows: Mapping[Place, Flow]) -> None: ...
    def granted(self, places: list[Place]) -> None: ...
    def withdrawn(self, places: list[Place], lost: bool) -> Coroutine[Any, Any, None]: ...
    def broke(self, error: Exception) -> None: ...


class Poller:
    """The public methods are for the event loop. Orders are carried out in the order given."""

    def __init__(self, consumer: Consumer, topics: list[str], owner: Owner, *, cooperative: bool) -> None:
        self._consumer = consumer
        self._owner = owner
        self._cooperative = cooperative
        self._loop = asyncio.get_running_loop()
        self._orders: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._ended: Future[None] = Future()
        # Written by the loop.
        self._has_room = True
        self._taken = 0
        self._hurry_until = 0.0
        self._vacate = False
        # The rest is the thread's.
        self._sent = 0
        self._stopping = False
        self._assigned: set[Place] = set()
        # Replaced and never changed, since each batch goes to the loop with the flows that it was fetched under.
        self._flows: Mapping[Place, Flow] = {}
        self._fetching: Mapping[Place, Flow] = {}
        self._disturbed = False
        self._count = 16
        self._trickled = 0
        self._polled_at = time.monotonic()
        threading.Thread(target=self._run, args=(topics,), name="redrive-kafka", daemon=True).start()

    def allow(self, has_room: bool) -> None:
        had_room, self._has_room = self._has_room, has_room
        if has_room and not had_room:
            self._wake()

    def start(self, flow: Flow) -> None:
        self._orders.put(partial(self._set_flow, flow.partition.place, flow))

    def stop(self, place: Place) -> None:
        self._orders.put(partial(self._set_flow, place, None))

    def hurry(self) -> None:
        """Someone is waiting for each order, and more are likely to follow."""
        self._hurry_until = time.monotonic() + _HURRY_FOR

    async def commit(self, offsets: list[TopicPartition]) -> dict[Place, KafkaError | None]:
        """The outcome for each. Those that are no longer assigned are left out."""
        done: Future[dict[Place, KafkaError | None]] = Future()
        done.set_running_or_notify_cancel()
        self._orders.put(lambda: done.set_result(self._commit(offsets)))
        return await asyncio.wrap_future(done)

    async def close(self, timeout: float, *, vacate: bool = False) -> None:
        """Leaves the group. A thread that is still waiting for the broker after `timeout` ends by itself later."""
        self._vacate = vacate
        self._orders.put(partial(setattr, self, "_stopping", True))
        await asyncio.wait([asyncio.wrap_future(self._ended)], timeout=timeout)

    def _wake(self) -> None:
        self._orders.put(lambda: None)

    def _hand_over(self, records: list[Message], flows: Mapping[Place, Flow]) -> None:
        self._owner.received(records, flows)
        self._taken += 1
        if self._sent - self._taken == 1:
            self._wake()

    # The thread.

    def _run(self, topics: list[str]) -> None:
        self._ended.set_running_or_notify_cancel()
        try:
            lost = partial(self._on_revoke, lost=True)
            self._consumer.subscribe(topics, on_assign=self._on_assign, on_revoke=self._on_revoke, on_lost=lost)
            while not self._stopping:
                self._step()
                self._obey()
        except Exception as error:
            self._tell(self._owner.broke, error)
            self._flows, self._assigned = {}, set()
            while not self._stopping:
                self._obey(_PATIENCE)
        finally:
            with suppress(KafkaException, RuntimeError):
                if self._vacate:
                    self._give_up_seat()
            with suppress(KafkaException, RuntimeError):
                self._consumer.close()
            self._ended.set_result(None)

    def _give_up_seat(self) -> None:
        """A static member that merely closes keeps its partitions from its successors until its session ends."""
        self._consumer.unsubscribe()
        deadline = time.monotonic() + _TIME_TO_VACATE
        while self._consumer.memberid() and time.monotonic() < deadline:
            self._consumer.poll(_IDLE_WAIT / 5)

    def _step(self) -> None:
        if self._loop.is_closed():
            self._stopping = True
        elif self._has_room and self._sent - self._taken < 2:
            self._trickled = 0
            self._fetch_only(self._flows)
            self._poll(self._count, wait=True)
        elif time.monotonic() - self._polled_at < _PATIENCE:
            self._obey(_IDLE_WAIT)
        else:
            self._fetch_only(self._flows if self._trickled < _BATCH_SIZE else {})
            self._trickled += self._poll(1)

    def _poll(self, count: int, *, wait: bool = False) -> int:
        """Returns the bytes that it passed on."""
        flows = self._fetching
        # With a time-out, the client counts the whole call as polling, however long a hand-over inside it takes.
        records = self._consumer.consume(count, _HURRIED_WAIT)
        if not records and wait and self._orders.empty() and not self._disturbed:
            first = self._consumer.poll(_HURRIED_WAIT if time.monotonic() < self._hurry_until else _IDLE_WAIT)
            records = [] if first is None else [first]
        self._polled_at = time.monotonic()
        if self._disturbed:
            # A rebalance came in the middle of the batch and may have left holes in it: seek back instead.
            self._disturbed, flows = False, {}
        if size := weight(records):
            self._count = max(1, min(_BATCH_COUNT, 4 * self._count, _BATCH_SIZE * len(records) // size))
            self._sent += 1
            self._tell(self._hand_over, records, flows)
        return size

    def _obey(self, wait: float = 0.0) -> None:
        with suppress(Empty):
            if wait:
                self._orders.get(timeout=wait)()
            while True:
                self._orders.get_nowait()()

    def _set_flow(self, place: Place, flow: Flow | None) -> None:
        flows = {other: found for other, found in self._flows.items() if other != place}
        self._flows = flows | {place: flow} if flow and place in self._assigned else flows

    def _fetch_only(self, flows: Mapping[Place, Flow]) -> None:
        if flows is self._fetching:
            return
        if stopped := [TopicPartition(*place) for place in self._fetching if place not in flows]:
            self._consumer.pause(stopped)
        started = [place for place, flow in flows.items() if self._fetching.get(place) is not flow]
        # In this order, since only the seek wakes the client's fetcher.
        if started:
            self._consumer.resume([TopicPartition(*place) for place in started])
        failed = [place for place in started if not self._seek(place, flows[place].position)]
        if failed:
            self._consumer.pause([TopicPartition(*place) for place in failed])
            flows = {place: flow for place, flow in flows.items() if place not in failed}
        self._fetching = flows

    def _seek(self, place: Place, offset: int) -> bool:
        """It fails until the client has started the partition, and is tried again at the next step."""
        try:
            self._consumer.seek(TopicPartition(*place, offset))
        except KafkaException:
            return False
        return True

    def _commit(self, offsets: list[TopicPartition]) -> dict[Place, KafkaError | None]:
        offsets = [offset for offset in offsets if (offset.topic, offset.partition) in self._assigned]
        try:
            outcomes = self._consumer.commit(offsets=offsets, asynchronous=False) if offsets else []
        except KafkaException as raised:
            return {(offset.topic, offset.partition): raised.args[0] for offset in offsets}
        return {(outcome.topic, outcome.partition): outcome.error for outcome in outcomes}

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._disturb()
        # Nothing is fetched until the loop has read the commits and said where to start.
        for partition in partitions:
            partition.offset = OFFSET_BEGINNING
        consumer.pause(partitions)
        (consumer.incremental_assign if self._cooperative else consumer.assign)(partitions)
        places = [(partition.topic, partition.partition) for partition in partitions]
        self._assigned.update(places)
        if places and not self._stopping:
            self._tell(self._owner.granted, places)

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition], *, lost: bool = False) -> None:
        if self._stopping:
            return
        self._disturb()
        places = [(partition.topic, partition.partition) for partition in partitions]
        if lost:
            self._assigned.difference_update(places)
        handed_over = asyncio.run_coroutine_threadsafe(self._owner.withdrawn(places, lost), self._loop)
        handed_over.add_done_callback(lambda _: self._wake())
        while not (handed_over.done() or self._stopping or self._loop.is_closed()):
            # Never poll here: the client aborts the process at the first callback after a nested poll.
            self._obey(_PATIENCE)
        self._obey()
        self._assigned.difference_update(places)
        self._flows = {place: flow for place, flow in self._flows.items() if place in self._assigned}

    def _disturb(self) -> None:
        self._disturbed = True
        self._fetch_only({})

    def _tell(self, callback: Callable[..., None], *values: object) -> None:
        with suppress(RuntimeError):  # The loop is closed.
            self._loop.call_soon_threadsafe(callback, *values)
