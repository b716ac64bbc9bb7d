"""pyrallel-consumer in key order, with its own ladder and dead-letter topic."""

import logging
import sys
from typing import Any

from pyrallel_consumer.config import KafkaConfig
from pyrallel_consumer.consumer import PyrallelConsumer

from benchmarks.contest.work import WAITS, checked_handler
from benchmarks.harness import Job, Meter
from benchmarks.harness.data import decode_order


async def consume(job: Job, meter: Meter) -> None:
    logging.disable(logging.ERROR)  # It would format a traceback for every failed try.
    handler = checked_handler(job, meter)
    ladder = {"max_retries": len(WAITS) + 1, "retry_backoff_ms": WAITS[0] * 1000, "retry_jitter_ms": 0}
    tuning: Any = {
        "poll_batch_size": job["batch"],
        "queue_max_messages": 5 * job["concurrency"],
        "strict_completion_monitor_enabled": False,
        "diag_log_every": sys.maxsize,
        "execution": {"max_in_flight": job["concurrency"], **ladder},
    }
    config = KafkaConfig(
        BOOTSTRAP_SERVERS=job["servers"],
        CONSUMER_GROUP=job["run"],
        DLQ_TOPIC_SUFFIX=job["errors"].removeprefix(job["source"]),
        parallel_consumer=tuning,
    )

    async def work(item: Any) -> None:
        await handler(decode_order(item.payload))

    consumer = PyrallelConsumer(config, work, job["source"])
    await consumer.start()
    await meter.finished()
    await consumer.stop()
