"""redrive's own records in streams, which any number of processes can read without taking from one another."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Awaitable, Sequence
from contextlib import AsyncExitStack, aclosing

from redrive.brokers.port import Entry, Lease, Log, Resource, Store
from redrive.brokers.rabbitmq.envelope import stream_offset
from redrive.brokers.rabbitmq.publisher import Publisher
from redrive.brokers.rabbitmq.topology.layout import stream_for
from redrive.brokers.rabbitmq.wire.connection import Connection
from redrive.brokers.rabbitmq.wire.errors import port_errors
from redrive.brokers.rabbitmq.wire.frames import Content
from redrive.brokers.rabbitmq.wire.properties import read_table
from redrive.brokers.rabbitmq.wire.recovery import RecoveringConnection
from redrive.brokers.records import Record
from redrive.brokers.shared.leases import POLL_INTERVAL
from redrive.errors import ConfigError
from redrive.rabbitmq import Queue

_END_MARKER = b"read:"
_LEASE_ATTEMPTS = 5
_FLEET_LOGS = ("control", "heartbeats")
# Without a marker, a stream is taken to have ended once it has been silent for this long.
_SILENCE = 2.0


class _QueueLease:
    """An exclusive queue on a connection of its own. RabbitMQ deletes the queue when that connection ends."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._released = False

    @property
    def held(self) -> bool:
        return not (self._released or self._connection.error)

    async def release(self) -> None:
        self._released = True
        await self._connection.close()


class StreamStore(Store):
    """A store in which each log is a stream. An entry's position is its offset plus one.

    RabbitMQ closes a connection that uses a damaged stream. So that orders and heartbeats cannot do that to the app's
    messages, they have a connection of their own, which is that of `fleet`. It is opened on first use.
    """

    def __init__(self, connection: RecoveringConnection, publisher: Publisher, fleet: Publisher) -> None:
        self._connection = connection
        self._publisher = publisher
        self._fleet = fleet
        self._opening = asyncio.Lock()

    def plan(self, log: Log) -> list[Resource]:
        return [Resource("queue", log.name, log.kind, {"durable": True, **(stream_for(log).arguments or {})})]

    async def ensure(self, log: Log, *, create: bool) -> None:
        with port_errors(f"look for the stream {log.name}"):
            connection = await self._connection_for(log)
            if create:
                await _create(connection, log)
            if not await connection.queue_exists(log.name):
                raise ConfigError(f"The stream {log.name} does not exist, or this user may not read it.")

    def append(self, log: Log, data: bytes) -> asyncio.Future[None]:
        return self._publisher_for(log).publish(Queue(log.name), Record(data), safely=True)

    async def read(
        self, log: Log, *, after: int = 0, last: int | None = None, follow: bool = False
    ) -> AsyncGenerator[Sequence[Entry]]:
        with port_errors(f"read the stream {log.name}"):
            # A stream that this user may not ask about is tried anyway, so that the refusal is reported.
            while await (await self._connection_for(log)).queue_exists(log.name) is False:
                if not follow:
                    return
                await asyncio.sleep(POLL_INTERVAL)
            if last is not None:
                async with aclosing(self._entries(log, "last", follow=False)) as ending:
                    after = max([after, *[batch[-1].position - 1 - last async for batch in ending]])
            async with aclosing(self._entries(log, after, follow=follow)) as batches:
                async for batch in batches:
                    if entries := [entry for entry in batch if not entry.data.startswith(_END_MARKER)]:
                        yield entries

    async def lease(self, log: Log) -> Lease | None:
        async with AsyncExitStack() as stack:
            connection = await self._connection.open_another(f"the lease of {log.name}")
            stack.push_async_callback(connection.close)
            with port_errors(f"take the lease of {log.name}"):
                await _create(connection, log)
                # Waiting a little here spares RabbitMQ a new connection for each of the caller's attempts.
                for _ in range(_LEASE_ATTEMPTS):
                    if await connection.lock(log.name):
                        stack.pop_all()
                        return _QueueLease(connection)
                    await asyncio.sleep(POLL_INTERVAL)
        return None

    async def _connection_for(self, log: Log) -> Connection:
        if log.kind not in _FLEET_LOGS:
            return self._connection.require()
        async with self._opening:
            await self._fleet.open()
        return self._fleet.connection.require()

    def _publisher_for(self, log: Log) -> Publisher:
        return self._fleet if log.kind in _FLEET_LOGS else self._publisher

    async def _entries(self, log: Log, offset: int | str, *, follow: bool) -> AsyncGenerator[Sequence[Entry]]:
        """Yields the stream's messages from an offset, markers included."""
        # AMQP does not say where a stream ends, so a reader writes a marker and reads up to it.
        marker = _END_MARKER + secrets.token_hex(8).encode()
        async with (await self._connection_for(log)).stream_reader(log.name, offset) as next_batch:
            marked = None if follow else self.append(log, marker)
            # A process reads its orders before it consumes, and it must start even if an alarm blocks publishing.
            if marked and log.kind not in _FLEET_LOGS:
                await asyncio.shield(marked)
            bodies: list[bytes] = []
            while marker not in bodies and (batch := await self._unless_ended(next_batch(), marked)):
                bodies = [body for _, _, body in batch]
                yield [Entry(stream_offset(read_table(header)[0]) + 1, body) for _, header, body in batch]

    async def _unless_ended(
        self, coming: Awaitable[list[Content]], marked: asyncio.Future[None] | None
    ) -> list[Content]:
        """Returns the next batch, or an empty one if the stream is silent and its marker will not come."""
        batch = asyncio.ensure_future(coming)
        try:
            while marked and not (await asyncio.wait([batch], timeout=_SILENCE))[0]:
                if marked.exception() if marked.done() else not self._fleet.can_publish():
                    return []
            return await batch
        finally:
            batch.cancel()


async def _create(connection: Connection, log: Log) -> None:
    if await connection.queue_exists(log.name) is False and (
        refusal := await connection.refusal(stream_for(log).declaration(connection.server_version))
    ):
        raise ConfigError(
            f"redrive keeps its own records in the stream {log.name}, which RabbitMQ would not create: {refusal}. "
            "Create it, or let this user do so."
        )
