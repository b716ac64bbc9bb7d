"""Deletes messages that are past the retention, unless a group has yet to settle them or they are dead letters."""

import asyncio
from contextlib import suppress

from redrive.brokers.port import HEARTBEAT_RETENTION
from redrive.brokers.sql.database import Database
from redrive.brokers.sql.format import TOPIC_SPAN
from redrive.errors import BrokerUnreachable, ConfigError

_BATCH = 10_000
# A journal is read from its start, so it is bounded by its length and not by the retention.
JOURNAL_LENGTH = 50_000

# A condition on a row of the messages table. OFFSET keeps PostgreSQL from reading the whole backlog to answer it.
SETTLED_BY_ALL = f"""NOT EXISTS (
    SELECT 1 FROM redrive_routes r WHERE r.topic = redrive_messages.id / {TOPIC_SPAN} AND EXISTS (
        SELECT 1 FROM redrive_pending p WHERE p.queue = r.queue AND p.message = redrive_messages.id
        LIMIT 1 OFFSET 0))"""

_TOPICS_WITH_OLD_MESSAGES = f"""SELECT t.id FROM redrive_topics t WHERE $1 > (
    SELECT published_at FROM redrive_messages
    WHERE id > t.id * {TOPIC_SPAN} AND id < (t.id + 1) * {TOPIC_SPAN} ORDER BY id LIMIT 1)"""

_END_OF_BATCH = f"""SELECT max(id), max(published_at) FROM (
    SELECT id, published_at FROM redrive_messages WHERE id > $1 AND id < $2 ORDER BY id LIMIT {_BATCH}) batch"""

_LONG_JOURNALS = f"""SELECT t.id, published - {JOURNAL_LENGTH} FROM redrive_topics t WHERE 'journal' = (
    SELECT route FROM redrive_messages
    WHERE id > t.id * {TOPIC_SPAN} AND id <= t.id * {TOPIC_SPAN} + published - {JOURNAL_LENGTH} ORDER BY id LIMIT 1)"""

_TOPICS_WITH_OLD_HEARTBEATS = f"""SELECT t.id FROM redrive_topics t WHERE $1 > (
    SELECT CASE WHEN route = 'heartbeats' THEN published_at END FROM redrive_messages
    WHERE id > t.id * {TOPIC_SPAN} AND id < (t.id + 1) * {TOPIC_SPAN} ORDER BY id LIMIT 1)"""


async def prune_forever(database: Database) -> None:
    """Sweeps every topic at intervals, until it is cancelled."""
    while True:
        retention, wasted = 60.0, 0.0
        # A fault of the database shows in the writes that matter, and the next sweep tries again.
        with suppress(BrokerUnreachable, ConfigError):
            ((retention,),) = await database.query("SELECT retention FROM redrive_broker")
            now = await database.now()
            cutoff = now - retention
            for (topic,) in await database.query(_TOPICS_WITH_OLD_MESSAGES, cutoff):
                wasted += await _prune_topic(database, topic, cutoff, "(route IS NULL OR route = 'retry')")
            cutoff = now - HEARTBEAT_RETENTION
            for (topic,) in await database.query(_TOPICS_WITH_OLD_HEARTBEATS, cutoff):
                await _prune_topic(database, topic, cutoff, "route = 'heartbeats'")
            for topic, last in await database.query(_LONG_JOURNALS):
                surplus = f"id > {topic * TOPIC_SPAN} AND id <= {topic * TOPIC_SPAN + last} AND route = 'journal'"
                await database.transact(f"DELETE FROM redrive_messages WHERE {surplus} AND {SETTLED_BY_ALL}")
        # Old messages that must stay are looked at in every sweep, which should take a small part of the time.
        await asyncio.sleep(max(min(retention / 2, 60), 1, 20 * wasted))


async def _prune_topic(database: Database, topic: int, cutoff: float, routes: str) -> float:
    """Deletes old rows that meet the condition `routes`. Returns the seconds spent on full batches with none."""
    after, wasted = topic * TOPIC_SPAN, 0.0
    while True:
        began = database.clock.now()
        ((last, newest),) = await database.query(_END_OF_BATCH, after, (topic + 1) * TOPIC_SPAN)
        if last is None:
            return wasted
        disposable = f"""FROM redrive_messages WHERE id > {after} AND id <= {last} AND published_at < {cutoff}
            AND {routes} AND {SETTLED_BY_ALL}"""
        if await database.query(f"SELECT 1 {disposable} LIMIT 1"):
            await database.transact(f"DELETE {disposable}")
        elif last - after >= _BATCH:
            wasted += database.clock.now() - began
        if newest >= cutoff:
            return wasted
        after = last
