"""A table of small values, kept as a log in a queue.

The owner consumes the whole queue and acknowledges nothing that is still needed, so RabbitMQ gives it all to the next
consumer when the owner goes. A write is complete once it has come back through the queue, so a former owner's never is.

Acknowledging a value would be a simpler way to delete it. But RabbitMQ walks past every earlier message for each
acknowledgement, and frees a quorum queue's disk only up to its oldest message. So the log is compacted from its front.
"""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from functools import partial

from redrive.brokers.rabbitmq.parking.consumer import LotConsumer
from redrive.brokers.rabbitmq.parking.entries import LogEntry, decode_entry, encode_entry, in_entries, stored_size
from redrive.brokers.rabbitmq.parking.index import HeldEntry, LogIndex
from redrive.brokers.rabbitmq.publisher import Publisher
from redrive.brokers.rabbitmq.wire.errors import ACCESS_REFUSED, Closed
from redrive.brokers.rabbitmq.wire.frames import Content, tag_and_flag
from redrive.brokers.rabbitmq.wire.properties import REPLY_TO, read_properties, read_table
from redrive.brokers.rabbitmq.wire.spill import Spilled, SpillFiles
from redrive.brokers.records import Record
from redrive.brokers.shared.confirmations import all_confirmed, failed
from redrive.brokers.shared.tasks import wait_at_most
from redrive.errors import BrokerUnreachable, PublishError, PublishTimedOut
from redrive.rabbitmq import Queue

_SEGMENT_SIZE = 32 * 2**20
_RENEW_AFTER_RETURNS = 3
_POLL_INTERVAL = 0.2
_RETRY_AFTER = 1.0

# Is given a request's reply address, and the keys whose values it wants.
Answer = Callable[[bytes, list[bytes]], Awaitable[None]]


