"""Starts a server and looks up random records. The client is bare sockets, so that it is not the bottleneck."""

import asyncio
import random
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from tempfile import TemporaryDirectory

from benchmarks.respondent_data.records import HASH, scattered

PATHS = {"case": b"/cases/uprn/%d", "uac": b"/uacs/" + HASH.encode()}


async def redrive(job, meter):
    file = job["files"][job["size"]]
    added_before, _ = _outbox(file)
    with TemporaryDirectory() as folder:
        places = ["--broker", f"sqlite:///{folder}/broker.db", "--store", f"sqlite:///{file}"]
        await _load(["redrive", "run", "respondent-data", *places, "--http"], job, meter)
    added, unsent = _outbox(file)
    if job["path"] == "uac" and (unsent or added - added_before < meter.done):
        raise RuntimeError(f"{meter.done:,} answers left {added - added_before:,} events, {unsent:,} of them unsent.")


async def starlette(job, meter):
    await _load(["benchmarks.respondent_data.bare"], job | {"path": "case", "size": 0}, meter)


def _outbox(file):
    with closing(sqlite3.connect(file)) as connection:
        counts = "SELECT (SELECT coalesce(max(seq), 0) FROM sqlite_sequence), count(*) FROM redrive_outbox"
        return connection.execute(counts).fetchone()


async def _load(command, job, meter):
    async def keep_asking(until):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with closing(writer):
            while True:
                writer.write(request % scattered(random.randint(1, count)))
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r")[0]))
                if b"12 Example Street" not in body:
                    raise RuntimeError(f"The server answered {head.splitlines()[0]!r}, with no case.")
                if until():
                    return

    def counted():
        meter.tick()
        return meter.over

    request, count = b"GET " + PATHS[job["path"]] + b" HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n", job["sizes"][job["size"]]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([sys.executable, "-m", *command, str(port)], stderr=subprocess.DEVNULL) as server:
        try:
            async with asyncio.timeout(30):
                while True:
                    with suppress(OSError, RuntimeError):
                        await keep_asking(lambda: True)
                        break
                    await asyncio.sleep(0.05)
            meter.watch(server.pid)
            await asyncio.gather(*(keep_asking(counted) for _ in range(job["connections"])))
        finally:
            server.terminate()
