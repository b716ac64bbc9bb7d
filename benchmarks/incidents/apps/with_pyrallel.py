import asyncio
import json
import signal

from pyrallel_consumer.config import KafkaConfig
from pyrallel_consumer.consumer import PyrallelConsumer
from pyrallel_consumer.dto import WorkItem

from benchmarks.incidents.apps import MAX_WAIT, SETTINGS, TUNED, handle


async def receive(item: WorkItem) -> None:
    await handle(json.loads(item.payload)["number"])


async def main() -> None:
    config = KafkaConfig(
        BOOTSTRAP_SERVERS=SETTINGS["servers"], CONSUMER_GROUP=SETTINGS["group"], SESSION_TIMEOUT_MS=SETTINGS["session"]
    )
    if TUNED:
        execution = config.parallel_consumer.execution
        execution.max_retries, execution.max_retry_backoff_ms = 720, MAX_WAIT * 1000
    consumer, stopping = PyrallelConsumer(config, receive, SETTINGS["topic"]), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    await consumer.start()
    await stopping.wait()
    await consumer.stop()


asyncio.run(main())
