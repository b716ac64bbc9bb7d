import re
from contextlib import asynccontextmanager, contextmanager
from typing import ClassVar
from unittest.mock import patch

import pika

from redrive.brokers.rabbitmq.publisher import Publisher
from redrive.rabbitmq import Queue
from redrive.testing.conformance import Harness


class RabbitHarness(Harness):
    kind = "rabbitmq"
    impatient: ClassVar = {"heartbeat": 2}
    silence = 4
    largest_body = 16 * 2**20 - 10

    def __init__(self, request, folder):
        super().__init__(request, folder)
        self.url = request.getfixturevalue("rabbitmq_url")

    @asynccontextmanager
    async def refusing(self, destination):
        """Removes the way in: the destination's exchange, and the delay queues that lead to it."""
        with self._channel() as channel:
            channel.exchange_delete(destination)
            for queue in self.planned("queue"):
                if queue.startswith(f"{destination}.") and queue.endswith("ms"):
                    channel.queue_delete(queue)
        yield
        await self.declare(*self.apps)

    @asynccontextmanager
    async def refusing_to_park(self):
        """Misdirects what is sent to the lot, so that RabbitMQ returns it. AMQP cannot close a queue that is in use."""
        send, lot = Publisher.send, re.compile(rf"{self.topic}\.{self.group}(\.p\d\d)?\.parked")

        def misdirect(publisher, exchange, key, *rest):
            return send(
                publisher, exchange, f"{key}.absent" if isinstance(key, str) and lot.fullmatch(key) else key, *rest
            )

        with patch.object(Publisher, "send", misdirect):
            yield

    @property
    def source_with_history(self):
        return Queue(self.topic, type="stream", bind=self.topic)

    def stored_size(self, destination):
        with self._channel() as channel:
            _, properties, body = channel.basic_get(destination)
            return len(body) + len(b"".join(properties.encode()))

    def clean_up(self):
        with self._channel() as channel:
            for queue in self.planned("queue"):
                channel.queue_delete(queue)
            for exchange in self.planned("exchange"):
                channel.exchange_delete(exchange)

    @contextmanager
    def _channel(self):
        with pika.BlockingConnection(pika.URLParameters(self.url)) as connection:
            yield connection.channel()


class PartitionedRabbitHarness(RabbitHarness):
    options: ClassVar = {"partitions": 3}
