"""Moves a group's position in a stream to a point in time, by writing a new one to its journal."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime

from redrive.brokers.port import Log, Store, TransportSettings
from redrive.brokers.rabbitmq.envelope import stream_offset
from redrive.brokers.rabbitmq.topology.layout import Layout
from redrive.brokers.rabbitmq.wire.connection import Connection
from redrive.brokers.rabbitmq.wire.errors import port_errors
from redrive.brokers.rabbitmq.wire.properties import read_table
from redrive.brokers.rabbitmq.wire.recovery import RecoveringConnection
from redrive.brokers.seeking import GroupInUse, Seek, count_changes
from redrive.brokers.shared.crash_journal import Journal, Position, position_entry
from redrive.errors import BrokerUnreachable, ConfigError

# AMQP does not say where a stream ends, so it is taken to end where it has been silent for this long.
_SILENCE = 1.0
_ANSWER_TIMEOUT = 10.0


@asynccontextmanager
async def seek(
    shared: RecoveringConnection,
    store: Store,
    settings: TransportSettings,
    layout: Layout,
    to: float,
    *,
    exclusive: bool,
) -> AsyncIterator[Seek]:
    """As `Transport.seek`. It takes the lock that a stream's reader needs, so a process that starts stands by."""
    subscription, stream = layout.subscription, layout.source.name
    if layout.source.type != "stream":
        raise ConfigError(
            f"{subscription.consumer} reads the queue {stream}, and a queue keeps no message once it is settled. "
            "On RabbitMQ only a consumer of a Queue(..., type='stream') can be moved."
        )
    log = Log.of(subscription, "journal")
    async with AsyncExitStack() as stack:
        connection = await shared.open_another(f"the rewind of {stream}")
        stack.push_async_callback(connection.close)
        with port_errors(f"read the stream {stream}"):
            if exclusive and not await connection.lock(log.name):
                raise GroupInUse(subscription)
            if exclusive and log.name not in connection.locks:
                raise ConfigError(f"This user cannot keep the app out meanwhile. Let it declare {log.name}.lock.")
            journal = Journal(store, log, settings)
            journal.apply(await journal.read_new_entries())
            if not (stored := journal.position) or stored.next is None:
                raise ConfigError(
                    f"{subscription.group} has read nothing of {stream} here. Check --broker and --state, or give "
                    "the Queue a start=."
                )
            oldest, target = await _offsets(connection, stream, datetime.fromtimestamp(int(to), UTC))

        async def apply() -> None:
            if connection.error:
                raise BrokerUnreachable(f"The connection that kept the app out of {stream} was lost.")
            await asyncio.shield(store.append(log, position_entry(Position(target, [], stored.since, clean=True))))

        unsettled = [offset for offset in stored.unfinished if offset >= oldest]
        yield Seek(*count_changes(max(stored.next, oldest), unsettled, target), 0 < oldest == target, apply)


async def _offsets(connection: Connection, stream: str, since: datetime) -> tuple[int, int]:
    """The stream's oldest offset, and the first one that was stored since that time, or else the stream's end."""
    try:
        oldest = await asyncio.wait_for(_first_offset(connection, stream, "first"), _ANSWER_TIMEOUT)
    except TimeoutError:
        raise BrokerUnreachable(f"The stream {stream} is empty, or does not answer.") from None
    # A message that is published meanwhile reaches both readers, so it is never taken for a part of the past.
    first = asyncio.create_task(_first_offset(connection, stream, since))
    end = asyncio.create_task(_end(connection, stream))
    try:
        await asyncio.wait([first, end], return_when=asyncio.FIRST_COMPLETED)
        return oldest, (first if first.done() else end).result()
    finally:
        first.cancel()
        end.cancel()
        await asyncio.gather(first, end, return_exceptions=True)


async def _first_offset(connection: Connection, stream: str, start: str | datetime) -> int:
    async with connection.stream_reader(stream, start, prefetch=1) as next_batch:
        return stream_offset(read_table((await next_batch())[0][1])[0])


async def _end(connection: Connection, stream: str) -> int:
    async with connection.stream_reader(stream, "last") as next_batch:
        batch = await next_batch()
        with suppress(TimeoutError):
            while True:
                batch = await asyncio.wait_for(next_batch(), _SILENCE)
        return stream_offset(read_table(batch[-1][1])[0]) + 1
