"""pyrallel-consumer, in key order, on its asyncio engine."""

import sys
from collections.abc import Callable
from typing import Any

from pyrallel_consumer.config import ExecutionConfig, KafkaConfig, ParallelConsumerConfig
from pyrallel_consumer.consumer import PyrallelConsumer

from benchmarks.harness import Job, Meter
from benchmarks.harness.data import decode_order
from benchmarks.harness.workloads import handler_for


async def consume(job: Job, meter: Meter) -> None:
    handler = handler_for(job, meter)

    async def work(item: Any) -> None:
        await handler(decode_order(item.payload))

    # In key order it would run all the messages that have no key one at a time.
    await run(job, meter, work, ordering_mode="unordered" if job["shape"].get("keys") == 0 else "key_hash")


async def run(job: Job, meter: Meter, work: Callable[[Any], Any], **settings: Any) -> None:
    tuning = ParallelConsumerConfig(
        # Several times faster than the default of 1,000: its scheduler slows as its queue grows, and a batch that
        # takes it past `max_in_flight` pauses the partitions, which then have to be fetched again.
        poll_batch_size=6 if job.get("concurrency", 1000) < 1000 else 50,
        strict_completion_monitor_enabled=False,  # With a backlog, the poll loop collects completions by itself.
        diag_log_every=sys.maxsize,
        execution=ExecutionConfig(max_in_flight=job.get("concurrency", 1000)),
        **settings,
    )
    config = KafkaConfig(BOOTSTRAP_SERVERS=job["servers"], CONSUMER_GROUP=job["run"], parallel_consumer=tuning)
    consumer = PyrallelConsumer(config, work, job["source"])
    await consumer.start()
    await meter.finished()
    await consumer.stop()
