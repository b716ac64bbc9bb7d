import asyncio

from faststream import FastStream
from faststream.rabbit import Channel, RabbitBroker, RabbitQueue

from benchmarks.incidents.apps import SETTINGS, TUNED, handle
from benchmarks.incidents.apps.faststream_retries import Retries

options = {"middlewares": [Retries], "default_channel": Channel(prefetch_count=1)} if TUNED else {}
broker = RabbitBroker(SETTINGS["url"], **options)


@broker.subscriber(RabbitQueue(SETTINGS["queue"], declare=False))
async def receive(body: dict) -> None:
    await handle(body["number"])


asyncio.run(FastStream(broker).run())
