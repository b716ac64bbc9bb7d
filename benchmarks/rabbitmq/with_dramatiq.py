"""Dramatiq, in one process. For speed: no middleware, a large prefetch and msgspec. It keeps no key order."""

from typing import Any

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker

from benchmarks.harness import Job, Meter
from benchmarks.harness.data import decode_order
from benchmarks.harness.workloads import plain_handler_for


class _Broker(RabbitmqBroker):
    def _declare_queue(self, queue_name: str) -> None:
        """It would ask for a classic queue, and the quorum queue is there already."""


def consume(job: Job, meter: Meter) -> None:
    class Encoder(dramatiq.JSONEncoder):
        def decode(self, data: bytes) -> dict[str, Any]:
            fields = {"queue_name": job["queue"], "actor_name": "handle", "kwargs": {}, "options": {}}
            return fields | {"args": (decode_order(data),), "message_id": "", "message_timestamp": 0}

    dramatiq.set_encoder(Encoder())
    broker = _Broker(url=job["pika_url"], middleware=[])
    dramatiq.actor(plain_handler_for(job, meter), actor_name="handle", broker=broker, queue_name=job["queue"])
    worker = dramatiq.Worker(broker, worker_threads=job.get("concurrency", 1), worker_timeout=100)
    worker.queue_prefetch = 1000
    worker.start()
    meter.wait()
    worker.stop()
