"""A run's topic on Kafka."""

import json
import os
from collections.abc import Callable
from contextlib import closing, suppress

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from benchmarks.harness.data import PARTITIONS
from benchmarks.kafka.topics import delete_topics
from benchmarks.ledgers.dependency import MESSAGES
from tools.chaos.messages import key_of

_TIMEOUT = 30
# The one setting that is not a default. It shortens the wait for a killed member's partitions from as much as 60 s.
_SESSION_MS = 6000


class Topic:
    def __init__(self, name: str) -> None:
        url = os.environ["KAFKA_URL"]
        servers = url.removeprefix("kafka://")
        self.settings = {"url": url, "servers": servers, "topic": name, "group": name, "session": _SESSION_MS}
        self._name, self._connection = name, {"bootstrap.servers": servers}
        self._places: dict[int, tuple[int, int]] = {}

    def fill(self) -> None:
        # pyrallel-consumer expects its dead-letter topic to be there.
        topics = [NewTopic(name, PARTITIONS, 1) for name in (self._name, f"{self._name}.dlq")]
        admin = AdminClient(self._connection)
        for creation in admin.create_topics(topics).values():
            creation.result(_TIMEOUT)
        producer = Producer(self._connection | {"enable.idempotence": True})
        for number in range(MESSAGES):
            body, key = json.dumps({"number": number}), str(key_of(number))
            producer.produce(self._name, body, key, on_delivery=self._note_place(number))
        producer.flush(_TIMEOUT)
        if len(self._places) < MESSAGES:
            raise RuntimeError(f"Kafka did not confirm the messages for {self._name}.")

    def unsettled(self) -> set[int]:
        with closing(self._consumer()) as consumer:
            commits = consumer.committed([TopicPartition(self._name, one) for one in range(PARTITIONS)], _TIMEOUT)
        offsets = {commit.partition: commit.offset for commit in commits}
        return {number for number, (partition, offset) in self._places.items() if offset >= offsets[partition]}

    def dead(self) -> set[int]:
        with closing(self._consumer()) as consumer:
            partitions = [
                TopicPartition(name, partition, 0)
                for name, topic in consumer.list_topics(timeout=_TIMEOUT).topics.items()
                if name.startswith(self._name) and name.endswith((".dlq", ".error", ".invalid"))
                for partition in topic.partitions
            ]
            total = sum(consumer.get_watermark_offsets(partition, _TIMEOUT)[1] for partition in partitions)
            consumer.assign(partitions)
            return {json.loads(letter.value())["number"] for letter in consumer.consume(total, _TIMEOUT)}

    def remove(self) -> None:
        delete_topics(self._name)
        admin = AdminClient(self._connection)
        with suppress(KafkaException):  # A killed member may not have left it yet.
            admin.delete_consumer_groups([self._name])[self._name].result(_TIMEOUT)

    def _note_place(self, number: int) -> Callable[..., None]:
        def note(error, message) -> None:
            if not error:
                self._places[number] = message.partition(), message.offset()

        return note

    def _consumer(self) -> Consumer:
        return Consumer(self._connection | {"group.id": self._name, "enable.auto.commit": False})
