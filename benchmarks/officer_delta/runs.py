"""Each contender runs in a process of its own, and the API that it calls keeps the count."""

import asyncio
import os
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Awaitable, Callable
from typing import Any

import httptools

from benchmarks.harness.data import PARTITIONS
from benchmarks.harness.meter import Meter
from benchmarks.harness.plan import Job
from benchmarks.officer_delta.deltas import delta
from redrive_services.officer_delta.calls import calls_for
from tools.spring import peer_command

_ANSWER_AFTER = 0.010
_SMALLEST_BODY = 1000


class _Api(asyncio.Protocol):
    """As light as can be, since it shares the machine. Given `seen`, it counts each appointment only once."""

    def __init__(self, meter: Meter, seen: set[bytes] | None) -> None:
        self._meter, self._seen = meter, seen
        self._parser = httptools.HttpRequestParser(self)
        self._url, self._size = b"", 0

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_body(self, part: bytes) -> None:
        self._size += len(part)

    def on_message_complete(self) -> None:
        if self._parser.get_method() == b"PUT" and self._size >= _SMALLEST_BODY:
            asyncio.get_running_loop().call_later(_ANSWER_AFTER, self._answer, self._url)
        self._url, self._size = b"", 0

    def _answer(self, url: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
            if self._seen is None:
                self._meter.tick()
            elif url not in self._seen:
                self._seen.add(url)
                self._meter.tick()


async def ours(job: Job, meter: Meter) -> None:
    def start(api: str) -> Awaitable[Process]:
        environment = os.environ | {
            "KAFKA_TOPICS_LIST": job["source"],
            "KAFKA_GROUP_NAME": job["run"],
            "OFFICER_DELTA_LISTENER_CONCURRENCY": str(job["concurrency"]),
            "OTEL_LOG_ENABLED": "false",
            "API_URL": api,
        }
        command = ["-m", "redrive", "run", "officer-delta", "--http=0", f"--broker={job['broker']}"]
        return asyncio.create_subprocess_exec(sys.executable, *command, env=environment)

    await _measure(start, meter, set())


async def spring(job: Job, meter: Meter) -> None:
    [call] = calls_for(delta(0), {})
    assert call.body
    settings = {"servers": job["servers"], "topic": job["source"], "group": job["run"], "body": call.body.decode()}

    def start(api: str) -> Awaitable[Process]:
        command = peer_command("KafkaPut", url=api + call.path, threads=PARTITIONS, **settings)
        return asyncio.create_subprocess_exec(*command, stdin=PIPE)

    await _measure(start, meter, None)


async def _measure(start: Callable[[str], Awaitable[Process]], meter: Meter, seen: set[bytes] | None) -> None:
    server = await asyncio.get_running_loop().create_server(lambda: _Api(meter, seen), "127.0.0.1", 0, backlog=1024)
    process = await start(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
    meter.watch(process.pid)
    while not meter.over:
        if process.returncode is not None:
            raise RuntimeError(f"The consumer exited with status {process.returncode}.")
        await asyncio.sleep(0.05)
    if process.stdin:
        process.stdin.close()
    else:
        process.terminate()
    await process.wait()
