"""Fetches single records by their offsets, through one consumer that is kept between reads."""

import asyncio
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition

from redrive.brokers.kafka.fetched import PartitionId, offset_of
from redrive.brokers.kafka.options import Options
from redrive.brokers.kafka.scan import SILENCE_TIMEOUT, next_batch, raise_unless_end
from redrive.errors import BrokerUnreachable

_POLL_TIMEOUT = 0.1
_SETTINGS = {
    "auto.offset.reset": "earliest",
    # A seek waits out the fetch in flight, and throws away what was fetched ahead.
    "fetch.wait.max.ms": 1,
    "fetch.queue.backoff.ms": 1,
    "queued.max.messages.kbytes": 2 * 2**10,
}


class RecordReader:
    """A reader of parked records. It connects at its first read, and fetches nothing between reads."""

    def __init__(self, options: Options, group: str) -> None:
        self._options = options
        self._group = group
        self._thread = ThreadPoolExecutor(1, "redrive-kafka-parked")
        self._consumer: Consumer | None = None
        self._closed = False

    async def read(self, partition: PartitionId, offsets: Collection[int]) -> list[Message]:
        """The records at those of the offsets that still have one."""
        return await asyncio.wrap_future(self._thread.submit(self._read, partition, set(offsets))) if offsets else []

    async def close(self) -> None:
        """Ends the read in progress, and closes the consumer."""
        self._closed = True
        closed = self._thread.submit(self._disconnect)
        self._thread.shutdown(wait=False)
        await asyncio.wrap_future(closed)

    def _read(self, partition: PartitionId, offsets: set[int]) -> list[Message]:
        if self._consumer is None:
            self._consumer = self._options.build(Consumer, self._options.reader(self._group) | _SETTINGS)
        try:
            found = self._collect(self._consumer, partition, offsets)
            self._consumer.unassign()
        except Exception as error:
            self._disconnect()
            if isinstance(error, KafkaException):
                raise BrokerUnreachable(f"Kafka could not serve {partition[0]!r}: {error.args[0].str()}") from None
            raise
        return found

    def _collect(self, consumer: Consumer, partition: PartitionId, offsets: set[int]) -> list[Message]:
        found, ahead = [], sorted(offsets, reverse=True)
        consumer.assign([TopicPartition(*partition, ahead[-1])])
        while ahead:
            batch = self._next_batch(consumer, partition)
            for record in batch:
                if (error := record.error()) is None:
                    if offset_of(record) in offsets:
                        found.append(record)
                    while ahead and ahead[-1] <= offset_of(record):
                        ahead.pop()
                elif raise_unless_end(error, partition[0]):
                    return found
            # To read on through a short gap is quicker than to seek.
            if ahead and not batch[-1].error() and ahead[-1] - offset_of(batch[-1]) > 4 * len(batch):
                consumer.seek(TopicPartition(*partition, ahead[-1]))
        return found

    def _next_batch(self, consumer: Consumer, partition: PartitionId) -> list[Message]:
        for _ in range(round(SILENCE_TIMEOUT / _POLL_TIMEOUT)):
            if self._closed:
                break
            if batch := next_batch(consumer, _POLL_TIMEOUT):
                return batch
        raise BrokerUnreachable(f"Kafka at {self._options.servers} stopped answering while {partition[0]!r} was read")

    def _disconnect(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            consumer.close()
