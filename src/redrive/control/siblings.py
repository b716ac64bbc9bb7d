"""How a worker of `run --workers` asks the others for their health and metrics, which must work without the broker.

Each listens on a Unix socket in a private folder of the supervisor's, for one question and one answer in JSON.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress
from typing import NamedTuple

import msgspec

from redrive.control.protocol import Answer, Request
from redrive.forks import closed_in_child

WORKER_VARIABLE = "REDRIVE_WORKER"


class Worker(NamedTuple):
    """One of the `size` processes of `run --workers`, or a process on its own."""

    number: int = 0
    size: int = 1
    # Where their sockets are, if they serve HTTP.
    folder: str = ""

    def socket_of(self, number: int) -> str:
        """Returns the path of that worker's socket."""
        return os.path.join(self.folder, str(number))


def this_worker() -> Worker:
    """Returns this process's place among the workers, as its environment gives it."""
    match os.environ.get(WORKER_VARIABLE, "").split(":", 2):
        case [number, size, folder] if number.isdecimal() and size.isdecimal():
            return Worker(int(number), int(size), folder)
    return Worker()


@asynccontextmanager
async def answering_siblings(worker: Worker, answer: Callable[[Request], Awaitable[Answer]]) -> AsyncIterator[None]:
    """Answers the other workers during the block, if there are any."""

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = writer.get_extra_info("socket")
        with (
            closing(writer),
            closed_in_child(lambda: [connection]),
            suppress(OSError, ValueError, asyncio.CancelledError),
        ):
            request = msgspec.json.decode(await reader.readline(), type=Request)
            writer.write(msgspec.json.encode(await answer(request)))
            await writer.drain()

    if not worker.folder:
        yield
        return
    server = await asyncio.start_unix_server(serve, worker.socket_of(worker.number))
    with closing(server), closed_in_child(lambda: server.sockets):
        yield


async def ask_siblings(worker: Worker, request: Request, time_limit: float) -> list[Answer]:
    """Returns the answers that the other workers give in time."""
    answers = []

    async def ask(number: int) -> None:
        with suppress(OSError, msgspec.DecodeError):
            async with asyncio.timeout(time_limit):
                reader, writer = await asyncio.open_unix_connection(worker.socket_of(number))
                with closing(writer):
                    writer.write(msgspec.json.encode(request) + b"\n")
                    answers.append(msgspec.json.decode(await reader.read(), type=Answer))

    await asyncio.gather(*(ask(number) for number in range(worker.size) if worker.folder and number != worker.number))
    return answers
