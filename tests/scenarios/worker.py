"""The app that scenarios run in processes of their own, under the default policy. Its messages are numbers.

SCENARIO may list numbers that `hang`, that `fail`, that `kill` the process, and that are `gated` until the test opens
the gate. It may give the seconds of `work` for each message, the `grace` period, and `unordered`.
"""

import asyncio
import json
import os
from pathlib import Path

from redrive import App, Message, Unavailable

scenario = json.loads(os.environ["SCENARIO"])
folder = Path(scenario["folder"])
journal = os.open(folder / "journal", os.O_WRONLY | os.O_APPEND)
app = App(scenario["group"], grace=scenario.get("grace", 20), **scenario["options"])


@app.consumer(scenario["topic"], order=None if scenario.get("unordered") else "key")
async def handle(number: int, message: Message):
    def write(event):
        os.write(journal, json.dumps([os.getpid(), event, number, message.attempt]).encode() + b"\n")

    write("began")
    if number in scenario.get("kill", ()):
        os._exit(70)
    if number in scenario.get("fail", ()):
        write("failed")
        raise Unavailable("not now", retry_after=3600)
    if number in scenario.get("hang", ()):
        await asyncio.Event().wait()
    while number in scenario.get("gated", ()) and not (folder / "gate").exists():
        await asyncio.sleep(0.02)
    await asyncio.sleep(scenario.get("work", 0))
    write("succeeded")
