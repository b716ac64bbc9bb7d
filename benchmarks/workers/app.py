"""What the workers run. Each success goes to a named pipe, as the message's number."""

import json
import os

from benchmarks.harness.data import Order
from benchmarks.rabbitmq.queues import source_of
from redrive import App

JOB_VARIABLE = "BENCHMARK_JOB"
NUMBER_BYTES = 4
# About a millisecond.
_STEPS = 25_000


def build() -> App:
    job = json.loads(os.environ[JOB_VARIABLE])
    app, pipe = App(job.get("group") or job["run"]), os.open(job["pipe"], os.O_WRONLY)

    @app.consumer(source_of(job), order=job.get("order", "key"))
    async def price(order: Order) -> None:
        total = order.pence
        for step in range(_STEPS):
            total = (total + step) % 1009
        os.write(pipe, order.number.to_bytes(NUMBER_BYTES))

    return app
