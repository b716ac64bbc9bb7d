"""A consumer process: worker.py URL JOURNAL MODE [LEASE]. It appends "pid event number" to the journal."""

import asyncio
import os
import sys
import time

from redrive import App

url, journal_path, mode, *lease = sys.argv[1:]
journal = os.open(journal_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
options = {"lease": lease[0]} if lease else None
app = App("billing", sqlite=options, postgres=options)


def write(event, number=0):
    os.write(journal, f"{os.getpid()} {event} {number}\n".encode())


@app.consumer("orders", concurrency=1 if mode == "hold" else 64)
async def handle(number: int):
    write("began", number)
    if mode == "hold":
        await release.wait()
    elif mode == "block":
        while not os.path.exists(f"{journal_path}.go"):
            time.sleep(0.01)
    else:
        time.sleep(0.002)
    write("ended", number)


async def main():
    async with app.running(url) as runtime:
        runtime.listeners.append(
            lambda event: "longer than its lease" in getattr(event, "text", "") and write("fenced")
        )
        write("ready")
        await asyncio.Event().wait()


release = asyncio.Event()
asyncio.run(main())
