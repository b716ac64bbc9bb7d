import asyncio

from faststream import AckPolicy, FastStream
from faststream.kafka import KafkaBroker

from benchmarks.incidents.apps import SETTINGS, TUNED, handle
from benchmarks.incidents.apps.faststream_retries import Retries


class RetriesThenDeadLetter(Retries):
    async def give_up(self, message, error: Exception) -> None:
        await broker.publish(message.body, SETTINGS["dead"], key=message.raw_message.key)


broker = KafkaBroker(SETTINGS["servers"], middlewares=[RetriesThenDeadLetter] if TUNED else [])
options = {"ack_policy": AckPolicy.NACK_ON_ERROR, "max_workers": SETTINGS["partitions"]} if TUNED else {}


@broker.subscriber(
    SETTINGS["topic"],
    group_id=SETTINGS["group"],
    auto_offset_reset="earliest",
    session_timeout_ms=SETTINGS["session"],
    **options,
)
async def receive(body: dict) -> None:
    await handle(body["number"])


asyncio.run(FastStream(broker).run())
