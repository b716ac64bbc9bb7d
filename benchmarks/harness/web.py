"""Starts an HTTP server and puts it under load. The client is bare sockets, so that it is not the bottleneck."""

import asyncio
import itertools
import os
import socket
import subprocess
import sys
import time
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.request import ProxyHandler, build_opener

SCATTER, RANGE = 2_654_435_761, 2**32
_STRIDE = 7919
_TIMEOUT = 60


class Server(NamedTuple):
    port: int
    pid: int


def scattered(number):
    """A key for each row number, in no order, as real keys are."""
    return number * SCATTER % RANGE


def row_numbers(rows):
    """Each of 1 to `rows` once, far apart."""
    return (step * _STRIDE % rows + 1 for step in range(rows))


@contextmanager
def serving(command, probe, variables=()):
    """Runs `python -m COMMAND PORT`, and waits until the path `probe` succeeds."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    arguments = [sys.executable, "-m", *command, str(port)]
    with subprocess.Popen(arguments, env=os.environ | dict(variables), stderr=subprocess.DEVNULL) as process:
        try:
            _wait_for(process, f"http://127.0.0.1:{port}{probe}")
            yield Server(port, process.pid)
        finally:
            process.terminate()


def _wait_for(process, url):
    deadline = time.monotonic() + _TIMEOUT
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), build_opener(ProxyHandler({})).open(url, timeout=_TIMEOUT):
            return
        time.sleep(0.05)
    raise RuntimeError(f"{' '.join(process.args[2:5])} did not start. Its exit status is {process.returncode}.")


@asynccontextmanager
async def connected(port):
    """Gives `ask`, which takes a request such as "GET /" and its JSON, and returns the answer's status and chunks."""

    async def ask(request, body):
        about = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n" if body else ""
        writer.write(f"{request} HTTP/1.1\r\nHost: 127.0.0.1\r\nAccept: */*\r\n{about}\r\n{body}".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        if b"transfer-encoding: chunked" not in head:
            length = int(head.partition(b"content-length: ")[2].partition(b"\r")[0] or 0)
            return int(head[9:12]), [await reader.readexactly(length)]
        chunks = []
        while size := int(await reader.readline(), 16):
            chunks.append((await reader.readexactly(size + 2))[:-2])
        await reader.readline()
        return int(head[9:12]), chunks

    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=2**22)
    with closing(writer):
        yield ask


async def load(job, meter):
    """Repeats the job's `request` on each of its `connections`. CPU time and memory are the server's."""
    (port, pid), rows = job["server"], job["rows"]
    request, body, status, containing = job["request"], job["body"], job["status"], job["containing"].encode()
    numbers = row_numbers(rows) if job["once"] else itertools.cycle(list(row_numbers(rows)))

    async def repeat():
        async with connected(port) as ask:
            while not meter.over and (number := next(numbers, None)):
                names = {"n": number, "key": scattered(number), "page": (number - 1) // 20}
                answered, (text,) = await ask(request % names, body and body % names)
                if answered != status or containing not in text:
                    raise RuntimeError(f"The server answered {answered}, with {text[:200]!r}.")
                meter.tick()

    _watch(meter, pid)
    await asyncio.gather(*(repeat() for _ in range(job["connections"])))


async def load_whole(job, meter):
    """One request at a time, each of which covers every stored row and counts as that many operations."""
    (port, pid), rows, containing = job["server"], job["rows"], job["containing"].encode()
    _watch(meter, pid)
    async with connected(port) as ask:
        meter.tick()  # Starts the clock.
        while not meter.over:
            answered, chunks = await ask(job["request"], "")
            listed = sum(chunk.count(containing) for chunk in chunks)
            if answered != job["status"] or (containing and listed != rows):
                raise RuntimeError(f"The server answered {answered}, with {listed:,} of {rows:,} rows.")
            meter.tick(rows)


def _watch(meter, pid):
    with suppress(OSError):  # The server outlives a run. On Linux, this forgets its peak memory so far.
        Path(f"/proc/{pid}/clear_refs").write_text("5")
    meter.watch(pid)
