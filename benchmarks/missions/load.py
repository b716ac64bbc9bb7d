"""Calls one endpoint."""

import random
import time
from functools import partial
from tempfile import TemporaryDirectory

from benchmarks.harness.web import WrongAnswer, connected, keep_asking, serving
from benchmarks.missions.records import stock

REQUESTS = {
    "list": "GET /api/missions",
    "responder": "GET /api/missions/responders/{}",
    "clear": "POST /api/missions/clear",
    "health": "GET /health",
}


async def redrive(job, meter):
    count = job["rows"] * job["scale"]
    await stock(job["store"], count)
    with TemporaryDirectory() as folder:
        places = ["--broker", f"sqlite:///{folder}/broker.db", "--store", job["store"]]
        async with healthy("redrive", "run", "missions", *places, "--http") as server:
            if job["endpoint"] == "clear":
                await _clear(server, count, job, meter)
            else:
                await keep_asking(server, partial(_call, job["endpoint"], count), job, meter)


async def starlette(job, meter):
    async with healthy("benchmarks.missions.bare", str(job["rows"])) as server:
        await keep_asking(server, partial(_call, job["endpoint"], job["rows"]), job, meter)


def healthy(*command):
    return serving(command, partial(_call, "health", 1), MAPBOX_OFFLINE="true")


async def _call(endpoint, count, ask):
    body = await ask(REQUESTS[endpoint].format(random.randrange(count)), status=204 if endpoint == "clear" else 200)
    if endpoint == "list" and len(body) < 1000 * count:
        raise WrongAnswer(f"The server listed {count:,} missions in only {len(body):,} bytes.")


async def _clear(server, count, job, meter):
    """The store is filled again after each request, and the rate leaves that time out."""
    meter.watch(server.pid)
    spent = 0.0
    while not meter.over:
        async with connected(server.port) as ask:
            began = time.perf_counter()
            await _call("clear", count, ask)
            spent += time.perf_counter() - began
        meter.tick()
        await stock(job["store"], count)
    meter.note("rate", meter.done / spent)
