"""Starts a server and calls one endpoint. The client is bare sockets, so that it is not the bottleneck."""

import asyncio
import os
import random
import socket
import subprocess
import sys
import time
from contextlib import asynccontextmanager, closing, suppress
from tempfile import TemporaryDirectory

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
        async with serving("redrive", "run", "missions", *places, "--http") as (port, pid):
            meter.watch(pid)
            await (_clear if job["endpoint"] == "clear" else _ask_often)(port, count, job, meter)


async def starlette(job, meter):
    async with serving("benchmarks.missions.bare", str(job["rows"])) as (port, pid):
        meter.watch(pid)
        await _ask_often(port, job["rows"], job, meter)


@asynccontextmanager
async def serving(*command):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = os.environ | {"MAPBOX_OFFLINE": "true"}
    with subprocess.Popen(
        [sys.executable, "-m", *command, str(port)], env=environment, stderr=subprocess.DEVNULL
    ) as server:
        try:
            async with asyncio.timeout(60):
                while True:
                    with suppress(OSError, RuntimeError):
                        async with _connected(port) as ask:
                            await ask("health", 1)
                        break
                    await asyncio.sleep(0.05)
            yield port, server.pid
        finally:
            server.terminate()


@asynccontextmanager
async def _connected(port):
    async def ask(endpoint, count):
        request = REQUESTS[endpoint].format(random.randrange(count))
        writer.write(f"{request} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r")[0] or 0))
        if int(head[9:12]) != (204 if endpoint == "clear" else 200) or (
            endpoint == "list" and len(body) < 1000 * count
        ):
            raise RuntimeError(f"The server answered {head.splitlines()[0]!r}, with {len(body):,} bytes.")

    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=2**22)
    with closing(writer):
        yield ask


async def _ask_often(port, count, job, meter):
    async def keep_asking():
        async with _connected(port) as ask:
            while not meter.over:
                await ask(job["endpoint"], count)
                meter.tick()

    await asyncio.gather(*(keep_asking() for _ in range(job["connections"])))


async def _clear(port, count, job, meter):
    """The store is filled again after each request, and the rate leaves that time out."""
    spent = 0.0
    while not meter.over:
        async with _connected(port) as ask:
            began = time.perf_counter()
            await ask("clear", count)
            spent += time.perf_counter() - began
        meter.tick()
        await stock(job["store"], count)
    meter.note("rate", meter.done / spent)
