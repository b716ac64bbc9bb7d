from benchmarks.ledgers.apps import SETTINGS, handle
from redrive import App

app = App(SETTINGS["group"])


@app.consumer(SETTINGS["topic"])
async def receive(body: dict) -> None:
    await handle(body["number"])
