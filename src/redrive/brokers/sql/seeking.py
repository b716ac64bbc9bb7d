"""Moves a group on its source to a point in time, by making its pending rows anew from the messages that are kept."""

import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from redrive.brokers.seeking import GroupInUse, Seek
from redrive.brokers.sql.consuming.group import join_group
from redrive.brokers.sql.database import Database
from redrive.brokers.sql.format import ALL_SLOTS, TOPIC_SPAN
from redrive.brokers.sql.topology import Queue, find_queue
from redrive.brokers.subscription import Subscription
from redrive.errors import BrokerUnreachable, ConfigError

_FIRST_SINCE = "SELECT min(id) FROM redrive_messages WHERE id > $1 AND id <= $2 AND published_at >= $3"
_BEFORE_LAST_GAP = """SELECT max(id) FROM redrive_messages m WHERE id >= $1 AND id < $2
    AND NOT EXISTS (SELECT 1 FROM redrive_messages WHERE id = m.id + 1)"""


@asynccontextmanager
async def seek(database: Database, subscription: Subscription, to: float, *, exclusive: bool) -> AsyncIterator[Seek]:
    """As `Transport.seek`."""
    if not (queue := await find_queue(database, subscription.name, subscription.group)):
        raise ConfigError(f"{subscription.group} has never consumed {subscription.name} here. Check --broker.")
    async with AsyncExitStack() as stack:
        member = await stack.enter_async_context(_only_member(database, subscription, queue)) if exclusive else 0
        base = queue.topic * TOPIC_SPAN
        ((published,),) = await database.query("SELECT published FROM redrive_topics WHERE id = $1", queue.topic)
        last = base + published
        target = (await database.query(_FIRST_SINCE, base, last, to))[0][0] or last + 1
        # Old messages are kept for a group that lags. To repeat one without those after it would leave a stale result.
        ((before_gap,),) = await database.query(_BEFORE_LAST_GAP, target, last)
        first = before_gap + 1 if before_gap else target

        pending = f"redrive_pending WHERE queue = {queue.id} AND message"
        passed, kept = f"{pending} > {base} AND message < {target}", f"{pending} BETWEEN {first} AND {last}"
        wanted = f"redrive_messages WHERE id BETWEEN {first} AND {last}"
        repeated = f"(SELECT count(*) FROM {wanted}) - (SELECT count(*) FROM {kept})"
        skipped = f"(SELECT count(*) FROM {passed})"
        is_member = f"EXISTS (SELECT 1 FROM redrive_members WHERE id = {member})"
        statements = (
            # An eviction waits for this lock, so either every later statement acts or none does.
            f"UPDATE redrive_members SET slots = slots WHERE id = {member}",
            f"UPDATE redrive_queues SET backlog = backlog + {repeated} - {skipped} "
            f"WHERE id = {queue.id} AND {is_member}",
            f"DELETE FROM {passed} AND {is_member}",
            f"DELETE FROM {kept} AND {is_member}",
            f"INSERT INTO redrive_pending (queue, message, lane, size) "
            f"SELECT {queue.id}, id, lane, length(record) FROM {wanted} AND {is_member}",
        )
        has_previous = f"EXISTS (SELECT 1 FROM redrive_messages WHERE id = {first - 1})"
        ((repeats, skips, unbroken),) = await database.query(f"SELECT {repeated}, {skipped}, {has_previous}")
        truncated = first > base + 1 and (first != target or not unbroken)
        yield Seek(repeats, skips, truncated, partial(_apply, database, statements, is_member))


@asynccontextmanager
async def _only_member(database: Database, subscription: Subscription, queue: Queue) -> AsyncIterator[int]:
    """Holds every slot, and gives its member's id. Those who join later get none, since their ordering differs."""
    member = await join_group(database, subscription, queue, ordering=f"rewind-{secrets.token_hex(4)}")
    try:
        if await member.rebalance() != (ALL_SLOTS, 0):
            raise GroupInUse(subscription)
        yield member.holder.member
    finally:
        # The next process evicts a member whose presence has ended.
        with suppress(BrokerUnreachable, ConfigError):
            await member.leave()
        await member.presence.close()


async def _apply(database: Database, statements: tuple[str, ...], is_member: str) -> None:
    await database.transact(*statements, slow=True)
    if not (await database.query(f"SELECT {is_member}"))[0][0]:
        raise BrokerUnreachable("This command was out of touch for too long, and a process took the group from it.")
