import asyncio
import sys

from faststream import FastStream, confluent, kafka, rabbit

from benchmarks.ledgers.apps import SETTINGS, handle

if sys.argv[1] == "rabbit":
    broker = rabbit.RabbitBroker(SETTINGS["url"])
    subscriber = broker.subscriber(rabbit.RabbitQueue(SETTINGS["queue"], durable=True))
else:
    broker = {"aiokafka": kafka, "confluent": confluent}[sys.argv[1]].KafkaBroker(SETTINGS["servers"])
    subscriber = broker.subscriber(
        SETTINGS["topic"],
        group_id=SETTINGS["group"],
        auto_offset_reset="earliest",
        session_timeout_ms=SETTINGS["session"],
    )


@subscriber
async def receive(body: dict) -> None:
    await handle(body["number"])


asyncio.run(FastStream(broker).run())
