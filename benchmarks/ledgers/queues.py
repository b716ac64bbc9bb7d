"""A run's queues on RabbitMQ: those that the library declares for itself, or else one durable classic queue."""

import asyncio
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import takewhile
from typing import Any

import pika

from benchmarks.ledgers.dependency import MESSAGES
from redrive.brokers.choose import build_broker
from redrive.brokers.subscription import Subscription
from redrive.telemetry.health import Health
from tools.chaos.messages import key_of


class PlainQueue:
    def __init__(self, name: str) -> None:
        url, self._queue = os.environ["RABBITMQ_URL"], f"{name}.g"
        pika_url = url.rstrip("/") + "/%2F"
        self.settings = {"url": url, "pika_url": pika_url, "queue": self._queue, "topic": name, "group": "g"}
        self._waiting, self._dead = [self._queue], []

    def fill(self) -> None:
        self._declare()
        with self._channel() as channel:
            channel.tx_select()
            for number in range(MESSAGES):
                headers = {"redrive-key": str(key_of(number)), "topic": "receive"}  # repid finds its actor by topic.
                properties = pika.BasicProperties("application/json", delivery_mode=2, headers=headers)
                channel.basic_publish("", self._queue, self._body(number), properties)
            channel.tx_commit()

    def unsettled(self) -> set[int]:
        return self._drain(self._waiting)

    def dead(self) -> set[int]:
        return self._drain(self._dead)

    def remove(self) -> None:
        with self._channel() as channel:
            for queue in (*self._waiting, *self._dead):
                channel.queue_delete(queue)

    def _declare(self) -> None:
        with self._channel() as channel:
            channel.queue_declare(self._queue, durable=True)

    def _body(self, number: int) -> bytes:
        return json.dumps({"number": number}).encode()

    def _number(self, body: bytes) -> int:
        return json.loads(body)["number"]

    def _drain(self, queues: Iterable[str]) -> set[int]:
        numbers = set()
        with self._channel() as channel:
            for queue in queues:
                bodies = (body for *_, body in channel.consume(queue, auto_ack=True, inactivity_timeout=2))
                numbers.update(map(self._number, takewhile(bool, bodies)))
                channel.cancel()
        return numbers

    @contextmanager
    def _channel(self) -> Iterator[Any]:
        with pika.BlockingConnection(pika.URLParameters(self.settings["pika_url"])) as connection:
            yield connection.channel()


class DramatiqQueues(PlainQueue):
    def _declare(self) -> None:
        from dramatiq.brokers.rabbitmq import RabbitmqBroker

        self._waiting, self._dead = [self._queue, f"{self._queue}.DQ"], [f"{self._queue}.XQ"]
        with closing(RabbitmqBroker(url=self.settings["pika_url"])) as broker:
            broker.declare_queue(self._queue, ensure=True)

    def _body(self, number: int) -> bytes:
        from dramatiq import Message

        return Message(self._queue, "receive", (number,), {}, {}).encode()

    def _number(self, body: bytes) -> int:
        return json.loads(body)["args"][0]


class RedriveQueues(PlainQueue):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._broker = build_broker(self.settings["url"], {}, Health())
        self._subscriptions = [Subscription(name, "g")]
        self._dead = [f"{self._queue}.error", f"{self._queue}.invalid"]

    def remove(self) -> None:
        with self._channel() as channel:
            for resource in self._broker.plan(self._subscriptions):
                if resource.kind != "binding":
                    getattr(channel, f"{resource.kind}_delete")(resource.name)

    def _declare(self) -> None:
        async def apply() -> None:
            await self._broker.open()
            try:
                await self._broker.apply(self._subscriptions)
            finally:
                await self._broker.close()

        asyncio.run(apply())
