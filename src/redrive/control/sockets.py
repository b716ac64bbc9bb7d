"""One request and one answer, as JSON, over a process's private Unix socket."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, closing, suppress
from functools import partial

import msgspec

from redrive.control.agent import Agent
from redrive.control.discovery import SocketName, tag
from redrive.control.protocol import Answer, Gathered, Request
from redrive.errors import ConfigError
from redrive.forks import closed_in_child
from redrive.telemetry.logs import logger

ANSWER_TIMEOUT = 5.0
LARGEST_REQUEST = 2**20


@asynccontextmanager
async def serve_control_socket(agent: Agent, broker: str) -> AsyncIterator[None]:
    """Answers requests on this process's socket during the block. If it cannot, the app runs without."""
    try:
        path = SocketName(tag(agent.app), tag(broker), agent.worker.family, agent.run).path
        # Under its own name only once it listens, since a socket that refuses is taken for a dead process's.
        unlisted = path.with_name(agent.run)
        server = await asyncio.start_unix_server(partial(_serve, agent), os.fspath(unlisted), limit=LARGEST_REQUEST)
        unlisted.rename(path)
    except (ConfigError, OSError) as error:
        logger.warning("`redrive status` and `redrive console` will not find this process: %s", error)
        server = None
    try:
        with closed_in_child(lambda: server.sockets if server else ()):
            yield
    finally:
        agent.lags.close()
        if server:
            path.unlink(missing_ok=True)
            server.close()


async def _serve(agent: Agent, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    connection = writer.get_extra_info("socket")
    with closing(writer), closed_in_child(lambda: [connection]), suppress(OSError, ValueError, asyncio.CancelledError):
        async with asyncio.timeout(ANSWER_TIMEOUT):
            request = msgspec.json.decode(await reader.readline(), type=Request)
        writer.write(msgspec.json.encode(await agent.answer(request)))
        await writer.drain()


async def ask_all(names: Iterable[SocketName], request: Request, time_limit: float = ANSWER_TIMEOUT) -> Gathered:
    """Sends a request to each socket, and removes those whose processes have died."""
    gathered = Gathered()

    async def ask(name: SocketName) -> None:
        try:
            async with asyncio.timeout(time_limit):
                reader, writer = await asyncio.open_unix_connection(os.fspath(name.path))
                with closing(writer):
                    writer.write(msgspec.json.encode(request) + b"\n")
                    gathered.answers.append(msgspec.json.decode(await reader.read(), type=Answer))
        except (ConnectionRefusedError, FileNotFoundError):
            name.path.unlink(missing_ok=True)  # Its process was killed.
        except (OSError, msgspec.DecodeError) as error:
            fault = (
                f"gave no answer within {time_limit:g} s" if isinstance(error, TimeoutError) else "gave a bad answer"
            )
            gathered.silent.append(f"Process {name.family}, or a worker of it, {fault}")

    await asyncio.gather(*map(ask, names))
    gathered.answers.sort(key=lambda answer: (answer.worker, answer.pid))
    return gathered
