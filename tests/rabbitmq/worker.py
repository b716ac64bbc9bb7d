"""Logs each message that it finishes, and dies of the one whose body is KILLER. Arguments: URL, queue, type, log."""

import asyncio
import os
import sys

from redrive import App
from redrive.rabbitmq import Queue

url, name, kind, path = sys.argv[1:]
app = App("g")
log = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)


@app.consumer(Queue(name, type=kind))
async def handle(body: bytes):
    await asyncio.sleep(0)
    if body.decode() == os.environ["KILLER"]:
        os._exit(9)
    os.write(log, body + b"\n")


async def main():
    async with app.running(url) as runtime:
        await runtime.until_idle()


asyncio.run(main())
