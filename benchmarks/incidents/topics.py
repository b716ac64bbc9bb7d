"""A run's topics on Kafka."""

import json
import os
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import partial

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from benchmarks.incidents.bodies import fields_of, numbers_in, spoiled_if_due
from benchmarks.incidents.catalogue import Incident
from benchmarks.kafka.topics import delete_topics

_TIMEOUT = 60
# This shortens the wait for a killed member's partitions from as much as 60 s.
_SESSION_MS = 6000
_DEAD = (".dlq", ".error", ".invalid")


class Topic:
    """The source topic, a dead-letter topic for the peers, and whatever redrive adds under the same prefix."""

    broker = "Kafka"

    def __init__(self, name: str, incident: Incident) -> None:
        url = os.environ["KAFKA_URL"]
        servers = url.removeprefix("kafka://")
        self.settings = {"url": url, "servers": servers, "topic": name, "group": name, "session": _SESSION_MS}
        self.settings |= {"dead": f"{name}.dlq", "partitions": incident.partitions}
        self._name, self._incident, self._connection = name, incident, {"bootstrap.servers": servers}
        self._producer = Producer(self._connection | {"enable.idempotence": True})
        self._places: dict[int, tuple[int, int]] = {}

    def create(self) -> None:
        topics = [NewTopic(self._name, self._incident.partitions, 1), NewTopic(f"{self._name}.dlq", 1, 1)]
        admin = AdminClient(self._connection)
        for creation in admin.create_topics(topics).values():
            creation.result(_TIMEOUT)

    def publish(self, numbers: Iterable[int]) -> None:
        numbers = list(numbers)
        for number in numbers:
            self._places.pop(number, None)
            body = spoiled_if_due(self._incident, number, json.dumps(fields_of(self._incident, number)).encode())
            key = str(self._incident.key(number))
            self._producer.produce(self._name, body, key, on_delivery=partial(self._note_place, number))
        self._producer.flush(_TIMEOUT)
        if not all(number in self._places for number in numbers):
            raise RuntimeError(f"Kafka did not confirm the messages for {self._name}.")

    def kept(self) -> set[int]:
        """Returns the messages that are past the group's commits, or parked and not since deleted."""
        with closing(self._consumer()) as consumer:
            partitions = [TopicPartition(self._name, one) for one in range(self._incident.partitions)]
            offsets = {commit.partition: commit.offset for commit in consumer.committed(partitions, _TIMEOUT)}
        uncommitted = {number for number, (partition, offset) in self._places.items() if offset >= offsets[partition]}
        parked = {
            (one.partition(), one.key()): one.value() for one in self._read(lambda name: name.endswith(".parked"))
        }
        return uncommitted | numbers_in(filter(None, parked.values()))

    def dead(self) -> set[int]:
        return numbers_in(letter.value() or b"" for letter in self._read(lambda name: name.endswith(_DEAD)))

    def remove(self) -> None:
        delete_topics(self._name)
        admin = AdminClient(self._connection)
        with suppress(KafkaException):  # A killed member may not have left it yet.
            admin.delete_consumer_groups([self._name])[self._name].result(_TIMEOUT)

    def _read(self, chosen: Callable[[str], bool]) -> list:
        with closing(self._consumer()) as consumer:
            partitions = [
                TopicPartition(name, partition, 0)
                for name, topic in consumer.list_topics(timeout=_TIMEOUT).topics.items()
                if name.startswith(self._name) and chosen(name)
                for partition in topic.partitions
            ]
            total = sum(consumer.get_watermark_offsets(partition, _TIMEOUT)[1] for partition in partitions)
            consumer.assign(partitions)
            return consumer.consume(total, _TIMEOUT) if total else []

    def _note_place(self, number: int, error, message) -> None:
        if not error:
            self._places[number] = message.partition(), message.offset()

    def _consumer(self) -> Consumer:
        return Consumer(self._connection | {"group.id": self._name, "enable.auto.commit": False})
