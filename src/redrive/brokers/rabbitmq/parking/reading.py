"""Reads a lot for a tool, or for a process that does not own it."""

from collections.abc import Collection

from redrive.brokers.rabbitmq.parking.lot import QueueLot
from redrive.brokers.rabbitmq.parking.requests import ask_owner
from redrive.brokers.rabbitmq.publisher import Publisher
from redrive.brokers.rabbitmq.wire.recovery import RecoveringConnection


async def read_lot(
    connections: RecoveringConnection, publisher: Publisher, queue: str, wanted: Collection[bytes]
) -> dict[bytes, bytes]:
    """Asks the owner, and also joins the line for the lot, so as to answer itself if there is none. Raises `Closed`."""
    # The request is a publish, and an alarm would block the connection that carries it.
    connection = await connections.open_another("reading parked messages")
    try:
        lot = await QueueLot.join(connection, publisher, queue)

        def is_loading() -> bool:
            if lot.log.active.is_set() and lot.running.done():
                lot.running.result()
            return lot.log.active.is_set() and not lot.log.loaded.is_set()

        try:
            return await ask_owner(connection, queue, wanted, is_loading)
        finally:
            lot.running.cancel()
    finally:
        await connection.close()
