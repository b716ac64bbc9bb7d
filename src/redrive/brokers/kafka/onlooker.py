"""Reads a group's commits without joining it.

The admin client can do this too, but it crashes the process when the group's coordinator is loading or has moved.
"""

import threading

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

_DENIED = KafkaError.GROUP_AUTHORIZATION_FAILED


class Onlooker:
    """Its methods block, and may be called from any thread."""

    def __init__(self, consumer: Consumer) -> None:
        self._consumer: Consumer | None = consumer
        self._turn = threading.Lock()

    def commits(self, places: list[tuple[str, int]], timeout: float) -> dict[tuple[str, int], tuple[int, str]]:
        with self._turn:
            if self._consumer is None:
                raise KafkaException(KafkaError(KafkaError._DESTROY))
            try:
                commits = self._consumer.committed([TopicPartition(*place) for place in places], timeout)
            finally:
                # A refusal to name the coordinator comes as an event, while the call itself only times out.
                errors = [event.error() for event in self._consumer.consume(100, 0)]
                if denied := [error for error in errors if error and error.code() == _DENIED]:
                    raise KafkaException(denied[0])
        if failed := next((commit.error for commit in commits if commit.error), None):
            raise KafkaException(failed)
        return {
            (each.topic, each.partition): (each.offset, each.metadata or "") for each in commits if each.offset >= 0
        }

    def close(self) -> None:
        with self._turn:
            consumer, self._consumer = self._consumer, None
            if consumer is not None:
                consumer.close()
