"""pyrallel-consumer, in key order, on its asyncio engine."""

import sys
from typing import Any

import msgspec
from pyrallel_consumer.config import ExecutionConfig, KafkaConfig, ParallelConsumerConfig
from pyrallel_consumer.consumer import PyrallelConsumer

from benchmarks.harness import Job, Meter
from benchmarks.harness.data import Order
from benchmarks.harness.workloads import handler_for


async def consume(job: Job, meter: Meter) -> None:
    handler, decode = handler_for(job, meter), msgspec.json.Decoder(Order).decode

    async def work(item: Any) -> None:
        await handler(decode(item.payload))

    tuning = ParallelConsumerConfig(
        poll_batch_size=job.get("batch", 1000),
        queue_max_messages=job.get("queue", 5000),
        strict_completion_monitor_enabled=job.get("monitor", True),
        diag_log_every=sys.maxsize,
        execution=ExecutionConfig(max_in_flight=job.get("flight", 1000)),
    )
    config = KafkaConfig(BOOTSTRAP_SERVERS=job["servers"], CONSUMER_GROUP=job["run"], parallel_consumer=tuning)
    consumer = PyrallelConsumer(config, work, job["source"])
    await consumer.start()
    await meter.finished()
    await consumer.stop()
