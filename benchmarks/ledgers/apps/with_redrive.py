from benchmarks.ledgers.apps import SETTINGS, handle
from redrive import App

app = App(SETTINGS["group"])


# The peers let a key go on past a message that they give up on, so redrive does too.
@app.consumer(SETTINGS["topic"], park_for=0)
async def receive(body: dict) -> None:
    await handle(body["number"])
