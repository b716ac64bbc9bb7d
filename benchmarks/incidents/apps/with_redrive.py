from benchmarks.incidents.apps import SETTINGS, TUNED, handle
from redrive import App, Breaker, Guard

app = App(SETTINGS["group"])
tenants = Guard("tenants", breaker=Breaker())


@app.consumer(SETTINGS["topic"])
async def receive(body: dict) -> None:
    call = tenants.per(body["tenant"])(handle) if TUNED else handle
    await call(body["number"])
