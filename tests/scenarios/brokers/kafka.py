import asyncio
import time
from contextlib import asynccontextmanager, closing
from typing import ClassVar

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from redrive.testing.conformance import Harness
from tests.scenarios.waiting import DEADLINE

_PARTITIONS = 3
_LIMIT = "max.message.bytes"


class KafkaHarness(Harness):
    kind = "kafka"
    options: ClassVar = {"redrive.partitions": _PARTITIONS, "session.timeout.ms": 3000}
    impatient: ClassVar = {"max.poll.interval.ms": 3000}
    silence = 3
    # The default limit is for a batch, and one that holds a single record adds 72 bytes to its body.
    largest_body = 1_048_588 - 72 - 10

    def __init__(self, request, folder):
        super().__init__(request, folder)
        self.url = request.getfixturevalue("kafka_url")
        self._servers = {"bootstrap.servers": self.url.removeprefix("kafka://"), "log_level": 3}

    @asynccontextmanager
    async def refusing(self, destination):
        """Lowers the size limit of the destination, and of its retry bands, below that of any record."""
        topics = [name for name in self.planned("topic") if f"{name}.".startswith(f"{destination}.")]
        await asyncio.to_thread(self._limit, topics, "20")
        yield
        await asyncio.to_thread(self._limit, topics, "1000000")

    def stored_size(self, destination):
        with closing(Consumer(self._servers | {"group.id": f"{self.topic}-reader"})) as consumer:
            consumer.assign([TopicPartition(destination, number, OFFSET_BEGINNING) for number in range(_PARTITIONS)])
            record = consumer.poll(DEADLINE)
            return len(record.value()) + sum(len(name) + len(value or b"") for name, value in record.headers())

    def clean_up(self):
        admin = AdminClient(self._servers)
        if topics := [name for name in admin.list_topics(timeout=DEADLINE).topics if name.startswith(self.topic)]:
            for deleted in admin.delete_topics(topics).values():
                deleted.result()

    def _limit(self, topics, size):
        admin = AdminClient(self._servers)
        entry = ConfigEntry(_LIMIT, size, incremental_operation=AlterConfigOpType.SET)
        for topic in topics:
            resource = ConfigResource("topic", topic, incremental_configs=[entry])
            admin.incremental_alter_configs([resource])[resource].result()
            while admin.describe_configs([resource])[resource].result()[_LIMIT].value != size:
                time.sleep(0.02)
