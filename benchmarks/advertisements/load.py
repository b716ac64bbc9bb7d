"""Starts a server and reads advertisements from it. The client is bare sockets, so that it is not the bottleneck."""

import asyncio
import os
import random
import socket
import subprocess
import sys


async def redrive(job, meter):
    port = _free_port()
    command = ["-m", "redrive", "run", "advertisements", "--store", job["store"], "--http", f"127.0.0.1:{port}"]
    # Reads never call the User service.
    await _load(command, port, job, meter, USER_ROUTE=f"http://127.0.0.1:{port}")


async def starlette(job, meter):
    port = _free_port()
    await _load(["-m", "benchmarks.advertisements.bare", str(port)], port, job, meter)


async def _load(command, port, job, meter, **variables):
    with subprocess.Popen([sys.executable, *command], env=os.environ | variables, stderr=subprocess.DEVNULL) as server:
        try:
            await _until_serving(server, port)
            meter.watch(server.pid)
            await asyncio.gather(*(_read_many(port, job["ads"], meter) for _ in range(job["connections"])))
        finally:
            server.terminate()


async def _until_serving(server, port):
    async with asyncio.timeout(60):
        while server.poll() is None:
            try:
                reader, writer = await asyncio.open_connection("127.0.0.1", port)
                try:
                    return await _read(reader, writer, 1)
                finally:
                    writer.close()
            except (OSError, RuntimeError):
                await asyncio.sleep(0.05)
    raise RuntimeError(f"The server ended with status {server.returncode}.")


async def _read_many(port, ads, meter):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    while not meter.over:
        await _read(reader, writer, random.randint(1, ads))
        meter.tick()
    writer.close()


async def _read(reader, writer, id):
    writer.write(b"GET /api/v1/ads/%d HTTP/1.1\r\nHost: 127.0.0.1\r\nAccept: */*\r\n\r\n" % id)
    head = await reader.readuntil(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.1 200"):
        raise RuntimeError(f"The server answered {head.splitlines()[0]!r}.")
    body = await reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r")[0]))
    if b"Bicycle" not in body:
        raise RuntimeError("The answer is not an advertisement.")


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