class QueueLog:
    """One stay in the line of a queue's consumers. It may be read and written once `loaded` is set."""

    def __init__(self, consumer: LotConsumer, publisher: Publisher, answer: Answer) -> None:
        # Set when RabbitMQ has made this the active consumer, and when the whole queue has arrived.
        self.active, self.loaded = asyncio.Event(), asyncio.Event()
        # Set when RabbitMQ has stored the first marker. An active consumer is about to receive that.
        self.announced = asyncio.Event()
        self._consumer = consumer
        self._queue = Queue(consumer.queue)
        self._publisher = publisher
        self._answer = answer
        self._index = LogIndex()
        self._files = SpillFiles(_SEGMENT_SIZE)
        self._writer = secrets.randbits(63)
        self._number = 0
        # While loading: the entries so far, the writer and number of the last, and those of the one at the end.
        self._loading: list[tuple[HeldEntry, dict[bytes, int], list[bytes]]] = []
        self._latest: tuple[int, int] | None = None
        self._end: tuple[int, int] | None = None
        # Our entries that have yet to come back, by number, and the names that have been put and have yet to.
        self._echoes: dict[int, asyncio.Future[None]] = {}
        self._expected: set[bytes] = set()
        # Names that a late or repeated entry has put, and that must be deleted again.
        self._strays: set[bytes] = set()
        self._requests: list[tuple[int, bytes, list[bytes]]] = []
        self._changed = asyncio.Event()
        self._ended = False

    async def run(self) -> None:
        """Works until it is cancelled. Raises `Closed` if the queue is lost, or `ConfigError` for a newer format."""
        tasks = [asyncio.create_task(self._receive()), asyncio.create_task(self._load_and_maintain())]
        try:
            await asyncio.gather(*tasks)
        except OSError as error:
            raise _disk_failure(error) from None
        finally:
            self._ended = True
            for task in tasks:
                task.cancel()
            while self._echoes:
                failed(self._lost(), self._echoes.popitem()[1])

    @property
    def names(self) -> Collection[bytes]:
        """The names that have a value."""
        return self._index.places.keys()

    def put(self, values: Mapping[bytes, bytes]) -> list[asyncio.Future[None]]:
        """Stores the values. They are durable, and can be read, when all the futures have ended."""
        self._expected.update(values)
        return [self._append(group, []) for group in in_entries(values.items())]

    async def delete(self, names: Collection[bytes]) -> None:
        """Returns once no later owner can find them."""
        # They leave the index now, so that compaction does not copy them to a place behind their delete.
        self._index.remove(names)
        self._expected.difference_update(names)
        await all_confirmed([self._append({}, list(group)) for group in in_entries((name, b"") for name in names)])

    async def get(self, names: Iterable[bytes]) -> dict[bytes, bytes]:
        """The values of those names that have one."""
        wanted: defaultdict[HeldEntry, list[bytes]] = defaultdict(list)
        for name in names:
            if place := self._index.places.get(name):
                wanted[place[0]].append(name)

        def read() -> dict[bytes, bytes]:
            found = zip(map(_puts_of, wanted), wanted.values(), strict=True)
            return {name: puts[name] for puts, its_names in found for name in its_names}

        try:
            return await asyncio.to_thread(read) if wanted else {}
        except OSError as error:
            self._consumer.channel.fail(_disk_failure(error))
            raise BrokerUnreachable(f"Could not read {self._queue.name}: {_disk_failure(error)}.") from None

    # Writing.

    def _publish(self, puts: dict[bytes, bytes], deletes: list[bytes]) -> asyncio.Future[None]:
        self._number += 1
        body = encode_entry(self._writer, self._number, puts, deletes)
        confirmation = self._publisher.publish(self._queue, Record(body), safely=True)
        confirmation.add_done_callback(partial(self._confirmed, self._number))
        return confirmation

    def _append(self, puts: dict[bytes, bytes], deletes: list[bytes]) -> asyncio.Future[None]:
        if self._ended:
            return failed(self._lost())
        self._publish(puts, deletes)
        echo = self._echoes[self._number] = asyncio.get_running_loop().create_future()
        return echo

    def _confirmed(self, number: int, confirmation: asyncio.Future[None]) -> None:
        if not isinstance(error := confirmation.exception(), Exception):
            self.announced.set()
        elif number in self._echoes:
            failed(error, self._echoes.pop(number))

    def _lost(self) -> PublishError:
        return PublishTimedOut(f"This process no longer holds {self._queue.name}.")

    # Reading.

    async def _receive(self) -> None:
        while True:
            batch = await self._consumer.next_batch()
            self.active.set()
            bodies = await asyncio.to_thread(list, map(self._files.write, [content[2] for content in batch]))
            for content, body in zip(batch, bodies, strict=True):
                if entry := decode_entry(content[2]):
                    self._take(content, entry, body)
            self._changed.set()

    def _take(self, content: Content, entry: LogEntry, body: Spilled) -> None:
        tag, redelivered = tag_and_flag(content[0])
        if redelivered and self.loaded.is_set():
            # After a partition RabbitMQ can make us active again, and another owner may have written meanwhile.
            raise Closed("RabbitMQ took its parked messages back")
        if entry.wanted is not None:
            self._requests.append((tag, read_properties(content[1]).get(REPLY_TO, b"")[1:], entry.wanted))
            return
        self._number = max(self._number, entry.number)
        sizes = {name: stored_size(name, value) for name, value in entry.puts.items()}
        if not self.loaded.is_set():
            self._latest = entry.writer, entry.number
            returns = int.from_bytes(read_table(content[1])[0].get(b"x-delivery-count", b"")[1:])
            held = HeldEntry(tag, entry.number, body, returns >= _RENEW_AFTER_RETURNS)
            self._loading.append((held, sizes, entry.deletes))
            if self._latest == self._end:
                self._finish_loading()
            return
        strays = {name for name in sizes if name not in self._expected and name not in self._index.places}
        self._strays |= strays
        self._expected.difference_update(sizes)
        sizes = {name: size for name, size in sizes.items() if name not in strays}
        self._index.append(HeldEntry(tag, entry.number, body, False), sizes, entry.deletes)
        if entry.writer == self._writer and (echo := self._echoes.pop(entry.number, None)):
            echo.set_result(None)

    def _finish_loading(self) -> None:
        # RabbitMQ does not always keep the order of the messages that go back to a queue.
        for held, sizes, deletes in sorted(self._loading, key=lambda found: found[0].number):
            self._index.append(held, sizes, deletes)
        self._loading = []
        self.loaded.set()

    # Taking over.

    async def _load_and_maintain(self) -> None:
        # The first marker gives an active consumer something to receive. The second is behind all earlier owners' work.
        await self._send_marker_until(self.active)
        await self._send_marker_until(self.loaded)
        while True:
            self._changed.clear()
            try:
                await self._maintain()
            except (PublishError, BrokerUnreachable):
                await asyncio.sleep(_RETRY_AFTER)
            else:
                await self._changed.wait()

    async def _send_marker_until(self, goal: asyncio.Event) -> None:
        marker = None
        while not goal.is_set():
            if marker is None:
                marker = self._publish({}, [])
                if goal is self.loaded:
                    self._end = self._writer, self._number
            elif marker.done() and (error := marker.exception()):
                if not isinstance(error, PublishTimedOut):
                    raise Closed(str(error).rstrip("."), ACCESS_REFUSED if "ACCESS_REFUSED" in str(error) else 0)
                marker = None
            elif goal is self.loaded and not self._publisher.can_publish() and await self._use_last_entry_as_marker():
                await goal.wait()
            await wait_at_most(_POLL_INTERVAL, goal)

    async def _use_last_entry_as_marker(self) -> bool:
        """Finds the log's end without publishing, and returns whether it could.

        An alarm blocks publishing until consumers have cleared it, so they must be able to start during one.
        """
        if not self._loading:
            return False
        latest, last = self._latest, self._loading[-1]
        if not await self._consumer.requeue_if_drained(last[0].tag):
            return False
        if self.loaded.is_set():
            raise Closed("an alarm ended while its parked messages were being read")
        self._end = latest
        self._loading.remove(last)
        return True

    # Keeping the log short.

    async def _maintain(self) -> None:
        await self._consumer.acknowledge([entry.tag for entry in self._index.pop_dead()])
        if strays := [name for name in self._strays if name not in self._expected and name not in self.names]:
            await self.delete(strays)
        self._strays.difference_update(strays)
        oldest = self._index.to_compact()
        # A reader that holds the queue leaves as soon as it is answered, so renewal comes first.
        while self._requests and not (oldest and self._index.to_renew):
            tag, reply_to, wanted = self._requests.pop(0)
            await self._consumer.acknowledge([tag])
            await self._answer(reply_to, wanted)
        if oldest:
            await self._copy_live_values(oldest)
            self._changed.set()

    async def _copy_live_values(self, entries: Sequence[HeldEntry]) -> None:
        entries = [entry for entry in entries if entry.live]
        contents = await asyncio.to_thread(list, map(_puts_of, entries))
        places = self._index.places
        live = [
            (name, value)
            for entry, puts in zip(entries, contents, strict=True)
            for name, value in puts.items()
            if name in places and places[name][0] is entry
        ]
        await all_confirmed([self._append(group, []) for group in in_entries(live)])


def _puts_of(held: HeldEntry) -> dict[bytes, bytes]:
    entry = decode_entry(held.body.read())
    assert entry
    return entry.puts


def _disk_failure(error: OSError) -> Closed:
    return Closed(f"its parked messages could not be kept in a temporary file ({error.strerror}); check TMPDIR")
