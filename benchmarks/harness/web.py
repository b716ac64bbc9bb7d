"""Starts an HTTP server and puts it under load. The client is bare sockets, so that it is not the bottleneck."""

import asyncio
import os
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, closing, suppress
from typing import NamedTuple


class Server(NamedTuple):
    port: int
    pid: int


class WrongAnswer(RuntimeError):
    pass


@asynccontextmanager
async def serving(command, probe, **variables):
    """Runs `python -m COMMAND PORT`, and waits until `await probe(ask)` gets its answer."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    arguments = [sys.executable, "-m", *command, str(port)]
    with subprocess.Popen(arguments, env=os.environ | variables, stderr=subprocess.DEVNULL) as process:
        try:
            await asyncio.wait_for(_until_answering(process, port, probe), 60)
            yield Server(port, process.pid)
        finally:
            process.terminate()


async def _until_answering(process, port, probe):
    while process.poll() is None:
        with suppress(OSError, WrongAnswer):
            async with connected(port) as ask:
                return await probe(ask)
        await asyncio.sleep(0.05)
    raise RuntimeError(f"The server ended with status {process.returncode}.")


@asynccontextmanager
async def connected(port):
    """Gives `ask`, which takes a request such as "GET /", and returns the body once it has checked the answer."""

    async def ask(request, *, status=200, containing=b""):
        writer.write(f"{request} HTTP/1.1\r\nHost: 127.0.0.1\r\nAccept: */*\r\n\r\n".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r")[0] or 0))
        if int(head[9:12]) != status or containing not in body:
            raise WrongAnswer(f"The server answered {head.splitlines()[0]!r}, with {body[:200]!r}.")
        return body

    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=2**22)
    with closing(writer):
        yield ask


async def keep_asking(server, operation, job, meter):
    """Repeats `await operation(ask)` on each of the job's `connections`. CPU time and memory are the server's."""

    async def repeat():
        async with connected(server.port) as ask:
            while not meter.over:
                await operation(ask)
                meter.tick()

    meter.watch(server.pid)
    await asyncio.gather(*(repeat() for _ in range(job["connections"])))
