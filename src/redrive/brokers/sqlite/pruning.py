"""Deletes messages that are past the retention, unless a group has yet to settle them or they are dead letters."""

import asyncio
import sqlite3
import time
from contextlib import suppress

import msgspec

from redrive.brokers.sqlite.database import Database
from redrive.brokers.sqlite.schema import TOPIC_SPAN

_BATCH = 10_000

_DISPOSABLE = """
    id > :after AND id <= :upto AND published_at < :cutoff AND (route IS NULL OR route = 'retry') AND NOT EXISTS (
        SELECT 1 FROM redrive_routes r CROSS JOIN redrive_pending p
        WHERE r.topic = :topic AND p.queue = r.queue AND p.message = redrive_messages.id)"""


async def prune_forever(database: Database) -> None:
    while True:
        retention, spent = 60.0, 0.0
        # A fault of the file shows in the writes that matter, and the next sweep tries again.
        with suppress(sqlite3.Error):
            retention, topics = await database.run(_survey)
            cutoff = time.time() - retention
            for topic in topics:
                after: int | None = topic * TOPIC_SPAN
                while after is not None:
                    after, wasted = await database.run(_prune_batch, topic, after, cutoff)
                    spent += wasted
        # Old messages that must stay are looked at in every sweep; keep that to a small part of the time.
        await asyncio.sleep(max(min(retention / 2, 60), 1, 100 * spent))


def _survey(connection: sqlite3.Connection) -> tuple[float, list[int]]:
    """The retention, and the topics whose first message is past it."""
    retention, topics = connection.execute(
        f"""SELECT retention, (
            SELECT json_group_array(t.id) FROM redrive_topics t WHERE ? - retention > (
                SELECT published_at FROM redrive_messages
                WHERE id > t.id * {TOPIC_SPAN} AND id < (t.id + 1) * {TOPIC_SPAN} ORDER BY id LIMIT 1)
        ) FROM redrive_broker""",
        (time.time(),),
    ).fetchone()
    return retention, msgspec.json.decode(topics)


def _prune_batch(connection: sqlite3.Connection, topic: int, after: int, cutoff: float) -> tuple[int | None, float]:
    """Returns where to go on from, if anywhere, and the processor time spent if there was nothing to delete."""
    began = time.thread_time()
    upto, newest = connection.execute(
        """SELECT max(id), max(published_at) FROM (
            SELECT id, published_at FROM redrive_messages WHERE id > ? AND id < ? ORDER BY id LIMIT ?)""",
        (after, (topic + 1) * TOPIC_SPAN, _BATCH),
    ).fetchone()
    names = {"topic": topic, "after": after, "upto": upto, "cutoff": cutoff}
    following = upto if upto and newest < cutoff else None
    if not connection.execute(f"SELECT 1 FROM redrive_messages WHERE {_DISPOSABLE} LIMIT 1", names).fetchall():
        return following, time.thread_time() - began
    connection.execute(f"DELETE FROM redrive_messages WHERE {_DISPOSABLE}", names)
    return following, 0.0
