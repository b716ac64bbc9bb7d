"""Dramatiq, in one process. For speed: no middleware, a large prefetch and msgspec. It keeps no key order."""

import threading
import time
from typing import Any

import dramatiq
import msgspec
from dramatiq.brokers.rabbitmq import RabbitmqBroker

from benchmarks.harness import Job, Meter
from benchmarks.harness.data import Order
from benchmarks.harness.workloads import CALL_SECONDS

_decode = msgspec.json.Decoder(Order).decode


class _Broker(RabbitmqBroker):
    def _declare_queue(self, queue_name: str) -> None:
        """It would ask for a classic queue, and the quorum queue is there already."""


def consume(job: Job, meter: Meter) -> None:
    class Encoder(dramatiq.JSONEncoder):
        def decode(self, data: bytes) -> dict[str, Any]:
            fields = {"queue_name": job["queue"], "actor_name": "handle", "kwargs": {}, "options": {}}
            return fields | {"args": (_decode(data),), "message_id": "", "message_timestamp": 0}

    dramatiq.set_encoder(Encoder())
    broker, counting, waits = _Broker(url=job["pika_url"], middleware=[]), threading.Lock(), job["work"] == "10ms"

    @dramatiq.actor(broker=broker, queue_name=job["queue"])
    def handle(order: Order) -> None:
        if waits:
            time.sleep(CALL_SECONDS)
        with counting:
            meter.tick()

    worker = dramatiq.Worker(broker, worker_threads=job.get("concurrency", 1), worker_timeout=100)
    worker.queue_prefetch = 1000
    worker.start()
    meter.wait()
    worker.stop()
