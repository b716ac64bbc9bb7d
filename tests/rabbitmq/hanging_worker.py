"""Consumes a topic with a handler that says that it is running, and never ends. Arguments: URL, topic."""

import asyncio
import sys

from redrive import App

url, topic = sys.argv[1:]
app = App("g")


@app.consumer(topic)
async def handle(body: bytes):
    print("running", flush=True)
    await asyncio.Event().wait()


async def main():
    async with app.running(url):
        await asyncio.Event().wait()


asyncio.run(main())
