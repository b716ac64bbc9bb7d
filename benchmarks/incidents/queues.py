"""A run's queues on RabbitMQ: those that the library declares for itself, or else those that its user would."""

import asyncio
import json
import os
import time
from collections.abc import Iterable
from contextlib import closing
from itertools import takewhile

import pika

from benchmarks.incidents.bodies import fields_of, numbers_in, spoiled_if_due
from benchmarks.incidents.catalogue import Incident
from redrive.brokers.choose import build_broker
from redrive.brokers.subscription import Subscription
from redrive.telemetry.health import Health

_DELIVERY_LIMIT = 5
_RETRY_DELAY_MS = 2000


class PlainQueue:
    """One durable classic queue with no arguments."""

    broker = "RabbitMQ"

    def __init__(self, name: str, incident: Incident) -> None:
        url, self._queue, self._incident = os.environ["RABBITMQ_URL"], f"{name}.g", incident
        pika_url = url.rstrip("/") + "/%2F"
        self.settings = {"url": url, "pika_url": pika_url, "queue": self._queue, "topic": name, "group": "g"}
        # A queue comes before any that its messages can move to, so that none is missed while they are read.
        self._kept, self._dead = [self._queue], []
        # Nothing serves this connection between calls, so it could not send heartbeats.
        self._connection = pika.BlockingConnection(pika.URLParameters(f"{pika_url}?heartbeat=0"))
        self._channel = self._connection.channel()
        self._channel.tx_select()

    def create(self) -> None:
        self._channel.queue_declare(self._queue, durable=True)

    def publish(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            # repid finds its actor by the header "topic".
            headers = {"redrive-key": str(self._incident.key(number)), "topic": "receive"}
            properties = pika.BasicProperties("application/json", delivery_mode=2, headers=headers)
            body = spoiled_if_due(self._incident, number, self._encode(fields_of(self._incident, number)))
            self._channel.basic_publish("", self._queue, body, properties)
        self._channel.tx_commit()

    def kept(self) -> set[int]:
        # The broker takes back a stopped consumer's messages only once it has noticed the stop.
        while self._channel.queue_declare(self._queue, passive=True).method.consumer_count:
            time.sleep(0.1)
        return self._drain(self._kept)

    def dead(self) -> set[int]:
        return self._drain(self._dead)

    def remove(self) -> None:
        with self._connection, self._connection.channel() as channel:
            self._delete(channel)

    def _delete(self, channel) -> None:
        for queue in (*self._kept, *self._dead):
            channel.queue_delete(queue)

    def _encode(self, fields: dict[str, int]) -> bytes:
        return json.dumps(fields).encode()

    def _drain(self, queues: Iterable[str]) -> set[int]:
        numbers = set()
        with self._connection.channel() as channel:
            for queue in queues:
                # Reading goes on for as long as the broker counts messages, since a busy one may pause for a while.
                while True:
                    bodies = (body for *_, body in channel.consume(queue, auto_ack=True, inactivity_timeout=1))
                    numbers |= numbers_in(takewhile(bool, bodies))
                    if not channel.queue_declare(queue, passive=True).method.message_count:
                        break
                channel.cancel()
        return numbers


class QuorumQueues(PlainQueue):
    """A quorum queue with a delivery limit and a dead-letter queue, and a queue that delays a retry."""

    def create(self) -> None:
        dead, delay = f"{self._queue}.dlq", f"{self._queue}.delay"
        self.settings |= {"dead": dead, "delay": delay}
        self._kept, self._dead = [delay, self._queue], [dead]
        self._declare(dead, {})
        self._declare(self._queue, {"x-delivery-limit": _DELIVERY_LIMIT, **_dead_letters_to(dead)})
        self._declare(delay, {"x-message-ttl": _RETRY_DELAY_MS, **_dead_letters_to(self._queue)})

    def _declare(self, queue: str, arguments: dict) -> None:
        self._channel.queue_declare(queue, durable=True, arguments={"x-queue-type": "quorum", **arguments})


def _dead_letters_to(queue: str) -> dict[str, str]:
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}


class DramatiqQueues(PlainQueue):
    def create(self) -> None:
        from dramatiq.brokers.rabbitmq import RabbitmqBroker

        self._kept, self._dead = [f"{self._queue}.DQ", self._queue], [f"{self._queue}.XQ"]
        with closing(RabbitmqBroker(url=self.settings["pika_url"])) as broker:
            broker.declare_queue(self._queue, ensure=True)

    def _encode(self, fields: dict[str, int]) -> bytes:
        from dramatiq import Message

        return Message(self._queue, "receive", (), fields, {}).encode()


class RedriveQueues(PlainQueue):
    def __init__(self, name: str, incident: Incident) -> None:
        super().__init__(name, incident)
        self._broker = build_broker(self.settings["url"], {}, Health())
        self._subscriptions = [Subscription(name, "g")]
        self._kept = [f"{self._queue}.parked", self._queue]
        self._dead = [f"{self._queue}.error", f"{self._queue}.invalid"]

    def create(self) -> None:
        async def apply() -> None:
            await self._broker.open()
            try:
                await self._broker.apply(self._subscriptions)
            finally:
                await self._broker.close()

        asyncio.run(apply())

    def _delete(self, channel) -> None:
        for resource in self._broker.plan(self._subscriptions):
            if resource.kind != "binding":
                getattr(channel, f"{resource.kind}_delete")(resource.name)
