"""Refuses a consumer whose number of partitions is not the one that the broker has.

Another number sends a key to another queue, where its new messages would overtake those that wait or are parked.
"""

from redrive.brokers.rabbitmq.settings import MAX_PARTITIONS
from redrive.brokers.rabbitmq.topology.comparison import compare, mismatch_in
from redrive.brokers.rabbitmq.topology.layout import Layout, lot_name, partition_name
from redrive.brokers.rabbitmq.topology.specs import MAX_LENGTH, SINGLE_ACTIVE
from redrive.brokers.rabbitmq.wire.connection import Connection
from redrive.rabbitmq import Queue


async def find_other_partitioning(connection: Connection, layout: Layout) -> str | None:
    """A fault, with the steps to take, if the broker has the consumer's queues in another number. Raises `Closed`."""
    if isinstance(layout.subscription.source, Queue):
        return None
    name, wanted = layout.source.name, len(layout.partitions)
    # A partition that a change of number left behind is still bound, and would take keys that nobody reads.
    is_new = bool(wanted) and await connection.queue_exists(name) is False
    found = await _count_partitions(connection, name, past_gaps=is_new)
    if not wanted:
        return _describe(layout, found) if found else None
    if found > wanted:
        return _describe(layout, found)
    if await connection.queue_exists(lot_name(name)):
        return _describe(layout, 0)
    # The members' queue is declared before any partition, and its arguments hold their number. So if it matches, too
    # few partitions mean only that another process is still declaring them.
    if not await connection.queue_exists(name):
        return _describe(layout, found) if 0 < found < wanted else None
    mismatch = mismatch_in((await compare(connection, layout.members_queue))[1])
    return _describe(layout, found) if mismatch and mismatch.argument in (MAX_LENGTH, SINGLE_ACTIVE) else None


async def _count_partitions(connection: Connection, source: str, *, past_gaps: bool) -> int:
    count = 0
    for number in range(MAX_PARTITIONS):
        name = partition_name(source, number)
        if await connection.queue_exists(name) or await connection.queue_exists(lot_name(name)):
            count = number + 1
        elif not past_gaps:
            break
    return count


def _describe(layout: Layout, found: int) -> str:
    name, wanted = layout.source.name, len(layout.partitions)
    if found:
        setting = f"the option partitions={found} and key order"
        old = (
            f"the queues {name} and {partition_name(name, 0)} to {partition_name(name, found - 1)}, the .parked "
            f"queue of each partition, and the exchange {layout.partitions_exchange}"
        )
    else:
        setting, old = "no option partitions", f"the queues {name} and {lot_name(name)}"
    return (
        f"{name} has {found or 'no'} partitions on the broker and {wanted or 'none'} in the app, and a change would "
        f"put keys out of order. Run with {setting}. Or, to change it: (1) pause all that publishes to "
        f"{layout.subscription.name}; (2) run the app as it was until nothing waits and nothing is parked; (3) stop "
        f"it; (4) delete {old}; (5) start it with the new setting; (6) resume publishing."
    )
